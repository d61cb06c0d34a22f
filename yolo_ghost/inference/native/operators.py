"""The code of each kind of step. Sums for a tile of cells and channels stay in registers."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from yolo_ghost.inference.native import integer
from yolo_ghost.inference.native.abi import PIXELS, ZEROS
from yolo_ghost.inference.native.emitter import Value
from yolo_ghost.inference.native.plan import POOLED, StepKind
from yolo_ghost.inference.native.step_context import BLOCK_CELLS, Run, StepContext

# 13, 26 and 52 columns, as at 416, waste little in tiles of seven.
WINDOW_TILE = 7
STEM_TILE = 6
UNROLLED = 2


def pixels(context: StepContext) -> None:
    """Eight RGB pixels make three whole vectors."""
    step, lanes = context.step, 24
    terms = [
        (name, context.constant(np.tile(values.ravel(), 8)).load(lanes))
        for name, values in step.tail
    ]
    source = context.address(PIXELS, ir.IntType(8))
    with context.code.loop(*context.share(context.cells(step.out), 8), 8) as cell:
        result = (source + cell * 3).load(lanes)
        for name, term in terms:
            result = result + term if name == "Add" else result * term
        context.at(step.out, cell).store(result, lanes)


def _offsets(panel: tuple[int, ...]) -> list[tuple[int, int]]:
    return list(zip(accumulate(panel, initial=0), panel, strict=False))


def _packed(context: StepContext, runs: list[Run]) -> tuple[Value, Value]:
    """The weights, panel by panel in the order in which they are read, and the bias."""
    step = context.step
    assert step.weight is not None and step.bias is not None
    matrix = context.padded(step.weight.transpose(0, 2, 3, 1).reshape(len(step.weight), -1))
    return context.packed(matrix, runs), context.constant(context.padded(step.bias))


def _accumulate(
    sums: list[Value],
    weights: Value,
    panel: tuple[int, ...],
    inputs: Sequence[Callable[[int], Value]],
) -> None:
    """One input channel's part of a tile. `sums` runs over cells, then over the panel."""
    factors = [(weights + offset).load(lanes) for offset, lanes in _offsets(panel)]
    for row, read in enumerate(inputs):
        for column, factor in enumerate(factors, row * len(panel)):
            sums[column] = read(factor.lanes).multiply_add(factor, sums[column])


def _starting_sums(bias: Value, panel: tuple[int, ...], cells: int) -> list[Value]:
    return [(bias + offset).load(lanes) for offset, lanes in _offsets(panel)] * cells


def _finish_tile(
    context: StepContext,
    sums: list[Value],
    panel: tuple[int, ...],
    cell: Value,
    channel: Value | int,
) -> None:
    for index, total in enumerate(sums):
        row, column = divmod(index, len(panel))
        context.finish(total, cell + row, channel + sum(panel[:column]))


