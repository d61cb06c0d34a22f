"""The usual Ghost module after its 1x1 convolution: a norm, a 3x3 depthwise kernel, and a norm.

The output holds the `real` channels and then the `cheap` ones. A channel's rows, which have to be
whole vectors, pass through a ring of four padded rows, so that even the largest map is worked on
in the first-level cache. A strip holds one row of the kernel, or one vector thrice, which the
compiler keeps once.
"""

from typing import Any

import numpy as np
from numba import prange

from yolo_ghost.training.kernels import norm
from yolo_ghost.training.kernels.depthwise import Geometry
from yolo_ghost.training.kernels.norm import NormAct
from yolo_ghost.training.kernels.simd import (
    LANES,
    aligned,
    clamped,
    clear,
    gather,
    helper,
    kernel,
    multiply_add,
    prefetch,
    splat,
    splats,
    start,
    store_first,
    summed,
    thrice,
    totals,
    worker,
)

RING = 4
# How many values ahead of a write its place is prefetched.
AHEAD = 256
# The fewest values that are worth starting a sum for.
LEAST_SUMMED = 1024


@helper
def _ring_rows(ring: Any, row: int, shape: Geometry) -> Any:
    """The rows above, at and below `row`, and the next."""
    first, pitch = aligned(ring) + shape.images, shape.pitch
    above, middle = first + (row - 1) % RING * pitch, first + row % RING * pitch
    return above, middle, first + (row + 1) % RING * pitch, first + (row + 2) % RING * pitch


@helper
def _across(pointer: Any, step: int) -> Any:
    return gather(pointer + -step, pointer, pointer + step)


@helper
def _kernel_rows(w: Any) -> Any:
    return splats(w[0], w[1], w[2]), splats(w[3], w[4], w[5]), splats(w[6], w[7], w[8])


@helper
def _convolved(taps: Any, rows: Any, place: int, step: int) -> Any:
    sums = multiply_add(taps[0], _across(rows[0] + place, step), splat(0))
    sums = multiply_add(taps[1], _across(rows[1] + place, step), sums)
    return summed(multiply_add(taps[2], _across(rows[2] + place, step), sums))


