"""1x1 convolutions. The wide ones multiply bytes, which each cell scales by its own largest."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from yolo_ghost.inference.native.emitter import BYTE, FLOAT, INT32, WORD, Value
from yolo_ghost.inference.native.instructions import times_fraction
from yolo_ghost.inference.native.plan import POOLED, Step
from yolo_ghost.inference.native.products import ByteProduct, FloatProduct, WordProduct
from yolo_ghost.inference.native.quantise import BYTE_TERMS, FRACTION_ONE
from yolo_ghost.inference.native.step_context import Channel, Panel, StepContext, element_of

# With fewer channels, making the bytes costs more than it saves.
LEAST_BYTE_INPUTS, LEAST_BYTE_OUTPUTS = 64, 40
# Every panel of weights is used on a block of cells, while their inputs are in the nearest cache.
# A block is a whole number of tiles of any length.
BLOCK_CELLS, BLOCK_BYTES = 24, 24_000
TILE_CELLS = (12, 8, 6, 4, 3, 2)
# The cells that are prepared together.
GROUP = 4
# The units that one round of the innermost loop multiplies.
ROUND = BYTE_TERMS


def _product_type(step: Step) -> type[FloatProduct]:
    if not step.source.root.one:
        return FloatProduct
    is_head = not step.out.root.one
    is_wide = (
        sum(x.channels for x in step.sources) >= LEAST_BYTE_INPUTS
        and step.out.channels >= LEAST_BYTE_OUTPUTS
    )
    return ByteProduct if is_wide and not is_head else WordProduct


class Rows:
    """A block of cells, copied to the stack with its sources side by side and gated."""

    def __init__(self, context: StepContext, as_bytes: bool, cells: int) -> None:
        self.context, step = context, context.step
        self.depth = sum(x.channels for x in step.sources)
        self.group = min(GROUP, cells)
        element = BYTE if as_bytes else element_of(step.source)
        self.start = context.code.scratch(element, cells * self.depth)
        # What one step of each cell's bytes is worth.
        self.scales = context.code.scratch(FLOAT, cells) if as_bytes else None

    def _lanes(self, most: int) -> int:
        return min(most, *(2 ** (x.channels.bit_length() - 1) for x in self.context.step.sources))

    def _chunks(
        self, cell: Value, lanes: int, carried: list[Value] | None = None
    ) -> Iterator[tuple[Value, list[Value]]]:
        """Loops over the inputs of a group of cells: the channel, and a vector for each cell."""
        context, step = self.context, self.context.step
        starts = accumulate((x.channels for x in step.sources), initial=0)
        for index, (x, start) in enumerate(zip(step.sources, starts, strict=False)):
            with context.code.loop(0, x.channels, lanes, carried) as position:
                at = position.at_most(x.channels - lanes) if x.channels % lanes else position
                vectors = [
                    (context.at(x, cell + row) + at).load(lanes) for row in range(self.group)
                ]
                if step.gates:
                    gate = (context.at(step.gates[index], 0) + at).load(lanes)
                    vectors = [times_fraction(context.target, v, gate) for v in vectors]
                yield at + start, vectors

    def _factors(self, cell: Value, row: Value) -> list[Value]:
        """For each cell, the fraction that makes its largest input the largest byte."""
        code, step = self.context.code, self.context.step
        assert self.scales
        largest, lanes = 255 if step.unsigned else 127, self._lanes(self.context.lanes(step.source))
        peaks = [code.splat(WORD(largest + 1), lanes)] * self.group
        for _, vectors in self._chunks(cell, lanes, peaks):
            sizes = vectors if step.unsigned else [vector.magnitude() for vector in vectors]
            peaks[:] = map(Value.unsigned_max, peaks, sizes, strict=True)
        peak = code.splat(WORD(0), self.group)
        for index, lanes_of_cell in enumerate(peaks):
            peak.raw = code.ir.insert_element(peak.raw, lanes_of_cell.largest(), INT32(index))
        peak = peak.to(FLOAT, signed=False)
        factors = (peak.constant(largest * FRACTION_ONE) / peak).to(INT32)
        (self.scales + row).store(peak.constant(FRACTION_ONE) / factors.to(FLOAT))
        return [factors.viewed(WORD).lanes_at([2 * index]) for index in range(self.group)]

    def fill(self, block: Value, count: Value) -> None:
        context, unsigned = self.context, self.context.step.unsigned
        lanes = self._lanes(context.lanes(context.step.source) * (2 if self.scales else 1))
        with context.code.loop(0, count, self.group) as row:
            factors = self._factors(block + row, row) if self.scales else []
            factors = [factor.lanes_at([0] * lanes) for factor in factors]
            for channel, vectors in self._chunks(block + row, lanes):
                for index, vector in enumerate(vectors):
                    if factors:
                        scaled = times_fraction(context.target, vector, factors[index])
                        vector = scaled.saturated(BYTE, not unsigned) + (0 if unsigned else -128)
                    (self.start + (row + index) * self.depth + channel).store(vector)


class Span(NamedTuple):
    """Inputs that lie side by side, in units: the weights' first, and the step between cells."""

    start: Value
    first: int
    length: int
    pitch: int


