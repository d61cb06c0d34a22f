"""What the code of one step works with: its maps, its constants and its share of the cells."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import Any

import numpy as np
from llvmlite import ir

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.spec import CHANNEL_GRAIN
from yolo_ghost.inference.native.abi import CONSTANTS, HEIGHT, WIDTH
from yolo_ghost.inference.native.emitter import FLOAT, Emitter, Value
from yolo_ghost.inference.native.plan import POOLED, Map, Step

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "Relu": lambda x: x.at_least(0),
    "Clip": lambda x: x.at_least(0).at_most(6),
    "HardSigmoid": lambda x: x.multiply_add(1 / 6, 0.5).at_least(0).at_most(1),
    "Sigmoid": lambda x: x.code.filled(1, x.lanes) / ((x * -1).exp() + 1),
    "Exp": Value.exp,
}
# A cache line, in floats.
LINE = 16
# Every panel of weights is used on this many cells, while their inputs are in the nearest cache.
BLOCK_CELLS = 48
# A run of equal panels of output channels: its first channel, the count, and each vector's lanes.
Run = tuple[int, int, tuple[int, ...]]


class StepContext:
    """The function takes the table of `abi`, a share's number, and the number of shares."""

    def __init__(
        self,
        code: Emitter,
        step: Step,
        places: dict[Map, int],
        constants: bytearray,
        lanes: int,
        integers: bool,
    ) -> None:
        self.code, self.step, self.lanes = code, step, lanes
        self.integers = integers
        self._table, self._share, self._shares = code.arguments
        self._constants = constants
        self._starts = {
            x: self._start(x.root, places[x.root]) + x.start
            for x in (*step.reads, step.out)
            if x.root in places
        }
        self._tail = [
            (name, self.constant(self.padded(x.ravel())) if isinstance(x, np.ndarray) else x)
            for name, x in step.tail
        ]

    def _start(self, root: Map, place: int) -> Value:
        """Maps are centred in their buffer, so each half of it stays in one thread's cache."""
        if root.exposed:
            return self.address(place)
        return self.address(place) + self.cells(root) * root.pitch // (2 * LINE) * -LINE

    def _entry(self, index: int) -> Value:
        return Value(self.code, self.code.ir.load((self._table + index).raw))

    def address(self, index: int, element: object = FLOAT) -> Value:
        pointer = self.code.ir.inttoptr(self._entry(index).raw, ir.PointerType(element))
        return Value(self.code, pointer)

    def padded(self, values: Floats) -> Floats:
        """With zeros for the output's padding channels, along the first axis."""
        missing = self.step.out.padded - len(values)
        return np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1))

    def constant(self, values: Floats) -> Value:
        self._constants += bytes(-len(self._constants) % (4 * LINE))
        start = len(self._constants) // 4
        self._constants += values.astype(np.float32).tobytes()
        return self.address(CONSTANTS) + start

    def packed(self, matrix: Floats, runs: list[Run]) -> Value:
        """A row for each padded output, laid panel by panel in the order in which it is read."""
        ends = np.cumsum([sum(panel) for _, count, panel in runs for _ in range(count)])
        panels = np.split(matrix, ends[:-1])
        return self.constant(np.concatenate([rows.T.ravel() for rows in panels]))

    @property
    def used_inputs(self) -> int:
        """An even number of input channels. The padding after them has no weights."""
        assert self.step.weight is not None
        return int(max(np.flatnonzero(self.step.weight.any((0, 2, 3))), default=0)) // 2 * 2 + 2

    def extent(self, x: Map) -> tuple[Value, Value]:
        """Rows and columns."""
        if x.stride == POOLED:
            return self.code.number(1), self.code.number(1)
        return self._entry(HEIGHT) // x.stride, self._entry(WIDTH) // x.stride

    def cells(self, x: Map) -> Value:
        rows, columns = self.extent(x)
        return rows * columns

    def share(self, count: Value | int, grain: int = 1) -> tuple[Value, Value]:
        """This thread's range, which begins at a multiple of `grain`."""
        count = self.code.number(count)
        grains = (count + (grain - 1)) // grain
        begin, end = (
            grains * share // self._shares * grain for share in (self._share, self._share + 1)
        )
        return begin, end.at_most(count)

    def at(self, x: Map, cell: Value | int) -> Value:
        return self._starts[x] + (0 if x.stride == POOLED else self.code.number(cell) * x.pitch)

    def panels(self, most_vectors: int) -> list[Run]:
        """The output's channels. A last vector that is only partly stored gets its own run."""
        out = self.step.out
        whole, rest = divmod(out.padded, self.lanes)
        widths = [self.lanes] * whole + [CHANNEL_GRAIN] * (rest // CHANNEL_GRAIN)
        count = -(-len(widths) // most_vectors)
        panels = [tuple(panel.tolist()) for panel in np.array_split(widths, count)]
        ragged = out.exposed and out.channels < out.padded
        runs, first = [], 0
        keys = [(panel, ragged and index == count - 1) for index, panel in enumerate(panels)]
        for (panel, _), alike in groupby(keys):
            runs.append((first, len(list(alike)), panel))
            first += runs[-1][1] * sum(panel)
        return runs

    def vectors(self) -> Iterator[tuple[Value | int, int]]:
        """Loops over the output's channels, a vector at a time: the channel, and the lanes."""
        for first, count, (lanes,) in self.panels(1):
            with self.repeat(first, count, lanes) as channel:
                yield channel, lanes

    def repeat(self, first: int, count: int, width: int) -> AbstractContextManager[Any]:
        """A loop over channels. With one round, the channel stays a Python number."""
        if count == 1:
            return nullcontext(first)
        return self.code.loop(first, first + count * width, width)

    def finish(self, result: Value, cell: Value | int, channel: Value | int) -> None:
        """Run the step's tail on one vector of results, and store it."""
        for name, operand in self._tail:
            if name in _FUNCTIONS:
                result = _FUNCTIONS[name](result)
                continue
            start = self.at(operand, cell) if isinstance(operand, Map) else operand
            other = result if start is None else (start + channel).load(result.lanes)
            result = result + other if name == "Add" else result * other
        out, lanes = self.step.out, result.lanes
        if out.exposed and isinstance(channel, int):
            lanes = min(lanes, out.channels - channel)
        (self.at(out, cell) + channel).store(result, lanes)
