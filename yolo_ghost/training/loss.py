"""CIoU for boxes, an objectness that predicts the overlap, and a logistic loss for classes."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, BOX_FIELDS, STRIDES, ModelSpec
from yolo_ghost.models.decode import decode_boxes
from yolo_ghost.models.devices import to_device
from yolo_ghost.training.assign import candidate_cells, simota, uncontested

BOX_WEIGHT = 5.0
EPSILON = 1e-7
# In pixels. Dividing by no less keeps the gradients within the range of fp16.
TINY = 0.01


class Targets(NamedTuple):
    """A row for each object of a batch."""

    images: Tensor
    xyxy: Tensor
    labels: Tensor


class Losses(NamedTuple):
    box: Tensor
    objectness: Tensor
    classes: Tensor


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and CIoU, in float32. torchvision's CIoU is NaN for a box of no height."""
    (low, high), (other_low, other_high) = first.float().chunk(2, -1), second.float().chunk(2, -1)

    def area(sides: Tensor) -> Tensor:
        return sides[..., 0] * sides[..., 1]

    def slant(sides: Tensor) -> Tensor:
        return torch.atan2(*sides.clamp(min=TINY).unbind(-1))

    sides, other_sides = high - low, other_high - other_low
    shared = area((torch.minimum(high, other_high) - torch.maximum(low, other_low)).clamp(min=0))
    iou = shared / (area(sides) + area(other_sides) - shared).clamp(min=TINY)
    diagonal = (torch.maximum(high, other_high) - torch.minimum(low, other_low)).square().sum(-1)
    distance = (low + high - other_low - other_high).square().sum(-1) / 4
    shape = 4 / math.pi**2 * (slant(sides) - slant(other_sides)).square()
    weight = (shape / (1 - iou + shape + EPSILON)).detach()
    return iou, iou - distance / diagonal.clamp(min=TINY) - weight * shape


class DetectionLoss(nn.Module):
    anchors: Tensor
    strides: Tensor

    def __init__(self, spec: ModelSpec, dynamic: bool) -> None:
        super().__init__()
        self.spec = spec
        self.dynamic = dynamic
        self.register_buffer("anchors", torch.tensor(spec.anchors).view(len(STRIDES), -1, 2))
        self.register_buffer("strides", torch.tensor(STRIDES, dtype=torch.float32))

    def forward(self, heads: Iterable[Any], maps: list[Tensor], targets: Targets) -> Losses:
        """Run each `Head` on its map from the neck, at the cells that the loss depends on.

        Each term is a sum over the batch, divided by the number of positives.
        """
        device, images = self.anchors.device, len(maps[0])
        grids = to_device(torch.tensor([x.shape[:1:-1] for x in maps]), device)
        near = candidate_cells(
            targets.xyxy, self.anchors, self.strides, grids, self.spec.decoding == "bounded"
        )

        image = targets.images[:, None, None]
        anchor = torch.arange(ANCHORS_PER_LEVEL, device=device)[:, None]
        gathered, places, backgrounds, slot_count = [], [], [], 0
        for head, x, cells in zip(heads, maps, near.cells.unbind(1), strict=True):
            column, row = cells.unbind(-1)
            height, width = x.shape[2:]
            dense = head.objectness(x)
            fields = head.at_cells(x, image[:, 0], row[:, 0], column[:, 0])
            gathered.append(fields.transpose(1, 2))
            backgrounds.append(functional.softplus(dense.float()).sum())
            places.append(
                slot_count + ((image * ANCHORS_PER_LEVEL + anchor) * height + row) * width + column
            )
            slot_count += dense.numel()
        raw, slots = torch.stack(gathered, 1).float(), torch.stack(places, 1).flatten(1)
        anchors, strides = self.anchors[:, :, None], self.strides[:, None, None, None]
        boxes = decode_boxes(raw[..., :4], near.cells, anchors, strides, self.spec)
        iou, ciou = overlaps(boxes.flatten(1, 3), targets.xyxy[:, None])
        logits = raw.flatten(1, 3)[..., 4:]
        labels = torch.arange(len(self.spec.names), device=device)
        is_class = targets.labels[:, None, None] == labels

        with torch.no_grad():
            allowed = near.allowed.flatten(1)
            chosen, cost = (
                simota(iou, logits, is_class, allowed) if self.dynamic else (allowed, -iou)
            )
            positive = uncontested(chosen, cost, slots, slot_count).float()
            count = positive.sum()
            if distributed.is_initialized():
                distributed.all_reduce(count)
                count /= distributed.get_world_size()
            count = count.clamp(min=images)

        # Binary cross-entropy is softplus(x) - x * target, and the target is 0 nearly everywhere.
        objectness = sum(backgrounds) - (logits[..., 0] * iou.detach() * positive).sum()
        class_logits = logits[..., BOX_FIELDS - 4 :]
        class_losses = (functional.softplus(class_logits) - class_logits * is_class).sum(-1)
        classes, box = (class_losses * positive).sum(), ((1 - ciou) * positive).sum()
        return Losses(BOX_WEIGHT * box / count, objectness / count, classes / count)
