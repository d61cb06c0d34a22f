"""LLVM instructions, written with Python's operators."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from yolo_ghost.inference.native.abi import LINE

INT = ir.IntType(64)
INT32 = ir.IntType(32)
WORD = ir.IntType(16)
BYTE = ir.IntType(8)
FLOAT = ir.FloatType()


def bits_of(element: Any) -> int:
    return 32 if element == FLOAT else element.width


def _suffix(vector: Any) -> str:
    """A type, as the names of intrinsics spell it."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


class Value:
    """An integer, a pointer or a vector. Adding to a pointer counts in its elements."""

    def __init__(self, code: Emitter, raw: Any) -> None:
        self.code, self.raw = code, raw

    @property
    def lanes(self) -> int:
        return self.raw.type.count

    @property
    def element(self) -> Any:
        return getattr(self.raw.type, "element", None)

    @property
    def bits(self) -> int:
        return self.lanes * bits_of(self.element)

    @property
    def _floating(self) -> bool:
        return self.element == FLOAT

    def constant(self, number: float) -> Value:
        """Of this value's type."""
        if self.element is None:
            return Value(self.code, INT(number))
        lane = self.element(float(number) if self._floating else number)
        return Value(self.code, self.raw.type([lane] * self.lanes))

    def _like(self, other: Value | float) -> Any:
        return (other if isinstance(other, Value) else self.constant(other)).raw

    def _arithmetic(self, name: str, other: Value | float) -> Value:
        operation = getattr(self.code.ir, f"f{name}" if self._floating else name)
        return Value(self.code, operation(self.raw, self._like(other)))

    def __add__(self, other: Value | float) -> Value:
        if isinstance(self.raw.type, ir.PointerType):
            return Value(self.code, self.code.ir.gep(self.raw, [self._like(other)], inbounds=True))
        return self._arithmetic("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._arithmetic("div", other)

    def __floordiv__(self, other: Value | int) -> Value:
        return self._arithmetic("udiv", other)

    def __mod__(self, other: Value | int) -> Value:
        return self._arithmetic("urem", other)

    def __rshift__(self, other: Value | int) -> Value:
        return self._arithmetic("ashr", other)

    def below(self, other: Value | int) -> Any:
        """As unsigned numbers, so a negative one is not below."""
        return self.code.ir.icmp_unsigned("<", self.raw, self._like(other))

    def _pick(self, comparison: str, other: Value | float) -> Value:
        builder, raw = self.code.ir, self._like(other)
        compare = builder.fcmp_ordered if self._floating else builder.icmp_signed
        return Value(self.code, builder.select(compare(comparison, self.raw, raw), self.raw, raw))

    def at_most(self, other: Value | float) -> Value:
        return self._pick("<", other)

    def at_least(self, other: Value | float) -> Value:
        return self._pick(">", other)

    def _intrinsic(self, name: str, *others: Value | float) -> Value:
        operands = (Value(self.code, self._like(other)) for other in others)
        return self.code.call(
            f"llvm.{name}.{_suffix(self.raw.type)}", self.raw.type, self, *operands
        )

    def multiply_add(self, factor: Value | float, term: Value | float) -> Value:
        return self._intrinsic("fmuladd", factor, term)

    def add_saturated(self, other: Value) -> Value:
        return self._intrinsic("sadd.sat", other)

    def unsigned_max(self, other: Value) -> Value:
        return self._intrinsic("umax", other)

    def magnitude(self) -> Value:
        """Of integers, as unsigned ones."""
        return self.at_least(self.constant(0) - self)

    def largest(self) -> Any:
        """The largest lane, as an unsigned scalar."""
        name = f"llvm.vector.reduce.umax.{_suffix(self.raw.type)}"
        return self.code.call(name, self.element, self).raw

    def viewed(self, element: Any) -> Value:
        """The same bits, as a vector of or a pointer to other elements."""
        is_vector = self.element is not None
        kind = ir.VectorType(element, self.bits // bits_of(element)) if is_vector else None
        return Value(self.code, self.code.ir.bitcast(self.raw, kind or element.as_pointer()))

    def to(self, element: Any, signed: bool = True) -> Value:
        """The same numbers as other elements. Floats are cut towards zero, and integers wrap."""
        builder = self.code.ir
        if element == self.element:
            return self
        if element == FLOAT:
            convert = builder.sitofp if signed else builder.uitofp
        elif self._floating:
            convert = builder.fptosi
        elif element.width < self.element.width:
            convert = builder.trunc
        else:
            convert = builder.sext if signed else builder.zext
        return Value(self.code, convert(self.raw, ir.VectorType(element, self.lanes)))

    def rounded(self) -> Value:
        kind = ir.VectorType(INT32, self.lanes)
        return self.code.call(f"llvm.lrint.{_suffix(kind)}.{_suffix(self.raw.type)}", kind, self)

    def saturated(self, element: Any, signed: bool = True) -> Value:
        """As narrower integers: the nearest ones that there are."""
        lowest = -(2 ** (element.width - 1)) if signed else 0
        return self.at_least(lowest).at_most(lowest + 2**element.width - 1).to(element)

    def lanes_at(self, places: Iterable[int], then: Value | None = None) -> Value:
        """Places past the end are those of `then`."""
        order = list(places)
        mask = ir.VectorType(INT32, len(order))(order)
        return Value(self.code, self.code.ir.shuffle_vector(self.raw, (then or self).raw, mask))

    def zero_unless(self, condition: Any) -> Value:
        """Without a branch, and also where the value is not a number."""
        builder, bits = self.code.ir, self.viewed(INT32)
        mask = self.code.splat(builder.sext(condition, INT32), bits.lanes)
        return Value(self.code, builder.and_(bits.raw, mask.raw)).viewed(self.element)

    def exp(self) -> Value:
        """A power of 2, by its bits, times a series for the rest: right to 3 parts in 10^6."""
        power = self.at_least(-60).at_most(60) * math.log2(math.e)
        biased = (power + 127.5).to(INT32)
        rest = (power + 127 - biased.to(FLOAT)) * math.log(2)
        series = rest * (1 / 120) + 1 / 24
        for coefficient in (1 / 6, 1 / 2, 1, 1):
            series = series.multiply_add(rest, coefficient)
        return series * (biased * 2**23).viewed(FLOAT)

    def load(self, lanes: int) -> Value:
        """A vector from this pointer."""
        pointer = self.viewed(ir.VectorType(self.raw.type.pointee, lanes))
        return Value(self.code, self.code.ir.load(pointer.raw, align=1))

    def broadcast(self, lanes: int) -> Value:
        return self.code.splat(self.code.ir.load(self.raw, align=1), lanes)

    def store(self, vector: Value, lanes: int | None = None) -> None:
        """A vector, or its first `lanes`, to this pointer."""
        raw = vector.lanes_at(range(lanes)).raw if lanes else vector.raw
        self.code.ir.store(raw, self.viewed(raw.type).raw, align=1)


class Emitter:
    """Writes the body of one function."""

    def __init__(self, function: Any) -> None:
        self.ir = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Value(self, argument) for argument in function.args]

    def number(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else Value(self, INT(value))

    def call(self, intrinsic: str, result: Any, *operands: Value) -> Value:
        module = self.ir.module
        signature = ir.FunctionType(result, [operand.raw.type for operand in operands])
        function = module.globals.get(intrinsic) or ir.Function(module, signature, intrinsic)
        return Value(self, self.ir.call(function, [operand.raw for operand in operands]))

    def splat(self, scalar: Any, lanes: int) -> Value:
        first = self.ir.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT32(0))
        return Value(self, self.ir.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None)))

    def filled(self, value: Value | float, lanes: int) -> Value:
        """A vector of one number."""
        if isinstance(value, Value):
            return self.splat(self.ir.sitofp(value.raw, FLOAT), lanes)
        return self.splat(FLOAT(float(value)), lanes)

    def scratch(self, element: Any, count: int) -> Value:
        """Memory on the stack, for as long as the function runs."""
        with self.ir.goto_entry_block():
            pointer = self.ir.alloca(element, count)
        pointer.align = LINE
        return Value(self, pointer)

    def select(self, condition: Any, chosen: Value, other: Value) -> Value:
        return Value(self, self.ir.select(condition, chosen.raw, other.raw))

    @contextmanager
    def loop(
        self,
        begin: Value | int,
        end: Value | int,
        step: Value | int = 1,
        carried: list[Value] | None = None,
    ) -> Iterator[Value]:
        """The body may replace the items of `carried`, which then pass from round to round."""
        builder, before = self.ir, self.ir.block
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        starts: Sequence[Value] = [self.number(begin), *(carried or ())]
        index, *inside = nodes = [Value(self, builder.phi(start.raw.type)) for start in starts]
        builder.cbranch(builder.icmp_signed("<", index.raw, self.number(end).raw), body, after)
        builder.position_at_end(body)
        carried = [] if carried is None else carried
        carried[:] = inside
        yield index
        for node, start, following in zip(nodes, starts, [index + step, *carried], strict=True):
            node.raw.add_incoming(start.raw, before)
            node.raw.add_incoming(following.raw, builder.block)
        builder.branch(test)
        builder.position_at_end(after)
        carried[:] = inside
