"""Explicit vectors for Numba, whose own vectoriser does not keep a tile in registers.

A strip is three of the machine's vector registers. Four strips of sums, one of inputs and one
broadcast weight fill the sixteen registers of AVX2.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, models, overload, register_model

from yolo_ghost.core.cache import source_digest

_FEATURES = binding.get_host_cpu_features()
LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
REGISTERS = 3
STRIP = LANES * REGISTERS
# The usual batch sizes are multiples of this.
RUN = 8
# Values in a cache line.
LINE = 16

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)
_STRIP = ir.ArrayType(_VECTOR, REGISTERS)
_INT32 = ir.IntType(32)
_POINTER = types.CPointer(types.float32)

# NaN and infinity keep their meaning, so a diverged step can still be noticed.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "nogil": True}
# Only kernels are called from Python, and wrappers take long to compile.
_INNER = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# A helper cannot allocate, and so does not count references, which threads would contend for.
helper: Callable[..., Any] = numba.njit(_nrt=False, forceinline=True, **_INNER)
worker: Callable[..., Any] = numba.njit(_nrt=True, **_INNER)


class _Cache(FunctionCache):
    """Numba's own looks only at the kernel's file, and fails on a broken entry or a full disk."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return *super()._index_key(signature, codegen), source_digest("training/kernels")

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged pickle can raise nearly anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any]) -> Any:
    compiled: Any = numba.njit(parallel=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    # With no folder that can be written, it is compiled in each run.
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


class StripType(types.Type):
    def __init__(self) -> None:
        super().__init__("Strip")


_STRIP_TYPE = StripType()


@register_model(StripType)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _STRIP)


def _strip(builder: Any, vectors: list[Any]) -> Any:
    return cgutils.pack_array(builder, vectors, _VECTOR)


def _registers(builder: Any, strip: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, strip, REGISTERS)


def _vector_at(builder: Any, pointer: Any, lanes: int = LANES) -> Any:
    return builder.bitcast(pointer, ir.VectorType(_FLOAT, lanes).as_pointer())


@intrinsic
def start(_: Any, array: Any) -> Any:
    """A pointer to an array's first value. Unlike a slice it needs no reference counting."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return _POINTER(array), generate


@intrinsic
def _advance(_: Any, pointer: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return _POINTER(_POINTER, types.intp), generate


@overload(operator.add)
def _pointer_plus_count(pointer: Any, count: Any) -> Any:
    def advance(pointer: Any, count: Any) -> Any:
        return _advance(pointer, count)

    return advance if pointer == _POINTER and isinstance(count, types.Integer) else None


@intrinsic
def gather(_: Any, first: Any, second: Any, third: Any) -> Any:
    """A strip with a register from each of three places."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _strip(builder, [builder.load(_vector_at(builder, at), align=4) for at in values])

    return _STRIP_TYPE(_POINTER, _POINTER, _POINTER), generate


@helper
def load(pointer: Any) -> Any:
    return gather(pointer, pointer + LANES, pointer + 2 * LANES)


@helper
def thrice(pointer: Any) -> Any:
    return gather(pointer, pointer, pointer)


