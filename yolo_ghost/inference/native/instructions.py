"""The integer instructions that differ between targets. Every form gives the same numbers."""

from collections.abc import Sequence

from llvmlite import ir

from yolo_ghost.inference.native.emitter import BYTE, FLOAT, INT32, WORD, Value
from yolo_ghost.inference.native.target import Target

_NAMES = {128: "llvm.x86.ssse3.{}.128", 256: "llvm.x86.avx2.{}", 512: "llvm.x86.avx512.{}.512"}


def _add_neighbours(x: Value) -> Value:
    return x.lanes_at(range(0, x.lanes, 2)) + x.lanes_at(range(1, x.lanes, 2))


def _word_pairs(target: Target, x: Value, weights: Value) -> Value:
    if target.portable:
        return _add_neighbours(x.to(INT32) * weights.to(INT32))
    name = _NAMES[x.bits].format("pmadd.wd" if x.bits == 256 else "pmaddw.d")
    return x.code.call(name, x.viewed(INT32).raw.type, x, weights)


def _byte_pairs(target: Target, x: Value, weights: Value) -> Value:
    if target.portable:
        return _add_neighbours(x.to(WORD, signed=False) * weights.to(WORD))
    name = _NAMES[x.bits].format("pmadd.ub.sw" if x.bits == 256 else "pmaddubs.w")
    return x.code.call(name, x.viewed(WORD).raw.type, x, weights)


def dot(
    target: Target, element: ir.Type, total: Value, terms: Sequence[tuple[Value, Value]]
) -> Value:
    """Add, to each 32-bit lane, the products of the inputs and weights that it holds in each term.

    A lane holds two words, or four bytes with the inputs unsigned. Without VNNI, products of
    bytes are summed in 16 bits over all the terms, which `quantise.byte_weights` leaves room for.
    """
    if target.vnni and not target.portable:
        # No sum saturates, but LLVM would split the plain vpdpwssd into two slower instructions.
        name = f"llvm.x86.avx512.{'vpdpbusd' if element == BYTE else 'vpdpwssds'}.{total.bits}"
        for x, weights in terms:
            operands = total, x.viewed(INT32), weights.viewed(INT32)
            total = total.code.call(name, total.raw.type, *operands)
        return total
    pairs = [(x.viewed(element), weights.viewed(element)) for x, weights in terms]
    if element == BYTE:
        first, *others = (_byte_pairs(target, *pair) for pair in pairs)
        pairs = [(sum(others, first), first.constant(1))]
    return sum((_word_pairs(target, *pair) for pair in pairs), total)


def times_fraction(target: Target, x: Value, fraction: Value) -> Value:
    """Floats times floats, or words times words that count in 32768ths, rounded."""
    if x.element == FLOAT:
        return x * fraction
    if target.portable:
        return ((x.to(INT32) * fraction.to(INT32) + 2**14) >> 15).to(WORD)
    if x.bits > target.bits:
        halves = range(x.lanes // 2), range(x.lanes // 2, x.lanes)
        low, high = (times_fraction(target, x.lanes_at(at), fraction.lanes_at(at)) for at in halves)
        return low.lanes_at(range(x.lanes), high)
    return x.code.call(_NAMES[x.bits].format("pmul.hr.sw"), x.raw.type, x, fraction)
