"""From raw head outputs to boxes. The loss and the torch runtime share this."""

import torch
from torch import Tensor

from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, BOX_FIELDS, STRIDES, ModelSpec

# Far above any trained value, and it keeps exp() finite.
LARGEST_LOG_SIZE = 10.0


def decode_boxes(
    raw: Tensor, cells: Tensor, anchors: Tensor, stride: Tensor | int, spec: ModelSpec
) -> Tensor:
    """xyxy boxes from logits whose last axis is x, y, w, h."""
    if spec.decoding == "bounded":
        doubled = 2 * raw.sigmoid()
        offset, size = doubled[..., :2] - 0.5, doubled[..., 2:] ** 2
    else:
        offset, size = raw[..., :2].sigmoid(), raw[..., 2:].clamp(max=LARGEST_LOG_SIZE).exp()
    centre, half = (cells + offset) * stride, size * anchors / 2
    return torch.cat([centre - half, centre + half], -1)


def decode(heads: list[Tensor], spec: ModelSpec) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes, objectness and class probabilities, ordered by level, row, column and anchor."""
    anchors = torch.tensor(spec.anchors, device=heads[0].device).view(len(STRIDES), -1, 2)
    boxes, logits = [], []
    for raw, stride, level_anchors in zip(heads, STRIDES, anchors, strict=True):
        height, width = raw.shape[2:]
        fields = raw.float().permute(0, 2, 3, 1).unflatten(-1, (ANCHORS_PER_LEVEL, -1))
        ranges = (torch.arange(side, device=raw.device) for side in (width, height))
        cells = torch.stack(torch.meshgrid(*ranges, indexing="xy"), -1)[:, :, None]
        level_boxes = decode_boxes(fields[..., :4], cells, level_anchors, stride, spec)
        boxes.append(level_boxes.flatten(1, 3))
        logits.append(fields[..., 4:].flatten(1, 3))
    scores = torch.cat(logits, 1).sigmoid()
    return torch.cat(boxes, 1), scores[..., 0], scores[..., BOX_FIELDS - 4 :]