@intrinsic
def store_first(_: Any, pointer: Any, strip: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(_registers(builder, values[1])[0], _vector_at(builder, values[0]), align=4)

    return types.void(_POINTER, _STRIP_TYPE), generate


@intrinsic
def store(_: Any, pointer: Any, strip: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = _vector_at(builder, values[0])
        for index, vector in enumerate(_registers(builder, values[1])):
            builder.store(vector, builder.gep(first, [_INT32(index)]), align=4)

    return types.void(_POINTER, _STRIP_TYPE), generate


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


@intrinsic
def splats(_: Any, first: Any, second: Any, third: Any) -> Any:
    """A strip with each register full of one value."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _strip(builder, [_broadcast(builder, value) for value in values])

    return _STRIP_TYPE(*[types.float32] * REGISTERS), generate


@helper
def splat(value: Any) -> Any:
    return splats(value, value, value)


def _multiply_add(builder: Any, *vectors: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(fused, vectors)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        triples = zip(*(_registers(builder, value) for value in values), strict=True)
        return _strip(builder, [_multiply_add(builder, *triple) for triple in triples])

    return _STRIP_TYPE(_STRIP_TYPE, _STRIP_TYPE, _STRIP_TYPE), generate


@intrinsic
def add_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Add the products of two strips to LANES sums, lane by lane."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _vector_at(builder, values[0])
        total = builder.load(address, align=4)
        for pair in zip(*(_registers(builder, strip) for strip in values[1:]), strict=True):
            total = _multiply_add(builder, *pair, total)
        builder.store(total, address, align=4)

    return types.void(_POINTER, _STRIP_TYPE, _STRIP_TYPE), generate


@intrinsic
def clamped(_: Any, strip: Any, numbers: Any) -> Any:
    """`numbers` are a scale, a shift and two bounds."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        scale, shift, low, high = (
            _broadcast(builder, value) for value in cgutils.unpack_tuple(builder, values[1])
        )
        results = []
        for vector in _registers(builder, values[0]):
            vector = _multiply_add(builder, vector, scale, shift)
            vector = builder.select(builder.fcmp_ordered("<", vector, low), low, vector)
            results.append(builder.select(builder.fcmp_ordered(">", vector, high), high, vector))
        return _strip(builder, results)

    return _STRIP_TYPE(_STRIP_TYPE, types.UniTuple(types.float32, 4)), generate


@intrinsic
def summed(_: Any, strip: Any) -> Any:
    """The sum of the three registers, in each of them."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        # Without flags of its own it would get Numba's, and be reordered into one slow chain.
        add = partial(builder.fadd, flags=("nsz",))
        return _strip(builder, [reduce(add, _registers(builder, values[0]))] * REGISTERS)

    return _STRIP_TYPE(_STRIP_TYPE), generate


@intrinsic
def totals(_: Any, strip: Any) -> Any:
    """The sum of each of the three registers."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [_FLOAT, _VECTOR])
        total = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32"
        )
        vectors = _registers(builder, values[0])
        sums = [builder.call(total, [_FLOAT(-0.0), v], fastmath=("reassoc",)) for v in vectors]
        return cgutils.pack_array(builder, sums)

    return types.UniTuple(types.float32, REGISTERS)(_STRIP_TYPE), generate


def _fold(builder: Any, left: Any, right: Any, first: list[int], distance: int) -> Any:
    """Of two vectors end to end, the lanes `first` plus those that are `distance` further."""
    kind = ir.VectorType(_INT32, len(first))
    masks = (kind([lane + shift for lane in first]) for shift in (0, distance))
    return builder.fadd(*(builder.shuffle_vector(left, right, mask) for mask in masks))


@intrinsic
def add_totals(_: Any, out: Any, pitch: Any, strips: Any) -> Any:
    """Add the total of register i of strip j to out[i * pitch + j], for four strips."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        registers = [
            _registers(builder, strip) for strip in cgutils.unpack_tuple(builder, values[2])
        ]
        # Shuffles are cheapest within groups of four lanes.
        pairs = [group + lane for group in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
        for index, (a, b, c, d) in enumerate(zip(*registers, strict=True)):
            halves = _fold(builder, a, b, pairs, 1), _fold(builder, c, d, pairs, 1)
            sums = _fold(builder, *halves, pairs, 1)
            while (half := sums.type.count // 2) >= 4:
                sums = _fold(builder, sums, sums, list(range(half)), half)
            row = builder.gep(values[0], [builder.mul(values[1], values[1].type(index))])
            address = _vector_at(builder, row, 4)
            builder.store(builder.fadd(builder.load(address, align=4), sums), address, align=4)

    return types.void(_POINTER, types.intp, types.UniTuple(_STRIP_TYPE, 4)), generate


@intrinsic
def _prefetch_line(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = builder.bitcast(values[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into the second-level cache, as data.
        builder.call(hint, [address, _INT32(0), _INT32(2), _INT32(1)])

    return types.void(_POINTER), generate


@helper
def prefetch(values: Any, count: int) -> None:
    """Have values fetched from memory while the multipliers are busy. Any address is safe."""
    for index in range(0, count, LINE):
        _prefetch_line(values + index)


@helper
def aligned(array: Any) -> Any:
    """A pointer to the first whole vector of an array that has LANES values to spare."""
    return start(array) + (-(array.ctypes.data // 4)) % LANES


@helper
def copy(source: Any, target: Any, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@intrinsic
def _copy_run(_: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source, target = (_vector_at(builder, value, RUN) for value in values)
        builder.store(builder.load(source, align=4), target, align=4)

    return types.void(_POINTER, _POINTER), generate


@helper
def copy_short(source: Any, target: Any, count: int) -> None:
    """For a few vectors, where the compiler's own loop would spend its time on setting up."""
    index = 0
    while index + RUN <= count:
        _copy_run(source + index, target + index)
        index += RUN
    while index < count:
        target[index] = source[index]
        index += 1


@helper
def clear(values: Any, count: int) -> None:
    for index in range(count):
        values[index] = 0
