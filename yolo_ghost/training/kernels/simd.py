"""Explicit vectors for Numba, whose own vectoriser does not keep a tile in registers.

A strip is three of the machine's vector registers. Four strips of sums, one of inputs and one
broadcast weight fill the sixteen registers of AVX2.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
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
# A helper cannot allocate, and so does not count references, which threads would contend for.
helper: Callable[..., Any] = numba.njit(_nrt=False, forceinline=True, **_OPTIONS)
worker: Callable[..., Any] = numba.njit(_nrt=True, **_OPTIONS)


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
    compiled: Any = numba.njit(parallel=True, **_OPTIONS)(function)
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


def _addresses(builder: Any, pointer: Any, step: Any) -> list[Any]:
    offsets = (builder.mul(step, step.type(index)) for index in range(REGISTERS))
    return [
        builder.bitcast(builder.gep(pointer, [offset]), _VECTOR.as_pointer()) for offset in offsets
    ]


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
def load(_: Any, pointer: Any, step: Any) -> Any:
    """Three registers that start `step` values apart: LANES reads a run, 0 repeats one."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _strip(builder, [builder.load(at, align=4) for at in _addresses(builder, *values)])

    return _STRIP_TYPE(_POINTER, types.intp), generate


@intrinsic
def store(_: Any, pointer: Any, strip: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        addresses = _addresses(builder, values[0], ir.IntType(64)(LANES))
        for vector, at in zip(_registers(builder, values[1]), addresses, strict=True):
            builder.store(vector, at, align=4)

    return types.void(_POINTER, _STRIP_TYPE), generate


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(_FLOAT, lanes)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))


@intrinsic
def clamp_run(_: Any, source: Any, target: Any, scale: Any, shift: Any, low: Any, high: Any) -> Any:
    """Scale, shift and clamp RUN values."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = ir.VectorType(_FLOAT, RUN).as_pointer()
        source, target = (builder.bitcast(value, pointer) for value in values[:2])
        scale, shift, low, high = (_broadcast(builder, value, RUN) for value in values[2:])
        scaled = builder.fmul(builder.load(source, align=4), scale, flags=("contract",))
        run = builder.fadd(scaled, shift, flags=("contract",))
        run = builder.select(builder.fcmp_ordered("<", run, low), low, run)
        run = builder.select(builder.fcmp_ordered(">", run, high), high, run)
        builder.store(run, target, align=4)

    return types.void(_POINTER, _POINTER, *[types.float32] * 4), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _strip(builder, [_broadcast(builder, values[0], LANES)] * REGISTERS)

    return _STRIP_TYPE(types.float32), generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        triples = zip(*(_registers(builder, value) for value in values), strict=True)
        return _strip(builder, [builder.call(fused, triple) for triple in triples])

    return _STRIP_TYPE(_STRIP_TYPE, _STRIP_TYPE, _STRIP_TYPE), generate


@intrinsic
def totals(_: Any, strip: Any) -> Any:
    """The sum of each of the three registers."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [_FLOAT, _VECTOR])
        reduce = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32"
        )
        vectors = _registers(builder, values[0])
        sums = [builder.call(reduce, [_FLOAT(-0.0), v], fastmath=("reassoc",)) for v in vectors]
        return cgutils.pack_array(builder, sums)

    return types.UniTuple(types.float32, REGISTERS)(_STRIP_TYPE), generate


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
