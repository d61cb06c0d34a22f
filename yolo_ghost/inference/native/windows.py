"""The steps that slide a window over a map: the stem, depthwise convolutions and pooling."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from yolo_ghost.inference.native.abi import ZEROS
from yolo_ghost.inference.native.emitter import INT32, WORD, Value
from yolo_ghost.inference.native.instructions import times_fraction
from yolo_ghost.inference.native.products import FloatProduct, WordProduct
from yolo_ghost.inference.native.quantise import LEAST_GAIN, depthwise_weights
from yolo_ghost.inference.native.step_context import Channel, StepContext, element_of

# 13, 26 and 52 columns, as at 416, waste little in tiles of seven.
WINDOW_TILE = 7
STEM_TILE = 6
COLOURS = 3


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
                starts.append(
                    code.select(inside, start, context.address(ZEROS, element_of(source)))
                )
            with code.loop(0, out_width, cells) as position:
                x = position.at_most(out_width - cells)
                left = x * stride - reach
                columns = (cells - 1) * stride + step.size
                outer = [*range(reach), *range(reach + cells * stride, columns)]
                edges = {column: (left + column).below(width) for column in outer}
                cell = y * out_width + x
                rows = [start + left * source.pitch for start in starts]
                yield Window(cell, cells, stride, rows, edges)


def _read_stem(
    window: Window, row: int, place: Value, lead: int, cell: int, _: int, lanes: int
) -> Value:
    """Only a row's first cell reaches outside the image."""
    start = window.rows[row] + place + (cell * window.stride * COLOURS - lead)
    x = start.viewed(INT32).broadcast(lanes)
    if cell:
        return x
    return x.zero_unless(x.code.ir.or_(window.edges[0], x.code.number(COLOURS - 1).below(place)))


def stem(context: StepContext) -> None:
    """A row of the window is nine numbers. As words, they follow a tenth that has no weight."""
    step, runs = context.step, context.panels(2, context.target.bits // 32)
    assert step.weight is not None
    kind = WordProduct if step.source.root.one else FloatProduct
    numbers, lead = kind.numbers_a_unit, kind.numbers_a_unit - 1
    rows = step.weight.transpose(0, 2, 3, 1).reshape(len(step.weight), step.size, -1)
    product = kind(context, np.pad(rows, [(0, 0), (0, 0), (lead, 0)]).reshape(len(rows), -1), runs)
    units = product.units // step.size
    for window in _windows(context, STEM_TILE):
        for first, count, panel in runs:
            with context.repeat(first, count, sum(panel)) as channel:
                sums = product.start(channel, panel, window.cells)
                for row in range(step.size):
                    with context.code.loop(0, units, 1, sums) as unit:
                        read = partial(_read_stem, window, row, unit * numbers, lead)
                        product.accumulate(sums, channel, panel, unit + row * units, 1, read)
                product.finish(sums, channel, panel, window.cell)


class Taps:
    """The weights of a depthwise convolution, in the numbers that its source has."""

    def __init__(self, context: StepContext) -> None:
        step, self.context = context.step, context
        assert step.weight is not None and step.bias is not None
        taps, bias, self.gains = step.weight.reshape(len(step.weight), -1), step.bias, None
        if step.source.root.one:
            taps, bias, gains, limits = depthwise_weights(taps, bias)
            if not step.equalised or gains.max() > LEAST_GAIN:
                self.gains = context.constant(gains), context.constant(limits)
        self.taps = context.packed(taps, context.panels(1, context.lanes(step.source)))
        self.bias = context.constant(bias)

    def row(self, channel: Channel, lanes: int, row: int) -> list[Value]:
        size = self.context.step.size
        start = self.taps + channel * size**2
        return [(start + (row * size + tap) * lanes).load(lanes) for tap in range(size)]

    def add(self, total: Value, x: Value, tap: Value) -> Value:
        if x.element == WORD:
            return total + times_fraction(self.context.target, x, tap)
        return x.multiply_add(tap, total)

    def results(self, sums: list[Value], channel: Channel) -> list[Value]:
        if sums[0].element != WORD:
            return sums
        if not self.gains:
            return [total.add_saturated(total) for total in sums]
        gain, limit = ((values + channel).load(sums[0].lanes) for values in self.gains)
        is_rectified = self.context.step.operators[:1] in (["Relu"], ["Clip"])
        lowest = 0 if is_rectified else limit * -1
        return [total.at_least(lowest).at_most(limit) * gain for total in sums]


def depthwise(context: StepContext) -> None:
    """Also max pooling, whose inputs follow a ReLU, so that zeros can pad them."""
    step, size, pitch = context.step, context.step.size, context.step.source.pitch
    taps = None if step.kind == "pool" else Taps(context)
    for window in _windows(context, WINDOW_TILE):
        for channel, lanes in context.vectors(context.lanes(step.source)):
            zeros = context.code.splat(element_of(step.source)(0), lanes)
            sums = [(taps.bias + channel).load(lanes) if taps else zeros] * window.cells
            for row, start in enumerate(window.rows):
                factors = taps.row(channel, lanes, row) if taps else []
                for column in range((window.cells - 1) * window.stride + size):
                    x = window.masked((start + channel + column * pitch).load(lanes), column)
                    for cell, total in enumerate(sums):
                        if 0 <= (tap := column - cell * window.stride) < size:
                            sums[cell] = (
                                taps.add(total, x, factors[tap]) if taps else x.at_least(total)
                            )
            for cell, result in enumerate(taps.results(sums, channel) if taps else sums):
                context.finish(result, window.cell + cell, channel)
                if context.rider:
                    centre = window.rows[size // 2] + channel + (cell + size // 2) * pitch
                    context.rider.finish(centre.load(lanes), window.cell + cell, channel)
