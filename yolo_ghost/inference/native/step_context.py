"""What the code of one step works with: its maps, its constants and its share of the cells."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from yolo_ghost.inference.native.abi import CONF, CONSTANTS, HEIGHT, LINE, WIDTH
from yolo_ghost.inference.native.emitter import BYTE, FLOAT, INT32, WORD, Emitter, Value
from yolo_ghost.inference.native.instructions import times_fraction
from yolo_ghost.inference.native.plan import POOLED, Map, Step
from yolo_ghost.inference.native.quantise import ONE, fractions
from yolo_ghost.inference.native.target import Target

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "Relu": lambda x: x.at_least(0),
    "Clip": lambda x: x.at_least(0).at_most(6 if x.element == FLOAT else 6 * ONE),
    "HardSigmoid": lambda x: x.multiply_add(1 / 6, 0.5).at_least(0).at_most(1),
    "Sigmoid": lambda x: x.constant(1) / ((x * -1).exp() + 1),
    "Exp": Value.exp,
}
_ELEMENTS = {"float32": FLOAT, "int32": INT32, "int16": WORD}
# The lanes of each vector in a group of output channels that are computed together.
Panel = tuple[int, ...]
# A run of equal panels: its first channel, the count, and the panel.
Run = tuple[int, int, Panel]
Channel = Value | int


def offsets(panel: Panel) -> list[tuple[int, int]]:
    """Each vector's first channel within the panel, and its lanes."""
    return list(zip(accumulate(panel, initial=0), panel, strict=False))


def element_of(x: Map) -> Any:
    return WORD if x.root.one else FLOAT


def _as_floats(vector: Value, one: int | None) -> Value:
    return vector.to(FLOAT) * (1 / one) if one else vector


