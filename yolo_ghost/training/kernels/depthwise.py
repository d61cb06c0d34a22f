"""A depthwise convolution on one channel of a batch, as a sum of shifted copies of it.

The channel is first laid between rows and columns of zeros, so that each tap of the kernel is
one offset into that buffer. With stride 2 it is also split into its four even and odd phases.

The loops that multiply also prefetch `ahead`: what the caller needs next, of the output's length.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from yolo_ghost.training.kernels.simd import (
    LANES,
    STRIP,
    add_products,
    aligned,
    clear,
    copy,
    copy_short,
    helper,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
)

# Strips that are summed together: enough to keep both multipliers busy.
TILE = 4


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
    # Where each strip of the output lies in a padded phase, and in the output. Those that only
    # fill up the last tile lie just past the end.
    places: Any
    targets: Any


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@lru_cache(maxsize=256)
def geometry(size: int, stride: int, images: int, height: int, width: int) -> Geometry:
    out_height, out_row = -(-height // stride), -(-width // stride) * images
    moves, parities = np.divmod(np.arange(size) - size // 2, stride)
    reach = int(-moves[0])
    pitch = _round_up(max(out_row + reach * images, _round_up(out_row, STRIP)), LANES)
    margin = _round_up(reach * (pitch + images) + STRIP, LANES)
    row_starts = np.arange(out_height)[:, None, None] * (pitch, out_row)
    strips = (row_starts + np.arange(0, out_row, STRIP)[:, None]).reshape(-1, 2)
    spare = np.tile((out_height * pitch, out_height * out_row), (-len(strips) % TILE, 1))
    places, targets = np.concatenate([strips, spare]).T.copy()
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
        places=places,
        targets=targets,
    )


@helper
def pad(channel: Any, padded: Any, shape: Geometry) -> None:
    images, first = shape.images, padded + shape.margin
    for row in range(shape.height):
        source = channel + row * shape.width * images
        if shape.stride == 1:
            copy(source, first + row * shape.pitch, shape.out_row)
            continue
        even = first + (row % 2 * 2 * shape.phase_size + row // 2 * shape.pitch)
        for column in range(shape.width):
            target = even + (column % 2 * shape.phase_size + column // 2 * images)
            copy_short(source + column * images, target, images)


@helper
def convolve(
    padded: Any, weights: Any, offsets: Any, out: Any, shape: Geometry, ahead: Any
) -> None:
    """Writes whole strips, in order: each row mends the overhang of the one before it.

    `offsets` is scratch space, and `out` needs room for a strip after its end.
    """
    places, targets = shape.places, shape.targets
    for tap in range(len(offsets)):
        offsets[tap] = shape.margin + shape.phases[tap] * shape.phase_size + shape.shifts[tap]
    for tile in range(len(places) // TILE):
        strip = tile * TILE
        first, second = padded + places[strip], padded + places[strip + 1]
        third, fourth = padded + places[strip + 2], padded + places[strip + 3]
        for values in ahead:
            prefetch(values + targets[strip], TILE * STRIP)
        a = b = c = d = splat(0)
        for tap in range(len(offsets)):
            weight, offset = splat(weights[tap]), offsets[tap]
            a = multiply_add(weight, load(first + offset), a)
            b = multiply_add(weight, load(second + offset), b)
            c = multiply_add(weight, load(third + offset), c)
            d = multiply_add(weight, load(fourth + offset), d)
        store(out + targets[strip], a)
        store(out + targets[strip + 1], b)
        store(out + targets[strip + 2], c)
        store(out + targets[strip + 3], d)


@helper
def phase_gradients(
    padded: Any,
    padded_gradient: Any,
    weights: Any,
    phase: int,
    scratch: Any,
    out: Any,
    dweights: Any,
    shape: Geometry,
    ahead: Any,
) -> None:
    """The gradients of one phase of the input and of its taps, from the same reads.

    `scratch` has room for an offset, a weight and two vectors of sums for each tap. A strip's
    overhang lies in the input's padding, and adds nothing to the sums.
    """
    offsets, factors, sums = scratch[0], scratch[1], aligned(scratch[2])
    places, targets, taps = shape.places, shape.targets, 0
    for tap in range(len(offsets)):
        if shape.phases[tap] == phase:
            offsets[taps], factors[taps] = shape.margin - shape.shifts[tap], weights[tap]
            taps += 1
    inputs = padded + (shape.margin + phase * shape.phase_size)
    clear(sums, taps * 2 * LANES)
    for pair in range(len(places) // 2):
        strip = pair * 2
        for values in ahead:
            prefetch(values + targets[strip], 2 * STRIP)
        x, y = load(inputs + places[strip]), load(inputs + places[strip + 1])
        first, second = padded_gradient + places[strip], padded_gradient + places[strip + 1]
        a = b = splat(0)
        for tap in range(taps):
            weight, offset = splat(factors[tap]), offsets[tap]
            gradient = load(first + offset)
            a = multiply_add(weight, gradient, a)
            add_products(sums + 2 * tap * LANES, x, gradient)
            gradient = load(second + offset)
            b = multiply_add(weight, gradient, b)
            add_products(sums + (2 * tap + 1) * LANES, y, gradient)
        store(out + targets[strip], a)
        store(out + targets[strip + 1], b)
    for tap in range(len(offsets)):
        if shape.phases[tap] == phase:
            total = np.float32(0)
            for lane in range(2 * LANES):
                total += sums[lane]
            dweights[tap], sums = total, sums + 2 * LANES


@helper
def interleave(phases: Any, channel: Any, shape: Geometry) -> None:
    """Join four phases, each of the output's size, into the whole channel."""
    images, count = shape.images, shape.out_height * shape.out_row
    for row in range(shape.height):
        even = phases + (row % 2 * 2 * count + row // 2 * shape.out_row)
        for column in range(shape.width):
            source = even + (column % 2 * count + column // 2 * images)
            target = channel + (row * shape.width + column) * images
            copy_short(source, target, images)
