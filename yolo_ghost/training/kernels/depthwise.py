"""A depthwise convolution on one channel of a batch, as a sum of shifted copies of it.

The channel is first laid between rows and columns of zeros, so that each tap of the kernel is
one offset into that buffer. With stride 2 it is also split into its four even and odd phases.

The loops that multiply also prefetch `ahead`: what the caller needs next, of the output's length.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from yolo_ghost.training.kernels.norm import UNBOUNDED, activate, activate_short
from yolo_ghost.training.kernels.simd import (
    LANES,
    STRIP,
    helper,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    totals,
)

# Strips that are summed together: enough to keep both multipliers busy.
TILE = 4
# Values that stay in the first-level cache while every tap passes over them.
CHUNK = 64 * STRIP


class Geometry(NamedTuple):
    stride: int
    images: int
    height: int
    width: int
    out_height: int
    # Values in a row of the output, and in a padded row.
    out_row: int
    pitch: int
    # Where a padded phase has its first value, and how long it is.
    margin: int
    phase_size: int
    # For each tap, the phase that it reads and its shift in that phase.
    phases: Any
    shifts: Any
    # For each strip of the output, its place in a padded phase and in the output.
    strips: Any


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@lru_cache(maxsize=256)
def geometry(size: int, stride: int, images: int, height: int, width: int) -> Geometry:
    out_height, out_row = -(-height // stride), -(-width // stride) * images
    moves, parities = np.divmod(np.arange(size) - size // 2, stride)
    reach = int(-moves[0])
    pitch = _round_up(out_row + reach * images, LANES)
    margin = _round_up(reach * (pitch + images) + STRIP, LANES)
    row_starts = np.arange(out_height)[:, None, None] * (pitch, out_row)
    strips = (row_starts + np.arange(0, out_row, STRIP)[:, None]).reshape(-1, 2)
    return Geometry(
        stride,
        images,
        height,
        width,
        out_height,
        out_row,
        pitch,
        margin,
        phase_size=out_height * pitch + 2 * margin,
        phases=(parities[:, None] * stride + parities).ravel(),
        shifts=(moves[:, None] * pitch + moves * images).ravel(),
        strips=np.pad(strips, ((0, -len(strips) % TILE), (0, 0)), "edge").astype(np.uint32),
    )


@helper
def pad(
    channel: Any, padded: Any, shape: Geometry, scale: Any, shift: Any, low: Any, high: Any
) -> None:
    """Lay a channel in the padded buffer, activating it on the way."""
    images, first = shape.images, padded + shape.margin
    for row in range(shape.height):
        source = channel + row * shape.width * images
        if shape.stride == 1:
            activate(source, first + row * shape.pitch, shape.out_row, scale, shift, low, high)
            continue
        even = first + (row % 2 * 2 * shape.phase_size + row // 2 * shape.pitch)
        for column in range(shape.width):
            target = even + (column % 2 * shape.phase_size + column // 2 * images)
            activate_short(source + column * images, target, images, scale, shift, low, high)


@helper
def _sum_taps(
    padded: Any, offsets: Any, weights: Any, taps: int, out: Any, shape: Geometry, ahead: Any
) -> None:
    """Writes whole strips, in order: each row mends the overhang of the one before it."""
    strips = shape.strips
    for strip in range(0, len(strips), TILE):
        first, second = padded + strips[strip, 0], padded + strips[strip + 1, 0]
        third, fourth = padded + strips[strip + 2, 0], padded + strips[strip + 3, 0]
        for values in ahead:
            prefetch(values + strips[strip, 1], TILE * STRIP)
        a = b = c = d = splat(0)
        for tap in range(np.uintp(taps)):
            weight, offset = splat(weights[tap]), offsets[tap]
            a = multiply_add(weight, load(first + offset, LANES), a)
            b = multiply_add(weight, load(second + offset, LANES), b)
            c = multiply_add(weight, load(third + offset, LANES), c)
            d = multiply_add(weight, load(fourth + offset, LANES), d)
        store(out + strips[strip, 1], a)
        store(out + strips[strip + 1, 1], b)
        store(out + strips[strip + 2, 1], c)
        store(out + strips[strip + 3, 1], d)


@helper
def _read_offset(shape: Geometry, tap: int) -> int:
    return shape.margin + shape.phases[tap] * shape.phase_size + shape.shifts[tap]


@helper
def convolve(
    padded: Any, weights: Any, offsets: Any, out: Any, shape: Geometry, ahead: Any
) -> None:
    """`offsets` is scratch space, and `out` needs room for a strip after its end."""
    for tap in range(len(offsets)):
        offsets[tap] = _read_offset(shape, tap)
    _sum_taps(padded, offsets, weights, len(offsets), out, shape, ahead)


@helper
def _total(strip: Any) -> Any:
    first, second, third = totals(strip)
    return first + second + third


@helper
def weight_gradient(
    padded: Any, padded_gradient: Any, out: Any, shape: Geometry, ahead: Any
) -> None:
    """Three taps share each read of the gradient, whose padding adds nothing to the sums."""
    taps, length = len(shape.shifts), shape.out_height * shape.pitch
    gradients = padded_gradient + shape.margin
    for tap in range(taps):
        out[tap] = 0
    for begin in range(0, length, CHUNK):
        for tap in range(0, taps, 3):
            first = padded + _read_offset(shape, tap)
            second = padded + _read_offset(shape, min(tap + 1, taps - 1))
            third = padded + _read_offset(shape, min(tap + 2, taps - 1))
            a = b = c = splat(0)
            for place in range(begin, min(begin + CHUNK, length), STRIP):
                if tap < 3 * len(ahead):
                    prefetch(ahead[tap // 3] + place, STRIP)
                gradient = load(gradients + place, LANES)
                a = multiply_add(gradient, load(first + place, LANES), a)
                b = multiply_add(gradient, load(second + place, LANES), b)
                c = multiply_add(gradient, load(third + place, LANES), c)
            sums = _total(a), _total(b), _total(c)
            for index in range(min(3, taps - tap)):
                out[tap + index] += sums[index]


@helper
def phase_gradient(
    padded_gradient: Any,
    weights: Any,
    phase: int,
    offsets: Any,
    factors: Any,
    out: Any,
    shape: Geometry,
    ahead: Any,
) -> None:
    """The gradient of one phase of the input. `offsets` and `factors` are scratch space."""
    taps = 0
    for tap in range(len(offsets)):
        if shape.phases[tap] == phase:
            offsets[taps], factors[taps] = shape.margin - shape.shifts[tap], weights[tap]
            taps += 1
    _sum_taps(padded_gradient, offsets, factors, taps, out, shape, ahead)


@helper
def interleave(phases: Any, channel: Any, shape: Geometry) -> None:
    """Join four phases, each of the output's size, into the whole channel."""
    images, count = shape.images, shape.out_height * shape.out_row
    one, zero = np.float32(1), np.float32(0)
    for row in range(shape.height):
        even = phases + (row % 2 * 2 * count + row // 2 * shape.out_row)
        for column in range(shape.width):
            source = even + (column % 2 * count + column // 2 * images)
            target = channel + (row * shape.width + column) * images
            activate_short(source, target, images, one, zero, -UNBOUNDED, UNBOUNDED)
