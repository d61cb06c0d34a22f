"""A 1x1 convolution in 16-bit integers, which AVX2 multiplies twice as fast as floats.

Maps stay float32. Each cell's inputs are scaled by their own largest value as they are read, so
nothing is calibrated and nothing is clipped, and the scales are chosen so that no sum overflows.
The error is about that of float16.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from yolo_ghost.core.boxes import Floats
from yolo_ghost.inference.native.emitter import FLOAT, INT32, Value
from yolo_ghost.inference.native.step_context import BLOCK_CELLS, StepContext

LANES = 8
CHUNK = 2 * LANES
# With fewer inputs or outputs, the conversions cost more than they save.
LEAST_CHANNELS = 24
SUMS = 12
LARGEST = 32767
# A cell's largest input is about this many times its typical one.
CREST = 30

_SHORTS = ir.VectorType(ir.IntType(16), CHUNK)
_INTEGERS = ir.VectorType(INT32, LANES)
_FLOATS = ir.VectorType(FLOAT, LANES)


def suits(context: StepContext) -> bool:
    channels = min(context.step.source.channels, context.step.out.channels)
    return context.integers and channels >= LEAST_CHANNELS


def quantise_weights(matrix: Floats) -> tuple[Any, Floats, int]:
    """Integer weights, the scale of each row of them, and the largest integer input."""
    depth = matrix.shape[1]
    largest_input = min(LARGEST - 1, math.isqrt(2**31 * CREST // depth))
    # Rounding may add a half to each weight.
    budget = (2**31 - 1) // (largest_input + 1) - depth
    magnitudes = np.abs(matrix.astype(np.float64))
    scales = np.maximum(np.maximum(magnitudes.max(1) / LARGEST, magnitudes.sum(1) / budget), 1e-30)
    return np.rint(matrix / scales[:, None]).astype(np.int16), scales, largest_input


def _quantise_cell(context: StepContext, source: Value, row: Value, largest_input: int) -> Value:
    """Write a cell's inputs to `row` as pairs of 16-bit integers. Returns their largest size."""
    code, depth = context.code, context.step.source.channels
    builder, wide = code.ir, ir.VectorType(INT32, CHUNK)
    # As bits, floats without their signs are in the order of integers.
    peaks = [Value(code, wide([np.float32(1e-20).view(np.int32).item()] * CHUNK))]
    with code.loop(0, depth, CHUNK, peaks) as position:
        bits = builder.bitcast((source + position.at_most(depth - CHUNK)).load(CHUNK).raw, wide)
        peaks[0] = peaks[0].at_least(Value(code, builder.and_(bits, wide([0x7FFFFFFF] * CHUNK))))
    peak_bits = code.call(f"llvm.vector.reduce.smax.v{CHUNK}i32", INT32, peaks[0].raw)
    peak = code.splat(builder.bitcast(peak_bits, FLOAT), LANES)
    factor = code.filled(largest_input, LANES) / peak
    with code.loop(0, depth, CHUNK) as position:
        first = position.at_most(depth - CHUNK)
        scaled = ((source + first + half).load(LANES) * factor for half in (0, LANES))
        halves = [code.call("llvm.x86.avx.cvt.ps2dq.256", _INTEGERS, half.raw) for half in scaled]
        # Packing interleaves the halves of its two registers.
        pairs = builder.bitcast(code.call("llvm.x86.avx2.packssdw", _SHORTS, *halves), _FLOATS)
        ordered = builder.shuffle_vector(pairs, pairs, _INTEGERS([0, 1, 4, 5, 2, 3, 6, 7]))
        (row + first // 2).store(Value(code, ordered), LANES)
    return peak


def pointwise(context: StepContext) -> None:
    """A pair of integers takes the place of one float, in the scratch rows and in the weights."""
    code, step = context.code, context.step
    assert step.weight is not None and step.bias is not None
    builder, pairs, runs = code.ir, step.source.channels // 2, context.panels(2)
    integers, scales, largest_input = quantise_weights(context.padded(step.weight[:, :, 0, 0]))
    weights = context.packed(np.ascontiguousarray(integers).view(np.float32), runs)
    scale = context.constant(scales / largest_input)
    bias = context.constant(context.padded(step.bias))
    rows, peaks = (Value(code, builder.alloca(FLOAT, BLOCK_CELLS * width)) for width in (pairs, 1))

    def tile(block: Value, cell: Value, cells: int, channel: Value | int, vectors: int) -> None:
        sums = [Value(code, _INTEGERS(None))] * (cells * vectors)
        inputs = rows + (cell - block) * pairs
        with code.loop(0, context.used_inputs // 2, 1, sums) as pair:
            start = weights + channel * pairs + pair * (vectors * LANES)
            factors = [
                builder.bitcast((start + vector * LANES).load(LANES).raw, _SHORTS)
                for vector in range(vectors)
            ]
            for row in range(cells):
                repeated = (inputs + pair + row * pairs).broadcast(LANES)
                shorts = builder.bitcast(repeated.raw, _SHORTS)
                for index, factor in enumerate(factors, row * vectors):
                    products = code.call("llvm.x86.avx2.pmadd.wd", _INTEGERS, shorts, factor)
                    sums[index] += Value(code, products)
        for index, total in enumerate(sums):
            row, at = index // vectors, channel + index % vectors * LANES
            result = Value(code, builder.sitofp(total.raw, _FLOATS))
            result *= (peaks + (cell - block) + row).broadcast(LANES)
            result = result.multiply_add((scale + at).load(LANES), (bias + at).load(LANES))
            context.finish(result, cell + row, at)

    begin, end = context.share(context.cells(step.out))
    with code.loop(begin, end, BLOCK_CELLS) as block:
        stop = (block + BLOCK_CELLS).at_most(end)
        longest = SUMS // min(len(panel) for _, _, panel in runs)
        with code.loop(0, (stop - block + (longest - 1)) // longest * longest) as index:
            source = context.at(step.source, block + index)
            peak = _quantise_cell(context, source, rows + index * pairs, largest_input)
            (peaks + index).store(peak, 1)
        for first, count, panel in runs:
            cells = SUMS // len(panel)
            with (
                context.repeat(first, count, sum(panel)) as channel,
                code.loop(block, stop, cells) as cell,
            ):
                tile(block, cell, cells, channel, len(panel))
