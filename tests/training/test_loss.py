import pytest
import torch
from torchvision import ops

from tests.support import random_boxes
from yolo_ghost.core.spec import STRIDES, ModelSpec
from yolo_ghost.models.decode import decode
from yolo_ghost.models.head import Head
from yolo_ghost.training.assign import candidate_cells, simota, uncontested
from yolo_ghost.training.kernels.layers import use_kernels
from yolo_ghost.training.loss import DetectionLoss, Targets, overlaps
from yolo_ghost.training.optimiser import Optimiser, orthogonalise
from yolo_ghost.training.schedule import Schedule


def blank_heads(dtype=torch.float32):
    return [
        torch.zeros(2, 21, 64 // stride, 96 // stride, dtype=dtype, requires_grad=True)
        for stride in STRIDES
    ]


def transparent_heads():
    """Heads whose output is their input, so that a test chooses the logits."""
    heads = torch.nn.ModuleList(Head(21, 2, stride) for stride in STRIDES).requires_grad_(False)
    for head in heads:
        torch.nn.init.dirac_(head.conv.weight)
        head.conv.bias.zero_()
    return heads


@pytest.mark.parametrize("kernels", [True, False])
def test_a_heads_parts_equal_those_of_its_whole_output(kernels):
    torch.manual_seed(0)
    head, x = Head(8, 4, 8), torch.randn(3, 8, 5, 6, requires_grad=True)
    whole = torch.nn.functional.conv2d(x, *head.parameters()).unflatten(1, (3, 9))
    if kernels:
        use_kernels(head)
    images, rows, columns = (torch.randint(side, (20,)) for side in (3, 5, 6))
    for ours, wanted in (
        (head.objectness(x), whole[:, :, 4]),
        (head.at_cells(x, images, rows, columns), whole[images, :, :, rows, columns]),
    ):
        torch.testing.assert_close(ours, wanted)
        inputs, upstream = [x, *head.parameters()], torch.randn(ours.shape)
        torch.testing.assert_close(
            torch.autograd.grad(ours, inputs, upstream),
            torch.autograd.grad(wanted, inputs, upstream, retain_graph=True),
        )


def test_ciou_equals_torchvisions(random):
    first, second = (torch.tensor(random_boxes(random, 200), dtype=torch.float32) for _ in range(2))
    torch.testing.assert_close(
        1 - overlaps(first, second)[1], ops.complete_box_iou_loss(first, second)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_ciou_is_finite_for_identical_and_empty_boxes(dtype):
    boxes = torch.tensor([[5, 5, 400, 400], [5, 5, 5, 5], [5, 5, 9, 5], [0, 0, 0, 7]], dtype=dtype)
    predicted = boxes.repeat_interleave(4, 0).requires_grad_()
    ciou = overlaps(predicted, boxes.repeat(4, 1))[1]
    ciou.sum().backward()
    assert ciou[0].item() == pytest.approx(1)
    assert ciou.isfinite().all() and predicted.grad.isfinite().all()


def test_candidates_are_the_centre_cell_and_its_nearer_neighbours():
    anchors, strides, grids = (
        torch.tensor([[[10.0, 10], [100, 100]]]),
        torch.tensor([8.0]),
        torch.tensor([[4, 4]]),
    )
    near = candidate_cells(torch.tensor([[12.0, 25, 22, 35]]), anchors, strides, grids, True)
    assert near.cells[near.allowed].tolist() == [[2, 3], [1, 3]]
    tiny = candidate_cells(torch.tensor([[12.0, 25, 13, 26]]), anchors, strides, grids, False)
    assert tiny.allowed.flatten().tolist() == [True, False]


def test_simota_takes_as_many_as_the_overlaps_sum_to_and_the_cheapest_wins():
    iou = torch.tensor([[0.9, 0.2, 0.8, 0.7, 0.95], [0.1, 0.1, 0.85, 0.1, 0.1]])
    allowed = torch.tensor([[True] * 4 + [False], [True] * 5])
    chosen, cost = simota(iou, torch.zeros(2, 5, 2), torch.ones(2, 1, 1, dtype=torch.bool), allowed)
    assert chosen.int().tolist() == [[1, 0, 1, 0, 0], [0, 0, 1, 0, 0]]
    assert uncontested(chosen, cost, torch.arange(5).expand(2, 5), 5).int().tolist() == [
        [1, 0, 0, 0, 0],
        [0, 0, 1, 0, 0],
    ]


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("decoding", ["bounded", "exponential"])
def test_minimising_the_loss_makes_decoding_find_the_objects(dynamic, decoding):
    spec, heads = ModelSpec(names=["a", "b"], decoding=decoding), blank_heads()
    targets = Targets(
        torch.tensor([0, 1]),
        torch.tensor([[60.0, 5, 90, 30], [3, 10, 40, 60]]),
        torch.tensor([1, 0]),
    )
    loss, optimiser = DetectionLoss(spec, dynamic), torch.optim.Adam(heads, 0.05)
    layers = transparent_heads()
    for _ in range(200):
        optimiser.zero_grad()
        sum(loss(layers, heads, targets)).backward()
        optimiser.step()
    boxes, objectness, classes = decode(heads, spec)
    for image, (box, label) in enumerate(zip(targets.xyxy, targets.labels, strict=True)):
        sure = objectness[image] > 0.6
        assert sure.any() and (ops.box_iou(boxes[image, sure], box[None]) > 0.8).all()
        assert (classes[image, sure].argmax(1) == label).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_batch_of_background_only_lowers_objectness(dtype):
    heads = blank_heads(dtype)
    nothing = torch.zeros(0, dtype=torch.long)
    losses = DetectionLoss(ModelSpec(names=["a", "b"]), True)(
        transparent_heads(), heads, Targets(nothing, torch.zeros(0, 4), nothing)
    )
    sum(losses).backward()
    assert (losses.box, losses.classes) == (0, 0)
    assert (heads[0].grad[:, 4::7] > 0).all() and heads[0].grad.count_nonzero() == heads[
        0
    ].numel() // 7


def test_the_loss_never_reads_a_value_back_from_its_device():
    """A meta tensor has no values, so anything that would make a GPU wait raises."""
    heads = [head.detach().to("meta").requires_grad_() for head in blank_heads()]
    targets = Targets(
        torch.zeros(3, dtype=torch.long), torch.ones(3, 4), torch.zeros(3, dtype=torch.long)
    )
    loss = DetectionLoss(ModelSpec(names=["a", "b"]), True).to("meta")
    targets = Targets(*(column.to("meta") for column in targets))
    sum(loss(transparent_heads().to("meta"), heads, targets)).backward()
    assert heads[0].grad.shape == heads[0].shape


def test_orthogonalising_evens_out_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(
        orthogonalise(torch.randn(3, 40, 12) * torch.logspace(0, 1.5, 12))
    )
    assert values.min() > 0.6 and values.max() < 1.3


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_a_step_that_is_not_finite_changes_nothing(poison):
    model = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 1, bias=False), torch.nn.Conv2d(4, 4, 1))
    before = [parameter.clone() for parameter in model.parameters()]
    Optimiser(model, 0.1, 0, True, False).step(model(torch.ones(1, 4, 2, 2)).sum() * poison, 1)
    assert all(map(torch.equal, before, model.parameters(), strict=True))


def test_a_schedule_by_the_clock_ends_annealed_and_on_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    schedule, rates = Schedule(None, 100), []
    schedule.reserve = 10
    while not schedule.done:
        rates.append(schedule.rate())
        now[0] += 20 if schedule.step == 30 else 0.5
        schedule.advance()
    assert now[0] == 90
    assert rates[0] < 0.1 and max(rates) == 1 and rates[-1] < 0.03