def pointwise(context: StepContext) -> None:
    code, step = context.code, context.step
    depth, pooled = step.source.channels, step.source.stride == POOLED
    if integer.suits(context) and not pooled:
        integer.pointwise(context)
        return
    runs = context.panels(6 if pooled else 3)
    weights, bias = _packed(context, runs)
    registers = 24 if context.lanes > 8 else 12

    def tile(cell: Value, cells: int, channel: Value | int, panel: tuple[int, ...]) -> None:
        sums, source = _starting_sums(bias + channel, panel, cells), context.at(step.source, cell)
        with code.loop(0, context.used_inputs, UNROLLED, sums) as first:
            for k in range(UNROLLED):
                offsets = (row * step.source.pitch + k for row in range(cells))
                inputs = [(source + first + offset).broadcast for offset in offsets]
                factors = weights + channel * depth + (first + k) * sum(panel)
                _accumulate(sums, factors, panel, inputs)
        _finish_tile(context, sums, panel, cell, channel)

    if pooled:
        for first, count, panel in runs:
            with code.loop(*context.share(count)) as index:
                tile(code.number(0), 1, index * sum(panel) + first, panel)
        return
    begin, end = context.share(context.cells(step.out))
    with code.loop(begin, end, BLOCK_CELLS) as block:
        for first, count, panel in runs:
            cells = min(registers // len(panel), 12)
            # A last tile runs into the next share, and writes what that share writes too.
            with (
                context.repeat(first, count, sum(panel)) as channel,
                code.loop(block, (block + BLOCK_CELLS).at_most(end), cells) as cell,
            ):
                tile(cell, cells, channel, panel)


class Window(NamedTuple):
    """A run of output cells in one row, and where the rows of the input under it start."""

    cell: Value
    cells: int
    stride: int
    rows: list[Value]
    # For the input columns that may lie outside the map: whether they are inside.
    edges: dict[int, object]

    def masked(self, vector: Value, column: int) -> Value:
        return vector.zero_unless(self.edges[column]) if column in self.edges else vector


def _windows(context: StepContext, tile: int) -> Iterator[Window]:
    """Loops over this share's rows, in tiles; a map narrower than a tile goes cell by cell."""
    code, step = context.code, context.step
    source, reach, stride = step.source, step.size // 2, step.out.stride // step.source.stride
    (height, width), (out_height, out_width) = context.extent(source), context.extent(step.out)
    begin, end = context.share(out_height)
    for cells in (tile, 1):
        narrow = out_width.below(tile)
        stop = code.select(narrow, begin, end) if cells > 1 else code.select(narrow, end, begin)
        with code.loop(begin, stop) as y:
            lines = [y * stride + (row - reach) for row in range(step.size)]
            starts = []
            for line in lines:
                inside, start = line.below(height), context.at(source, line * width)
                starts.append(code.select(inside, start, context.address(ZEROS)))
            with code.loop(0, out_width, cells) as position:
                x = position.at_most(out_width - cells)
                left = x * stride - reach
                columns = (cells - 1) * stride + step.size
                outer = [*range(reach), *range(reach + cells * stride, columns)]
                edges = {column: (left + column).below(width) for column in outer}
                cell = y * out_width + x
                rows = [start + left * source.pitch for start in starts]
                yield Window(cell, cells, stride, rows, edges)


def stem(context: StepContext) -> None:
    step, runs = context.step, context.panels(2)
    weights, bias = _packed(context, runs)
    taps = list(np.ndindex(step.size, step.size, step.source.channels))
    for window in _windows(context, STEM_TILE):

        def reader(
            row: int, column: int, colour: int, window: Window = window
        ) -> Callable[[int], Value]:
            start = window.rows[row] + (column * step.source.pitch + colour)
            return lambda lanes: window.masked(start.broadcast(lanes), column)

        for first, count, panel in runs:
            with context.repeat(first, count, sum(panel)) as channel:
                sums = _starting_sums(bias + channel, panel, window.cells)
                for index, (row, column, colour) in enumerate(taps):
                    columns = (cell * window.stride + column for cell in range(window.cells))
                    inputs = [reader(row, x, colour) for x in columns]
                    factors = weights + channel * len(taps) + index * sum(panel)
                    _accumulate(sums, factors, panel, inputs)
                _finish_tile(context, sums, panel, window.cell, channel)


def depthwise(context: StepContext) -> None:
    """Also max pooling, whose inputs follow a ReLU, so that zeros can pad them."""
    code, step, size = context.code, context.step, context.step.size
    weights, bias = (None, None) if step.kind == "pool" else _packed(context, context.panels(1))
    for window in _windows(context, WINDOW_TILE):
        for channel, lanes in context.vectors():
            sums = [(bias + channel).load(lanes) if bias else code.filled(0, lanes)] * window.cells
            for row, start in enumerate(window.rows):
                taps = []
                if weights:
                    offsets = ((row * size + tap) * lanes for tap in range(size))
                    taps = [(weights + channel * size**2 + at).load(lanes) for at in offsets]
                for column in range((window.cells - 1) * window.stride + size):
                    loaded = (start + channel + column * step.source.pitch).load(lanes)
                    x = window.masked(loaded, column)
                    for cell, acc in enumerate(sums):
                        if 0 <= (tap := column - cell * window.stride) < size:
                            sums[cell] = x.multiply_add(taps[tap], acc) if taps else x.at_least(acc)
            _finish_tile(context, sums, (lanes,), window.cell, channel)


def mean(context: StepContext) -> None:
    code, source = context.code, context.step.source
    cells = context.cells(source)
    for first, count, panel in context.panels(6):
        with code.loop(*context.share(count)) as index:
            channel = index * sum(panel) + first
            sums = [code.filled(0, lanes) for lanes in panel]
            with code.loop(0, cells, 1, sums) as cell:
                for vector, (offset, lanes) in enumerate(_offsets(panel)):
                    sums[vector] += (context.at(source, cell) + channel + offset).load(lanes)
            means = [total / code.filled(cells, total.lanes) for total in sums]
            _finish_tile(context, means, panel, code.number(0), channel)


def cell_wise(context: StepContext) -> None:
    """A copy, a copy at twice the size, or each cell's column or row counted from 1."""
    code, step = context.code, context.step
    height, width = context.extent(step.out)
    with code.loop(*context.share(height)) as y, code.loop(0, width) as x:
        cell = y * width + x
        for channel, lanes in context.vectors():
            if step.kind in ("x", "y"):
                value = code.filled((x if step.kind == "x" else y) + 1, lanes)
            else:
                origin = y // 2 * (width // 2) + x // 2 if step.kind == "upsample" else cell
                value = (context.at(step.source, origin) + channel).load(lanes)
            context.finish(value, cell, channel)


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
