"""The heads and the decoding of boxes, as a builder's operations.

Each kind of field gets a convolution of its own, with rows repeated so that every later step is
one operation on whole channels. Only element-wise steps follow, which runtimes keep in float32.
"""

from collections.abc import Sequence

import numpy as np

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, BOX_FIELDS, OUTPUTS, STRIDES, ModelSpec
from yolo_ghost.models.graph.builder import Builder, Function

SCOPE = "decode"
Level = tuple[str, Floats, Floats]


def _fields(builder: Builder, level: Level, fields: Sequence[int], function: Function) -> str:
    x, weight, bias = level
    rows = np.arange(len(bias)).reshape(ANCHORS_PER_LEVEL, -1)[:, fields].ravel()
    return builder.apply(function, builder.conv(x, weight[rows], bias[rows]))


def _boxes(builder: Builder, level: Level, stride: int, anchors: Floats, bounded: bool) -> str:
    def each_anchor(*values: float) -> Floats:
        return np.tile(np.array(values, np.float32), ANCHORS_PER_LEVEL)

    offset = _fields(builder, level, (0, 1, 0, 1), "sigmoid")
    size = _fields(builder, level, (2, 3, 2, 3), "sigmoid" if bounded else "exp")
    if bounded:
        size = builder.multiply(size, size)
    # The rule's offset is gain * sigmoid + shift, where the shift allows for cells counted from 1.
    gain, shift = (2, -1.5) if bounded else (1, -1)
    halves = np.hstack([-anchors, anchors]).ravel() * (2 if bounded else 0.5)
    shifts = each_anchor(*[shift * stride] * 4)
    columns = builder.positions(offset, "x", stride)
    x = builder.affine(columns, each_anchor(stride, 0, stride, 0), shifts)
    rows = builder.positions(offset, "y", stride)
    y = builder.affine(rows, each_anchor(0, stride, 0, stride), None)
    cells = builder.add(x, y)
    centres = builder.add(builder.affine(offset, each_anchor(*[gain * stride] * 4), None), cells)
    return builder.add(centres, builder.affine(size, halves, None))


def lower_heads(levels: list[Level], spec: ModelSpec, builder: Builder) -> None:
    """Each level is a head's input, weight and bias."""
    builder.scope = SCOPE
    anchors = np.array(spec.anchors, np.float32).reshape(len(STRIDES), -1, 2)
    classes = range(BOX_FIELDS, BOX_FIELDS + len(spec.names))
    bounded = spec.decoding == "bounded"
    per_level = zip(levels, STRIDES, anchors, strict=True)
    builder.output(OUTPUTS[0], [_boxes(builder, *level, bounded) for level in per_level], 4)
    for name, fields in ((OUTPUTS[1], range(4, BOX_FIELDS)), (OUTPUTS[2], classes)):
        scores = [_fields(builder, level, fields, "sigmoid") for level in levels]
        builder.output(name, scores, len(fields))
