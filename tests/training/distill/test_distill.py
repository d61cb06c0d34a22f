import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import yolo_ghost
from tests.support import QUICK, receive_signal
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import BackboneSpec
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.models.weights.file import load_network, read_state
from yolo_ghost.training.batches import BatchDataset, BatchKey
from yolo_ghost.training.distill.adapters import Adapters
from yolo_ghost.training.distill.backbone import CropDataset, DistillLoop, Student
from yolo_ghost.training.distill.teacher import Teacher
from yolo_ghost.training.distributed import DistributedContext
from yolo_ghost.training.epochs import EpochLoop
from yolo_ghost.training.image_store import ImageStore
from yolo_ghost.training.recipe import Recipe
from yolo_ghost.training.schedule import Schedule
from yolo_ghost.training.trainer import Trainer


@pytest.fixture(autouse=True)
def random_teachers(monkeypatch):
    create = timm.create_model

    def seeded(name, pretrained, **rest):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return create(name, **rest)

    monkeypatch.setattr(timm, "create_model", seeded)
    monkeypatch.setattr("yolo_ghost.training.trainer.FITTING_PIXELS", 200_000)


def test_fitted_adapters_have_the_error_of_least_squares(random):
    features = random.normal(3, 2, (8, 5, 6, 6))
    targets = np.einsum("oi,nihw->nohw", random.normal(size=(7, 5)), features)
    targets += random.normal(1, 0.5, targets.shape)
    inputs, outputs = (x.swapaxes(0, 1).reshape(x.shape[1], -1).T for x in (features, targets))
    squares = np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))], outputs)[1]
    ours, theirs = ([torch.tensor(x).float()] * 4 for x in (features, targets))
    adapters = Adapters([5] * 4, [7] * 4, first=1)
    adapters.fit(ours, theirs)
    assert adapters(ours, theirs).item() == pytest.approx(squares.sum() / outputs.size, rel=0.01)


def test_a_teacher_gives_the_same_features_in_parts(monkeypatch):
    teacher, pixels = Teacher("resnet10t"), torch.randint(256, (5, 64, 64, 3), dtype=torch.uint8)
    whole = teacher(pixels)
    monkeypatch.setattr("yolo_ghost.training.distill.teacher.PIXELS_IN_CACHE", 2 * 64 * 64)
    torch.testing.assert_close(teacher(pixels), whole, atol=1e-4, rtol=1e-4)


def test_a_transformer_teaches_the_two_coarse_stages_cell_for_cell():
    teacher, pixels = Teacher("vit_tiny_patch16_224"), torch.zeros(2, 64, 96, 3, dtype=torch.uint8)
    pixels[1, 16:32, 64:80] = 255
    student = Student(BackboneSpec(), teacher.channels)
    middle, last = teacher(pixels)
    assert (middle.shape, last.shape) == ((2, 192, 4, 6), (2, 192, 2, 3))
    assert divmod(int((middle[1] - middle[0]).norm(dim=0).argmax()), 6) == (1, 4)
    assert [adapter.conv.in_channels for adapter in student.adapters] == [112, 160]
    assert student(pixels, [middle, last]).isfinite()


def test_meeting_standardises_the_teacher_on_batches_of_any_shape():
    shapes = (1, 32, 32, 3), (6, 64, 96, 3), (6, 96, 64, 3)
    batches = [torch.randint(256, shape, dtype=torch.uint8) for shape in shapes]
    teacher = Teacher("resnet10t")
    student = Student(BackboneSpec(), teacher.channels)
    teacher.calibrate(student.normalise, student.backbone, student.adapters, batches)
    cells = torch.cat([teacher(pixels)[0].movedim(1, -1).flatten(0, 2) for pixels in batches])
    assert cells.mean(0).abs().max() < 1e-3
    assert cells.std(0).median().item() == pytest.approx(1, abs=0.01)


def test_an_overflow_leaves_a_checkpoint_that_can_be_written(trained):
    recipe = Recipe(teacher="resnet10t")
    trainer = Trainer(load_network(trained.best), recipe, DistributedContext(torch.device("cpu")))
    for module in (trainer.network.backbone.stem, trainer.adapters[3]):
        module.norm.running_var[0] = torch.nan
    trainer._repair_norm_statistics()
    assert all(value.isfinite().all() for value in trainer.state.tensors().values())


