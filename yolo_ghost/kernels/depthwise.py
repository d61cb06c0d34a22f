"""A depthwise convolution on one plane, as a sum of shifted copies of the flattened plane.

The plane is laid in a scratch buffer between margins of zeros, which pad its top and bottom.
A shift sideways wraps into the next row, so each column of the kernel has a mask that drops
those places. With stride 2 the plane is first split into its four even and odd phases.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from yolo_ghost.kernels.norm import activate, clamp
from yolo_ghost.kernels.simd import (
    LANES,
    STRIP,
    copy,
    helper,
    load,
    multiply_add,
    splat,
    start,
    store,
)


class Geometry(NamedTuple):
    size: int
    stride: int
    height: int
    width: int
    out_width: int
    out_area: int
    margin: int
    phase_pitch: int
    # Where each tap, by row and column, reads in the scratch buffer.
    offsets: Any
    # Where each tap reads in the masked copies of the output's gradient.
    reverse_offsets: Any
    # For each column of the kernel, 1 at the outputs whose tap falls inside the row.
    masks: Any


@lru_cache(maxsize=512)
def geometry(size: int, stride: int, height: int, width: int) -> Geometry:
    out_height, out_width = -(-height // stride), -(-width // stride)
    area = out_height * out_width
    margin = -(-((size // 2) * (out_width + 1) + STRIP) // LANES) * LANES
    pitch = -(-area // LANES) * LANES + 2 * margin
    shifts, phases = np.divmod(np.arange(size) - size // 2, stride)
    moves = shifts[:, None] * out_width + shifts
    offsets = margin + (phases[:, None] * stride + phases) * pitch + moves
    reverse_offsets = margin + np.arange(size) * pitch - moves
    columns = np.arange(pitch) % out_width + shifts[:, None]
    masks = (columns >= 0) & (columns < out_width) & (np.arange(pitch) < area)
    return Geometry(
        size,
        stride,
        height,
        width,
        out_width,
        area,
        margin,
        pitch,
        offsets,
        reverse_offsets,
        masks.astype(np.float32),
    )


@helper
def spread(
    plane: Any, scratch: Any, shape: Geometry, scale: Any, shift: Any, low: Any, high: Any
) -> None:
    """Lay a plane in the scratch buffer, activating it on the way."""
    target = scratch + shape.margin
    if shape.stride == 1:
        activate(plane, target, shape.out_area, scale, shift, low, high)
        return
    for row in range(shape.height):
        source = plane + row * shape.width
        even = target + (row % 2 * 2 * shape.phase_pitch + row // 2 * shape.out_width)
        odd = even + shape.phase_pitch
        for column in range(shape.width // 2):
            even[column] = clamp(source[2 * column] * scale + shift, low, high)
            odd[column] = clamp(source[2 * column + 1] * scale + shift, low, high)
        if shape.width % 2:
            even[shape.out_width - 1] = clamp(source[shape.width - 1] * scale + shift, low, high)


@helper
def convolve(scratch: Any, weights: Any, out: Any, shape: Geometry) -> None:
    """Writes whole strips: up to a strip of zeros follows the plane."""
    size, masks = shape.size, start(shape.masks)
    for p in range(0, shape.out_area, STRIP):
        total = splat(0)
        for column in range(size):
            part = splat(0)
            for row in range(size):
                inputs = load(scratch + (shape.offsets[row, column] + p), LANES)
                part = multiply_add(splat(weights[row * size + column]), inputs, part)
            total = multiply_add(part, load(masks + (column * shape.phase_pitch + p), LANES), total)
        store(out + p, total)


@helper
def mask_copies(gradient: Any, masked: Any, shape: Geometry) -> None:
    """Lay out the output's gradient once for each column of the kernel, under its mask."""
    for column in range(shape.size):
        mask = start(shape.masks) + column * shape.phase_pitch
        target = masked + (column * shape.phase_pitch + shape.margin)
        for p in range(0, shape.out_area, STRIP):
            store(
                target + p, multiply_add(load(gradient + p, LANES), load(mask + p, LANES), splat(0))
            )


@helper
def add_weight_gradient(scratch: Any, masked: Any, sums: Any, shape: Geometry) -> None:
    """`sums` has a strip for each tap, which the caller adds up after the last plane."""
    for column in range(shape.size):
        gradient = masked + (column * shape.phase_pitch + shape.margin)
        for row in range(shape.size):
            inputs = scratch + shape.offsets[row, column]
            target = sums + (row * shape.size + column) * STRIP
            total = load(target, LANES)
            for p in range(0, shape.out_area, STRIP):
                total = multiply_add(load(gradient + p, LANES), load(inputs + p, LANES), total)
            store(target, total)


@helper
def input_gradient(masked: Any, weights: Any, phases: Any, shape: Geometry) -> None:
    size, stride = shape.size, shape.stride
    for phase in range(stride * stride):
        first_row, first_column = (
            (phase // stride + size // 2) % stride,
            (phase + size // 2) % stride,
        )
        for p in range(0, shape.out_area, STRIP):
            total = splat(0)
            row = first_row
            while row < size:
                column = first_column
                while column < size:
                    gradient = load(masked + (shape.reverse_offsets[row, column] + p), LANES)
                    total = multiply_add(splat(weights[row * size + column]), gradient, total)
                    column += stride
                row += stride
            store(phases + (phase * shape.phase_pitch + p), total)


@helper
def gather(phases: Any, plane: Any, shape: Geometry) -> None:
    """The reverse of `spread`."""
    if shape.stride == 1:
        copy(phases, plane, shape.out_area)
        return
    for row in range(shape.height):
        target = plane + row * shape.width
        even = phases + (row % 2 * 2 * shape.phase_pitch + row // 2 * shape.out_width)
        odd = even + shape.phase_pitch
        for column in range(shape.width // 2):
            target[2 * column] = even[column]
            target[2 * column + 1] = odd[column]
        if shape.width % 2:
            target[shape.width - 1] = even[shape.out_width - 1]