def _source_spans(context: StepContext, cell: Value, numbers: int) -> Iterator[Span]:
    """Padding channels have no weights, and are left out."""
    step, first = context.step, 0
    assert step.weight is not None
    rounds = np.abs(step.weight).reshape(len(step.weight), -1, ROUND * numbers).sum((0, 2)) > 0
    for x in step.sources:
        used = np.pad(rounds[first // ROUND :][: x.channels // numbers // ROUND], 1)
        start = context.at(x, cell).viewed(INT32)
        for begin, end in (np.flatnonzero(np.diff(used)).reshape(-1, 2) * ROUND).tolist():
            yield Span(start + begin, first + begin, end - begin, x.pitch // numbers)
        first += x.channels // numbers


class Convolution:
    def __init__(self, context: StepContext) -> None:
        self.context, step, target = context, context.step, context.target
        assert step.weight is not None
        kind, pooled = _product_type(step), step.source.stride == POOLED
        cell_by_cell = pooled or step.objectness is not None
        # Without VNNI, a product of integers needs registers of its own on its way to the sum.
        crowded = kind is not FloatProduct and not target.vnni
        sums = target.sums * (3 if kind is ByteProduct else 4) // 6 if crowded else target.sums
        vectors = 6 if cell_by_cell else 3 if kind is FloatProduct or crowded else target.sums // 6
        self.runs = context.panels(vectors, target.bits // 32)
        self.tile_cells = [
            1 if cell_by_cell else next(n for n in TILE_CELLS if n * len(panel) <= sums)
            for _, _, panel in self.runs
        ]
        self.product = kind(context, step.weight[:, :, 0, 0], self.runs)
        blocks = 2 if 2 * BLOCK_CELLS * 4 * self.product.units < BLOCK_BYTES else 1
        self.block_cells = 1 if pooled else blocks * BLOCK_CELLS
        is_copied = kind is ByteProduct or step.gates
        self.rows = Rows(context, kind is ByteProduct, self.block_cells) if is_copied else None

    def _tile(self, block: Value, cell: Value, cells: int, channel: Channel, panel: Panel) -> None:
        product, rows = self.product, self.rows
        sums = product.start(channel, panel, cells)
        if rows:
            start = (rows.start + (cell - block) * rows.depth).viewed(INT32)
            spans = [Span(start, 0, product.units, product.units)]
        else:
            spans = list(_source_spans(self.context, cell, product.numbers_a_unit))
        for span in spans:
            with self.context.code.loop(0, span.length, ROUND, sums) as first:

                def read(row: int, unit: int, lanes: int, span: Span = span) -> Value:
                    return (span.start + first + (row * span.pitch + unit)).broadcast(lanes)

                product.accumulate(sums, channel, panel, first + span.first, ROUND, read)
        scales = rows.scales + (cell - block) if rows and rows.scales else None
        product.finish(sums, channel, panel, cell, scales)

    def of_one_cell(self) -> None:
        """The threads share the channels."""
        code, zero = self.context.code, self.context.code.number(0)
        if self.rows:
            self.rows.fill(zero, code.number(1))
        for first, count, panel in self.runs:
            with code.loop(*self.context.share(count)) as index:
                self._tile(zero, zero, 1, index * sum(panel) + first, panel)

    def of_a_map(self) -> None:
        """A last tile runs into the next share, and writes what that share writes too."""
        context, code = self.context, self.context.code
        begin, end = context.share(context.cells(context.step.out))
        with code.loop(begin, end, self.block_cells) as block:
            stop = (block + self.block_cells).at_most(end)
            if self.rows:
                reach = stop - block + (max(self.tile_cells) - 1)
                self.rows.fill(block, reach.at_most(self.block_cells))
            for (first, count, panel), cells in zip(self.runs, self.tile_cells, strict=True):
                with (
                    context.repeat(first, count, sum(panel)) as channel,
                    code.loop(block, stop, cells) as cell,
                    context.if_wanted(cell),
                ):
                    self._tile(block, cell, cells, channel, panel)


def pointwise(context: StepContext) -> None:
    convolution = Convolution(context)
    if context.step.source.stride == POOLED:
        convolution.of_one_cell()
    else:
        convolution.of_a_map()
