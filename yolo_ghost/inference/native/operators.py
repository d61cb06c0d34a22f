"""The code of each kind of step."""

from collections.abc import Callable

import numpy as np

from yolo_ghost.inference.native.abi import PIXELS
from yolo_ghost.inference.native.emitter import BYTE, FLOAT, INT32
from yolo_ghost.inference.native.plan import StepKind
from yolo_ghost.inference.native.pointwise import pointwise
from yolo_ghost.inference.native.step_context import StepContext, offsets
from yolo_ghost.inference.native.windows import depthwise, stem


def pixels(context: StepContext) -> None:
    """Sixteen RGB pixels make whole vectors."""
    step, cells, lanes = context.step, 16, 48
    terms = [
        (name, context.constant(np.tile(values.ravel(), cells)).load(lanes))
        for name, values in step.tail
    ]
    source = context.address(PIXELS, BYTE)
    with context.code.loop(*context.share(context.cells(step.out), cells), cells) as cell:
        for first in range(0, lanes, cells):
            result = (source + cell * 3 + first).load(cells).to(FLOAT, signed=False)
            for name, term in terms:
                term = term.lanes_at(range(first, first + cells))
                result = result + term if name == "Add" else result * term
            context.store(result, cell, context.code.number(first))


def mean(context: StepContext) -> None:
    """Words are summed exactly along a row, which cannot overflow."""
    code, source = context.code, context.step.source
    (height, width), one = context.extent(source), source.root.one
    element = INT32 if one else FLOAT
    for first, count, panel in context.panels(6, context.target.bits // 32):
        with code.loop(*context.share(count)) as index:
            channel = index * sum(panel) + first
            totals = [code.filled(0, lanes) for lanes in panel]
            with code.loop(0, height, 1, totals) as y:
                sums = [code.splat(element(0), lanes) for lanes in panel]
                with code.loop(y * width, (y + 1) * width, 1, sums) as cell:
                    start = context.at(source, cell) + channel
                    for vector, (at, lanes) in enumerate(offsets(panel)):
                        sums[vector] += (start + at).load(lanes).to(element)
                totals[:] = [x + row.to(FLOAT) for x, row in zip(totals, sums, strict=True)]
            for total, (at, lanes) in zip(totals, offsets(panel), strict=True):
                context.finish(
                    total / code.filled(height * width * (one or 1), lanes), 0, channel + at
                )


def cell_wise(context: StepContext) -> None:
    """A copy, a copy at twice the size, or each cell's column or row counted from 1."""
    code, step = context.code, context.step
    height, width = context.extent(step.out)
    with code.loop(*context.share(height)) as y, code.loop(0, width) as x:
        cell = y * width + x
        with context.if_wanted(cell):
            for channel, lanes in context.vectors(context.lanes(step.out)):
                if step.kind in ("x", "y"):
                    value = code.filled((x if step.kind == "x" else y) + 1, lanes)
                else:
                    origin = y // 2 * (width // 2) + x // 2 if step.kind == "upsample" else cell
                    value = (context.at(step.source, origin) + channel).load(lanes)
                context.finish(value, cell, channel, step.source.root.one)


OPERATORS: dict[StepKind, Callable[[StepContext], None]] = {
    "pixels": pixels,
    "stem": stem,
    "pointwise": pointwise,
    "depthwise": depthwise,
    "pool": depthwise,
    "mean": mean,
    "upsample": cell_wise,
    "copy": cell_wise,
    "x": cell_wise,
    "y": cell_wise,
}