def test_a_teacher_cannot_join_a_resumed_run(trained, shapes):
    with pytest.raises(InputError, match="another teacher"):
        yolo_ghost.train(shapes, out=trained.out, resume=True, set={"teacher": "resnet10t"})


def test_training_with_a_teacher_draws_the_backbone_towards_it(trained, few):
    def distance_after_training(weight):
        recipe = Recipe(batch=9, teacher="resnet10t", teacher_weight=weight, frozen_stages=1)
        network = load_network(trained.best)
        batches = BatchDataset(
            open_dataset(few).splits["train"], network.spec.resized(64), recipe, 0
        )
        trainer = Trainer(network, recipe, DistributedContext(torch.device("cpu")))
        trainer.fit_adapters(batches)
        pixels, targets, *_ = batches[BatchKey(0, 0)]
        for step in range(10):
            trainer.step(pixels, targets, step, 1, frozen=False)
        features = network.backbone(network.normalise(pixels))
        return trainer.adapters(features, trainer.teacher(pixels)).item()

    assert distance_after_training(100) < 0.8 * distance_after_training(0.001)


def test_a_run_with_a_teacher_resumes_exactly_and_its_model_stands_alone(trained, few, monkeypatch):
    options = QUICK | {"init": trained.best, "epochs": 3, "set": {"teacher": "resnet10t"}}
    whole = yolo_ghost.train(few, out="whole", **options)
    end_epoch = EpochLoop._end_epoch

    def stop_in_the_middle(loop):
        end_epoch(loop)
        if len(loop.run_state.history) == 2:
            loop.save()
            sys.exit()

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(EpochLoop, "_end_epoch", stop_in_the_middle)
        yolo_ghost.train(few, out="broken", **options)
    broken = yolo_ghost.train(few, out="broken", resume=True)
    states = (read_state(run.last, training=True) for run in (whole, broken))
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert read_state(whole.best).keys() == read_state(trained.best).keys()


@pytest.fixture
def small_crops(monkeypatch):
    monkeypatch.setattr("yolo_ghost.training.distill.backbone.CROPS", ((0, 64),))
    monkeypatch.setattr("yolo_ghost.training.distill.backbone.BATCH", 8)


def test_distilling_lowers_the_loss(few, small_crops, monkeypatch):
    crops = CropDataset(ImageStore(sorted(few.glob("images/train/*")), (128, 128), 2**30))

    def loss_after_steps(learning_rate):
        monkeypatch.setattr("yolo_ghost.training.distill.backbone.LEARNING_RATE", learning_rate)
        torch.manual_seed(0)
        loop = DistillLoop(
            BackboneSpec(), "resnet10t", Path("c"), 0, DistributedContext(torch.device("cpu"))
        )
        loop.schedule = Schedule(15, None)
        loop.run(crops, 0, resume=False)
        unseen = crops[1000, 64]
        return loop.student(unseen, loop.teacher(unseen)).item()

    assert loss_after_steps(0.01) < 0.8 * loss_after_steps(0)


def test_distilling_resumes_after_a_signal_and_gives_weights_to_train_from(
    cli, few, small_crops, monkeypatch
):
    options = ["distill", "--images", few, "--out", "b.safetensors", "--teacher", "resnet10t"]
    options += ["--minutes", 0.5]
    step = DistillLoop.step

    def signalled(loop, batch):
        receive_signal(signal.SIGTERM)
        step(loop, batch)

    with monkeypatch.context() as patch:
        patch.setattr(DistillLoop, "step", signalled)
        assert cli(*options).status == 130
    assert cli(*options).status == 2
    Path("b.safetensors").write_text("a user's file")
    assert "would overwrite" in cli(*options, "--resume").err
    Path("b.safetensors").unlink()
    assert "16 crops" in cli(*options, "--resume", "--minutes", 0.01).out
    result = yolo_ghost.train(few, **QUICK | {"init": "b.safetensors", "set": {"freeze": 1}})
    key = "backbone.stem.conv.weight"
    assert torch.equal(read_state(result.best)[key], read_state(Path("b.safetensors"))[key])
