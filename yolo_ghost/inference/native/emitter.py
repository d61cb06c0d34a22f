"""LLVM instructions, written with Python's operators."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

INT = ir.IntType(64)
INT32 = ir.IntType(32)
FLOAT = ir.FloatType()


class Value:
    """An integer, a pointer or a vector. Adding to a pointer counts in its elements."""

    def __init__(self, code: "Emitter", raw: Any) -> None:
        self.code, self.raw = code, raw

    @property
    def lanes(self) -> int:
        return self.raw.type.count

    @property
    def _floating(self) -> bool:
        return getattr(self.raw.type, "element", None) == FLOAT

    def _like(self, other: "Value | float") -> Any:
        if isinstance(other, Value):
            return other.raw
        if isinstance(self.raw.type, ir.VectorType):
            return self.raw.type([float(other)] * self.lanes)
        return INT(other)

    def _arithmetic(self, name: str, other: "Value | float") -> "Value":
        operation = getattr(self.code.ir, f"f{name}" if self._floating else name)
        return Value(self.code, operation(self.raw, self._like(other)))

    def __add__(self, other: "Value | float") -> "Value":
        if isinstance(self.raw.type, ir.PointerType):
            return Value(self.code, self.code.ir.gep(self.raw, [self._like(other)], inbounds=True))
        return self._arithmetic("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._arithmetic("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._arithmetic("div", other)

    def __floordiv__(self, other: "Value | int") -> "Value":
        return self._arithmetic("udiv", other)

    def __mod__(self, other: "Value | int") -> "Value":
        return self._arithmetic("urem", other)

    def below(self, other: "Value | int") -> Any:
        """As unsigned numbers, so a negative one is not below."""
        return self.code.ir.icmp_unsigned("<", self.raw, self._like(other))

    def _pick(self, comparison: str, other: "Value | float") -> "Value":
        builder, raw = self.code.ir, self._like(other)
        compare = builder.fcmp_ordered if self._floating else builder.icmp_signed
        return Value(self.code, builder.select(compare(comparison, self.raw, raw), self.raw, raw))

    def at_most(self, other: "Value | float") -> "Value":
        return self._pick("<", other)

    def at_least(self, other: "Value | float") -> "Value":
        return self._pick(">", other)

    def multiply_add(self, factor: "Value | float", term: "Value | float") -> "Value":
        operands = self.raw, self._like(factor), self._like(term)
        result = self.code.call(f"llvm.fmuladd.v{self.lanes}f32", self.raw.type, *operands)
        return Value(self.code, result)

    def zero_unless(self, condition: Any) -> "Value":
        """Without a branch, and also where the value is not a number."""
        builder = self.code.ir
        mask = self.code.splat(builder.sext(condition, INT32), self.lanes).raw
        bits = builder.and_(builder.bitcast(self.raw, mask.type), mask)
        return Value(self.code, builder.bitcast(bits, self.raw.type))

    def exp(self) -> "Value":
        """A power of 2, by its bits, times a series for the rest: right to 3 parts in 10^6."""
        builder, whole_numbers = self.code.ir, ir.VectorType(INT32, self.lanes)
        power = self.at_least(-60).at_most(60) * math.log2(math.e)
        biased = builder.fptosi((power + 127.5).raw, whole_numbers)
        rest = (power + 127 - Value(self.code, builder.sitofp(biased, self.raw.type))) * math.log(2)
        series = rest * (1 / 120) + 1 / 24
        for coefficient in (1 / 6, 1 / 2, 1, 1):
            series = series.multiply_add(rest, coefficient)
        exponent_bits = builder.shl(biased, whole_numbers([23] * self.lanes))
        return series * Value(self.code, builder.bitcast(exponent_bits, self.raw.type))

    def load(self, lanes: int) -> "Value":
        """A vector from this pointer, as floats."""
        builder, element = self.code.ir, self.raw.type.pointee
        pointer = builder.bitcast(self.raw, ir.VectorType(element, lanes).as_pointer())
        vector = builder.load(pointer, align=1)
        if element != FLOAT:
            vector = builder.uitofp(vector, ir.VectorType(FLOAT, lanes))
        return Value(self.code, vector)

    def broadcast(self, lanes: int) -> "Value":
        return self.code.splat(self.code.ir.load(self.raw), lanes)

    def store(self, vector: "Value", lanes: int) -> None:
        """The first `lanes` of a vector, to this pointer."""
        builder, raw = self.code.ir, vector.raw
        if lanes < vector.lanes:
            raw = builder.shuffle_vector(raw, raw, ir.VectorType(INT32, lanes)(list(range(lanes))))
        builder.store(raw, builder.bitcast(self.raw, raw.type.as_pointer()), align=4)


class Emitter:
    """Writes the body of one function."""

    def __init__(self, function: Any) -> None:
        self.ir = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Value(self, argument) for argument in function.args]

    def number(self, value: "Value | int") -> Value:
        return value if isinstance(value, Value) else Value(self, INT(value))

    def call(self, intrinsic: str, result: Any, *operands: Any) -> Any:
        module = self.ir.module
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = module.globals.get(intrinsic) or ir.Function(module, signature, intrinsic)
        return self.ir.call(function, operands)

    def splat(self, scalar: Any, lanes: int) -> Value:
        first = self.ir.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT32(0))
        return Value(self, self.ir.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None)))

    def filled(self, value: "Value | float", lanes: int) -> Value:
        """A vector of one number."""
        if isinstance(value, Value):
            return self.splat(self.ir.sitofp(value.raw, FLOAT), lanes)
        return self.splat(FLOAT(float(value)), lanes)

    def select(self, condition: Any, chosen: Value, other: Value) -> Value:
        return Value(self, self.ir.select(condition, chosen.raw, other.raw))

    @contextmanager
    def loop(
        self,
        begin: "Value | int",
        end: "Value | int",
        step: "Value | int" = 1,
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