class StepContext:
    """The function takes the table of `abi`, a share's number, and the number of shares."""

    def __init__(
        self,
        code: Emitter,
        step: Step,
        places: dict[Map, int],
        constants: bytearray,
        target: Target,
    ) -> None:
        self.code, self.step, self.target = code, step, target
        self._table, self._share, self._shares = code.arguments
        self._constants = constants
        self._constants_start = self.address(CONSTANTS, BYTE)
        self._starts = {
            x: self._start(x.root, places[x.root]) + x.start
            for x in (*step.reads, step.out)
            if x.root in places
        }
        self._tail = [(name, self._operand(name, x)) for name, x in step.tail]
        self.rider = step.rider and StepContext(code, step.rider, places, constants, target)

    def _operand(self, name: str, x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return x
        return self.constant(self.padded(fractions(x) if name == "Shrink" else x.ravel()))

    def _start(self, root: Map, place: int) -> Value:
        """Maps are centred in their buffer, so each half of it stays in one thread's cache."""
        start, line = self.address(place, element_of(root)), LINE // root.number_bytes
        return (
            start if root.exposed else start + self.cells(root) * root.pitch // (2 * line) * -line
        )

    def _entry(self, index: int) -> Value:
        return Value(self.code, self.code.ir.load((self._table + index).raw))

    def address(self, index: int, element: Any) -> Value:
        pointer = self.code.ir.inttoptr(self._entry(index).raw, element.as_pointer())
        return Value(self.code, pointer)

    def lanes(self, x: Map) -> int:
        """How many of a map's numbers fill a register."""
        return self.target.bits // 8 // x.number_bytes

    def padded(self, values: Any) -> Any:
        """With zeros for the output's padding channels, along the first axis."""
        missing = self.step.out.padded - len(values)
        return np.pad(values, [(0, missing)] + [(0, 0)] * (values.ndim - 1))

    def constant(self, values: Any) -> Value:
        """Zeros follow it up to the next cache line, so a last vector may be wider than it."""
        start = len(self._constants)
        self._constants += values.tobytes()
        self._constants += bytes(-len(self._constants) % LINE)
        return (self._constants_start + start).viewed(_ELEMENTS[values.dtype.name])

    def packed(self, matrix: Any, runs: list[Run]) -> Value:
        """A row for each output, laid panel by panel in the order in which it is read."""
        ends = np.cumsum([sum(panel) for _, count, panel in runs for _ in range(count)])
        panels = np.split(np.pad(matrix, [(0, ends[-1] - len(matrix)), (0, 0)]), ends[:-1])
        return self.constant(np.concatenate([rows.T.ravel() for rows in panels]))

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

    def if_wanted(self, cell: Value) -> AbstractContextManager[Any]:
        """Skips a cell that cannot hold a detection."""
        if not (objectness := self.step.objectness):
            return nullcontext()
        builder, lanes = self.code.ir, objectness.channels
        conf = (self._table + CONF).viewed(FLOAT).broadcast(lanes)
        passes = builder.fcmp_ordered(">=", self.at(objectness, cell).load(lanes).raw, conf.raw)
        return builder.if_then(Value(self.code, passes).largest())

    def panels(self, most_vectors: int, lanes: int) -> list[Run]:
        """The output's channels. A last vector that is only partly stored gets its own run."""
        whole, rest = divmod(self.step.out.padded, lanes)
        widths = [lanes] * whole + ([2 ** (rest - 1).bit_length()] if rest else [])
        count = -(-len(widths) // most_vectors)
        panels = [tuple(panel.tolist()) for panel in np.array_split(widths, count)]
        ragged = self._stored_channels < sum(widths)
        runs, first = [], 0
        keys = [(panel, ragged and index == count - 1) for index, panel in enumerate(panels)]
        for (panel, _), alike in groupby(keys):
            runs.append((first, len(list(alike)), panel))
            first += runs[-1][1] * sum(panel)
        return runs

    @property
    def _stored_channels(self) -> int:
        out = self.step.out
        return out.channels if out.exposed else out.padded

    def vectors(self, lanes: int) -> Iterator[tuple[Channel, int]]:
        """Loops over the output's channels, a vector at a time: the channel, and the lanes."""
        for first, count, (width,) in self.panels(1, lanes):
            with self.repeat(first, count, width) as channel:
                yield channel, width

    def repeat(self, first: int, count: int, width: int) -> AbstractContextManager[Any]:
        """A loop over channels. With one round, the channel stays a Python number."""
        if count == 1:
            return nullcontext(first)
        return self.code.loop(first, first + count * width, width)

    def finish(
        self, result: Value, cell: Value | int, channel: Channel, one: int | None = ONE
    ) -> None:
        """Run the step's tail on one vector of results, and store it.

        The results are floats, or words in which `one` stands for 1.
        """
        one = None if result.element == FLOAT else one
        for name, operand in self._tail:
            adds_words = name == "Add" and isinstance(operand, Map) and operand.root.one == ONE
            if not (one == ONE and (adds_words or name in ("Relu", "Clip", "Shrink"))):
                result, one = _as_floats(result, one), None
            if name in _FUNCTIONS:
                result = _FUNCTIONS[name](result)
            elif name == "Shrink":
                result = times_fraction(self.target, result, (operand + channel).load(result.lanes))
            elif one:
                result = result.add_saturated((self.at(operand, cell) + channel).load(result.lanes))
            else:
                other = self._floats_of(operand, cell, channel, result.lanes) if operand else result
                result = result + other if name == "Add" else result * other
        self.store(result, cell, channel, one)

    def _floats_of(self, x: Map | Value, cell: Value | int, channel: Channel, lanes: int) -> Value:
        if isinstance(x, Value):
            return (x + channel).load(lanes)
        return _as_floats((self.at(x, cell) + channel).load(lanes), x.root.one)

    def store(
        self, result: Value, cell: Value | int, channel: Channel, one: int | None = None
    ) -> None:
        out, lanes = self.step.out, None
        if one != out.root.one:
            result = _as_floats(result, one)
            result = (result * out.root.one).rounded().saturated(WORD) if out.root.one else result
        if isinstance(channel, int):
            lanes = min(result.lanes, self._stored_channels - channel)
        (self.at(out, cell) + channel).store(result, lanes)
