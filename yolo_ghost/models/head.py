"""The detection head of one level."""

import math

from torch import Tensor, nn
from torch.nn import functional

from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, BOX_FIELDS
from yolo_ghost.models.layers import ConvUnit

OBJECTNESS = 4


class Head(ConvUnit):
    """Channel a(5 + C) + j is field j of anchor a: x, y, w, h, objectness, classes.

    The loss needs only the objectness of every cell, and the other fields near objects. With 80
    classes, `objectness` and `at_cells` give those for a tenth of the work of `forward`.
    """

    def __init__(self, channels: int, classes: int, stride: int) -> None:
        """It starts with anchor-shaped boxes, a few objects an image and even class odds."""
        outputs = ANCHORS_PER_LEVEL * (BOX_FIELDS + classes)
        super().__init__(channels, outputs, activation=None, norm=False)
        assert self.conv.bias is not None
        nn.init.normal_(self.conv.weight, std=0.01)
        bias = self.conv.bias.data.view(ANCHORS_PER_LEVEL, -1).zero_()
        bias[:, OBJECTNESS] = math.log(8 / (640 / stride) ** 2)
        bias[:, BOX_FIELDS:] = -math.log(max(classes - 1, 0.1))

    def objectness(self, x: Tensor) -> Tensor:
        """Logits, as image x anchor x row x column."""
        assert self.conv.bias is not None
        rows = slice(OBJECTNESS, None, self.conv.out_channels // ANCHORS_PER_LEVEL)
        weight, bias = self.conv.weight[rows].to(x.dtype), self.conv.bias[rows].to(x.dtype)
        return self._project(x, weight, bias)

    def at_cells(self, x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Logits in the shape of the indices, then anchor x field."""
        features = self._features_at(x, images, rows, columns).float()
        logits = functional.linear(features, self.conv.weight.flatten(1), self.conv.bias)
        return logits.unflatten(-1, (ANCHORS_PER_LEVEL, -1))

    def _project(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.conv2d(x, weight, bias)

    def _features_at(self, x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1)[images, rows, columns]