@worker
def _forward_share(
    x: Any,
    real: NormAct,
    cheap: NormAct,
    weights: Any,
    shape: Geometry,
    out: Any,
    thread: int,
    threads: int,
) -> None:
    (channels, count), length = x.shape, shape.out_row
    ring = np.zeros((RING + 1) * shape.pitch + LANES, np.float32)
    for channel in range(channels * thread // threads, channels * (thread + 1) // threads):
        source, target = start(x) + channel * count, start(out) + channel * count
        z, taps = target + channels * count, _kernel_rows(start(weights[channel]))
        norm.measure(source, count, real, channel)
        transform = norm.transform(real, channel)
        for row in range(-3, shape.height):
            rows = _ring_rows(ring, row, shape)
            for vector in range(length // LANES):
                place, value = vector * LANES, splat(0)
                here, further = row * length + place, (row + 2) * length + place
                if 0 <= row + 2 < shape.height:
                    prefetch(source + (count + further), 1)
                    prefetch(target + (further + AHEAD), 1)
                    value = clamped(thrice(source + further), transform)
                    store_first(target + further, value)
                store_first(rows[3] + place, value)
                if row >= 0:
                    prefetch(z + (here + AHEAD), 1)
                    store_first(z + here, _convolved(taps, rows, place, shape.images))
        norm.measure(z, count, cheap, channel)
        transform = norm.transform(cheap, channel)
        for vector in range(count // LANES):
            store_first(z + vector * LANES, clamped(thrice(z + vector * LANES), transform))


@kernel
def forward(
    x: Any, real: Any, cheap: Any, weights: Any, shape: Any, out: Any, threads: int
) -> None:
    for thread in prange(threads):
        _forward_share(
            x,
            NormAct(*real),
            NormAct(*cheap),
            weights,
            Geometry(*shape),
            out,
            np.intp(thread),
            threads,
        )


@helper
def _sum_rows(
    z: Any, upstream: Any, row: int, shape: Geometry, step: NormAct, channel: int
) -> None:
    """Add to the norm's gradients whenever `row` completes enough values, or the channel."""
    rows = LEAST_SUMMED // shape.out_row + 1
    if (row + 1) % rows == 0 or row + 1 == shape.height:
        first, count = row // rows * rows * shape.out_row, (row % rows + 1) * shape.out_row
        norm.add_parameter_gradients(z + first, upstream + first, count, step, channel)


@helper
def _recompute(
    x: Any,
    transform: Any,
    taps: Any,
    z: Any,
    upstream: Any,
    ring: Any,
    shape: Geometry,
    cheap: NormAct,
    channel: int,
) -> None:
    """The depthwise result again, and with it the gradients of its norm."""
    length = shape.out_row
    for row in range(-2, shape.height):
        rows, first = _ring_rows(ring, row, shape), row * length
        if 0 <= row + 1 < shape.height:
            norm.activate(x + (first + length), rows[2], length, transform)
        else:
            clear(rows[2], length)
        if row >= 0:
            for vector in range(length // LANES):
                place = vector * LANES
                prefetch(upstream + (first + place), 1)
                prefetch(x + (first + place + 2 * length), 1)
                store_first(z + (first + place), _convolved(taps, rows, place, shape.images))
            _sum_rows(z, upstream, row, shape, cheap, channel)


@worker
def _backward_share(
    x: Any,
    real: NormAct,
    cheap: NormAct,
    weights: Any,
    shape: Geometry,
    upstream: Any,
    dx: Any,
    dweights: Any,
    thread: int,
    threads: int,
) -> None:
    (channels, count), length, back = x.shape, shape.out_row, -shape.images
    ring = np.zeros((RING + 1) * shape.pitch + LANES, np.float32)
    results = np.empty(count + LANES, np.float32)
    for channel in range(channels * thread // threads, channels * (thread + 1) // threads):
        source, target = start(x) + channel * count, start(dx) + channel * count
        from_real, z = start(upstream) + channel * count, aligned(results)
        from_cheap = from_real + channels * count
        transform, taps = norm.transform(real, channel), _kernel_rows(start(weights[channel]))
        _recompute(source, transform, taps, z, from_cheap, ring, shape, cheap, channel)
        a = b = c = splat(0)
        # Row by row, the gradient of the real channel takes the place of `z`.
        for row in range(-2, shape.height):
            (above, middle, below, _), first = _ring_rows(ring, row, shape), row * length
            if 0 <= row + 1 < shape.height:
                lower = first + length
                norm.input_gradient(
                    z + lower, from_cheap + lower, below, length, count, cheap, channel
                )
            else:
                clear(below, length)
            if row < 0:
                continue
            for vector in range(length // LANES):
                place = vector * LANES
                prefetch(from_real + (first + place), 1)
                prefetch(z + (first + place + 2 * length), 1)
                value = clamped(thrice(source + (first + place)), transform)
                a = multiply_add(value, _across(below + place, back), a)
                b = multiply_add(value, _across(middle + place, back), b)
                c = multiply_add(value, _across(above + place, back), c)
            for vector in range(length // LANES):
                place = vector * LANES
                prefetch(target + (first + place), 1)
                prefetch(from_cheap + (first + place + 2 * length), 1)
                gradient = _convolved(taps, (below, middle, above), place, back)
                direct = thrice(from_real + (first + place))
                store_first(z + (first + place), multiply_add(direct, splat(1), gradient))
            _sum_rows(source, z, row, shape, real, channel)
        for tap, total in enumerate(totals(a) + totals(b) + totals(c)):
            dweights[channel, tap] = total
        norm.input_gradient(source, z, target, count, count, real, channel)


@kernel
def backward(
    x: Any,
    real: Any,
    cheap: Any,
    weights: Any,
    shape: Any,
    upstream: Any,
    dx: Any,
    dweights: Any,
    threads: int,
) -> None:
    for thread in prange(threads):
        steps = NormAct(*real), NormAct(*cheap)
        _backward_share(
            x,
            steps[0],
            steps[1],
            weights,
            Geometry(*shape),
            upstream,
            dx,
            dweights,
            np.intp(thread),
            threads,
        )
