import numpy as np
import pytest
import torch
from torchvision import ops

from tests.support import random_boxes
from yolo_ghost.core import limits
from yolo_ghost.core.boxes import pairwise_distance, pairwise_iou
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.postprocess import NmsOptions, select, suppress
from yolo_ghost.media.preprocess import Placement

SPEC = ModelSpec(names=["a", "b"])


@pytest.mark.parametrize("count", [0, 1, 40, 129, 1500])
@pytest.mark.parametrize("iou", [0.1, 0.5, 0.8])
def test_nms_agrees_with_torchvision(count, iou, random):
    boxes, labels = random_boxes(random, count), random.integers(3, size=count)
    expected = ops.batched_nms(
        torch.tensor(boxes), -torch.arange(count).double(), torch.tensor(labels), iou
    )
    assert (
        suppress(boxes, labels, NmsOptions(iou=iou, max_detections=300)).tolist()
        == expected[:300].tolist()
    )


def on_canvas(placement, xyxy):
    return xyxy * np.divide(placement.resized * 2, placement.original * 2) + placement.corner * 2


def test_diou_agrees_with_torchvision_and_spares_a_neighbour(random):
    first, second = random_boxes(random, 5), random_boxes(random, 7)
    expected = ops.distance_box_iou(torch.tensor(first), torch.tensor(second)).numpy()
    assert pairwise_iou(first, second) - pairwise_distance(first, second) == pytest.approx(
        expected, abs=1e-6
    )
    pair, labels = np.array([[0.0, 0, 10, 10], [3, 0, 13, 10]]), np.zeros(2, int)
    assert [len(suppress(pair, labels, NmsOptions(nms=nms))) for nms in ("iou", "diou")] == [1, 2]


def test_scores_labels_and_clipping():
    candidates = Candidates(
        np.array([[-9.0, 8, 50, 60], [100, 100, 500, 200]]),
        np.array([0.5, 0.9]),
        np.array([[0.9, 0.7], [0.1, 0.8]]),
    )
    placement = Placement.of(832, 832, SPEC)
    found = select(candidates, placement, SPEC.names, NmsOptions())
    assert found.xyxy.tolist() == [[200, 200, 832, 400], [0, 16, 100, 120]]
    assert (found.labels.tolist(), found.scores.tolist()) == ([1, 0], pytest.approx([0.72, 0.45]))
    assert select(
        candidates, placement, SPEC.names, NmsOptions(multi_label=True)
    ).labels.tolist() == [1, 0, 1]
    assert select(
        candidates, placement, SPEC.names, NmsOptions(only=(1,))
    ).scores.tolist() == pytest.approx([0.72])
    assert select(candidates, placement, SPEC.names, NmsOptions(conf=1)).xyxy.shape == (0, 4)


def test_dense_candidates_are_capped_and_the_best_are_kept(random):
    count = 200_000
    objectness = random.permutation(count) / count
    candidates = Candidates(random_boxes(random, count, 200), objectness, np.ones((count, 2)))
    found = select(
        candidates,
        Placement.of(416, 416, SPEC),
        SPEC.names,
        NmsOptions(conf=0, iou=1, max_detections=limits.CANDIDATES),
    )
    assert found.scores.tolist() == np.sort(objectness)[::-1][: limits.CANDIDATES].tolist()


@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
def test_placement_round_trips_and_follows_the_pixels(resize, random):
    spec = ModelSpec(names=["a"], size=(416, 320), resize=resize)
    for width, height in [*random.integers(200, 1800, (20, 2)).tolist(), (416, 320)]:
        placement = Placement.of(width, height, spec)
        box = np.array([[width // 4, height // 3, width // 2, height - 1]], float)
        assert placement.to_original(on_canvas(placement, box)) == pytest.approx(box, abs=1e-2)
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[height // 3 : height - 1, width // 4 : width // 2] = 255
        placed = placement.place(pixels)
        assert placed.shape[1::-1] == placement.canvas
        assert all(
            side % 32 == 0 and side - inner < 32
            for side, inner in zip(placement.canvas, placement.resized, strict=True)
        )
        rows, columns = (placed[..., 0] > 127).nonzero()
        assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(
            on_canvas(placement, box)[0], abs=1.1
        )
