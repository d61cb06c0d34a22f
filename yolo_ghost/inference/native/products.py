"""A tile of a matrix product, in floats, words or bytes. Its sums stay in registers.

Inputs and weights are read in 32-bit units, which hold one float, two words or four bytes.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from yolo_ghost.core.boxes import Floats
from yolo_ghost.inference.native import quantise
from yolo_ghost.inference.native.emitter import BYTE, FLOAT, WORD, Value
from yolo_ghost.inference.native.instructions import dot
from yolo_ghost.inference.native.step_context import Channel, Panel, Run, StepContext, offsets

# Gives one unit of a tile's inputs, repeated over so many lanes: cell, unit, lanes.
Reader = Callable[[int, int, int], Value]


class FloatProduct:
    numbers_a_unit = 1
    # The units that one multiplication takes.
    terms = 1

    def __init__(self, context: StepContext, matrix: Floats, runs: list[Run]) -> None:
        self.context, self.units = context, matrix.shape[1] // self.numbers_a_unit
        weights, starts = self._constants(context.padded(matrix), context.padded(context.step.bias))
        self._weights = context.packed(np.ascontiguousarray(weights).view(np.int32), runs)
        self._starts = context.constant(starts)

    def _constants(self, matrix: Floats, bias: Floats) -> tuple[np.ndarray, np.ndarray]:
        """The weights, and what each output's sum starts from."""
        return matrix, bias

    def _add(self, total: Value, terms: Sequence[tuple[Value, Value]]) -> Value:
        ((x, weights),) = terms
        return x.viewed(FLOAT).multiply_add(weights.viewed(FLOAT), total)

    def _result(self, total: Value, channel: Channel, scale: Value | None) -> Value:
        return total

    def start(self, channel: Channel, panel: Panel, cells: int) -> list[Value]:
        """The sums run over cells, then over the panel."""
        return [(self._starts + channel + at).load(lanes) for at, lanes in offsets(panel)] * cells

    def accumulate(
        self,
        sums: list[Value],
        channel: Channel,
        panel: Panel,
        first: Value | int,
        count: int,
        read: Reader,
    ) -> None:
        """Add `count` units, whose weights are those from unit `first` on."""
        start = self._weights + channel * self.units + first * sum(panel)
        weight = cache(lambda unit, at, lanes: (start + (unit * sum(panel) + at)).load(lanes))
        read = cache(read)
        for lowest in range(0, count, self.terms):
            units = range(lowest, lowest + self.terms)
            for index, total in enumerate(sums):
                cell, (at, lanes) = index // len(panel), offsets(panel)[index % len(panel)]
                terms = [(read(cell, unit, lanes), weight(unit, at, lanes)) for unit in units]
                sums[index] = self._add(total, terms)

    def finish(
        self,
        sums: list[Value],
        channel: Channel,
        panel: Panel,
        cell: Value,
        scales: Value | None = None,
    ) -> None:
        """`scales` points at a factor for each cell, if the inputs were scaled."""
        for row in range(len(sums) // len(panel)):
            totals = zip(sums[row * len(panel) :], offsets(panel), strict=False)
            results = [
                (at, self._result(total, channel + at, scales and scales + row))
                for total, (at, _) in totals
            ]
            while results:
                at, result = results.pop(0)
                if result.element != FLOAT:
                    # Two vectors of sums make one of words.
                    if results and results[0][1].lanes == result.lanes:
                        result = result.lanes_at(range(2 * result.lanes), results.pop(0)[1])
                    result = result.saturated(WORD)
                self.context.finish(result, cell + row, channel + at)


class WordProduct(FloatProduct):
    numbers_a_unit = 2

    def _constants(self, matrix: Floats, bias: Floats) -> tuple[np.ndarray, np.ndarray]:
        weights, starts, shifts = quantise.word_weights(matrix, bias)
        self._shifts = self.context.constant(shifts)
        return weights, starts

    def _add(self, total: Value, terms: Sequence[tuple[Value, Value]]) -> Value:
        return dot(self.context.target, WORD, total, terms)

    def _result(self, total: Value, channel: Channel, scale: Value | None) -> Value:
        return total >> (self._shifts + channel).load(total.lanes)


class ByteProduct(FloatProduct):
    """Inputs that may be negative come with 128 added."""

    numbers_a_unit = 4

    def _constants(self, matrix: Floats, bias: Floats) -> tuple[np.ndarray, np.ndarray]:
        context = self.context
        self.terms = 1 if context.target.vnni else quantise.BYTE_TERMS
        weights, scales = quantise.byte_weights(matrix)
        self._scales, self._bias = context.constant(scales), context.constant(bias * quantise.ONE)
        return weights, weights.sum(1, np.int32) * (0 if context.step.unsigned else -128)

    def _add(self, total: Value, terms: Sequence[tuple[Value, Value]]) -> Value:
        return dot(self.context.target, BYTE, total, terms)

    def _result(self, total: Value, channel: Channel, scale: Value | None) -> Value:
        assert scale
        factor, bias = (
            (values + channel).load(total.lanes) for values in (self._scales, self._bias)
        )
        return (total.to(FLOAT) * scale.broadcast(total.lanes)).multiply_add(factor, bias).rounded()
