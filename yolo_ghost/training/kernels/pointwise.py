"""The matrix products of a 1x1 convolution. BLAS is slow on shapes this long and thin."""

from typing import Any

import numpy as np
from numba import prange

from yolo_ghost.training.kernels.simd import (
    LANES,
    REGISTERS,
    STRIP,
    aligned,
    copy,
    helper,
    kernel,
    load,
    multiply_add,
    prefetch,
    splat,
    start,
    store,
    totals,
    worker,
)

ROWS = 4
# Values in a packed tile: it stays in the second-level cache.
TILE_VALUES = 32_768
DOT_LENGTH = 768


@helper
def _four_rows(weights: Any, depth: int, rows: int, panel: Any, out: Any, pitch: int) -> None:
    """Rows past the last repeat it, which costs less than a second loop for the edge."""
    second, third, fourth = min(1, rows - 1), min(2, rows - 1), min(3, rows - 1)
    a = b = c = d = splat(0)
    for k in range(depth):
        inputs = load(panel + k * STRIP, LANES)
        a = multiply_add(splat(weights[k]), inputs, a)
        b = multiply_add(splat(weights[second * depth + k]), inputs, b)
        c = multiply_add(splat(weights[third * depth + k]), inputs, c)
        d = multiply_add(splat(weights[fourth * depth + k]), inputs, d)
    store(out, a)
    store(out + second * pitch, b)
    store(out + third * pitch, c)
    store(out + fourth * pitch, d)


@worker
def _multiply_span(weights: Any, x: Any, out: Any, begin: int, end: int) -> None:
    outputs, depth = weights.shape
    pixels = x.shape[1]
    tile = max(2, TILE_VALUES // (depth * STRIP)) * STRIP
    scratch = np.zeros((depth + ROWS) * tile + LANES, np.float32)
    packed = aligned(scratch)
    edge = packed + depth * tile
    for first in range(begin, end, tile):
        whole, rest = divmod(min(tile, end - first), STRIP)
        for k in range(depth):
            source = start(x) + (k * pixels + first)
            for strip in range(whole):
                store(packed + (strip * depth + k) * STRIP, load(source + strip * STRIP, LANES))
            copy(source + whole * STRIP, packed + (whole * depth + k) * STRIP, rest)
        # Each block of products prefetches its share of the next tile.
        share = -(-depth // -(-outputs // ROWS))
        for row in range(0, outputs, ROWS):
            rows = min(ROWS, outputs - row)
            factors, target = start(weights) + row * depth, start(out) + (row * pixels + first)
            for strip in range(whole):
                place, panel = strip * STRIP, packed + strip * depth * STRIP
                for k in range(row // ROWS * share, min((row // ROWS + 1) * share, depth)):
                    prefetch(start(x) + (k * pixels + first + tile + place), STRIP)
                for line in range(ROWS, min(2 * ROWS, outputs - row)):
                    prefetch(target + (line * pixels + place), STRIP)
                _four_rows(factors, depth, rows, panel, target + place, pixels)
            if rest:
                _four_rows(factors, depth, rows, packed + whole * depth * STRIP, edge, STRIP)
                for line in range(rows):
                    copy(edge + line * STRIP, target + (line * pixels + whole * STRIP), rest)
    scratch[0] = 0  # Numba frees an array after its last use, and pointers do not count.


@helper
def _share(pixels: int, thread: int, threads: int) -> tuple[int, int]:
    length = -(-pixels // (threads * STRIP)) * STRIP
    return min(pixels, thread * length), min(pixels, (thread + 1) * length)


@kernel
def multiply(weights: Any, x: Any, out: Any, threads: int) -> None:
    """out = weights @ x"""
    for thread in prange(threads):
        begin, end = _share(x.shape[1], np.intp(thread), threads)
        _multiply_span(weights, x, out, begin, end)


@helper
def _dot_block(
    left: Any, rows: int, right: Any, columns: int, pitch: int, length: int, out: Any, width: int
) -> None:
    """Add the dot products of four rows with three; at the edge, of fewer rows with one."""
    second, third, fourth = min(1, rows - 1), min(2, rows - 1), min(3, rows - 1)
    step = pitch if columns == REGISTERS else 0
    a = b = c = d = splat(0)
    whole = length - length % LANES
    for p in range(0, whole, LANES):
        inputs = load(right + p, step)
        a = multiply_add(load(left + p, 0), inputs, a)
        b = multiply_add(load(left + (second * pitch + p), 0), inputs, b)
        c = multiply_add(load(left + (third * pitch + p), 0), inputs, c)
        d = multiply_add(load(left + (fourth * pitch + p), 0), inputs, d)
    sums = totals(a), totals(b), totals(c), totals(d)
    for row in range(rows):
        for column in range(columns):
            total = sums[row][column]
            for p in range(whole, length):
                total += left[row * pitch + p] * right[column * pitch + p]
            out[row * width + column] += total


@kernel
def correlate(left: Any, right: Any, out: Any) -> None:
    """Add left @ right.T to out, whose first axis has one share for each thread.

    `right` is read many times over, so it should be the one with fewer rows.
    """
    threads, height, width = out.shape
    pixels = left.shape[1]
    for thread in prange(threads):
        begin, end = _share(pixels, np.intp(thread), threads)
        for first in range(begin, end, DOT_LENGTH):
            for row in range(0, height, ROWS):
                column = 0
                while column < width:
                    columns = REGISTERS if column + REGISTERS <= width else 1
                    _dot_block(
                        start(left) + (row * pixels + first),
                        min(ROWS, height - row),
                        start(right) + (column * pixels + first),
                        columns,
                        pixels,
                        min(DOT_LENGTH, end - first),
                        start(out) + ((np.intp(thread) * height + row) * width + column),
                        width,
                    )
                    column += columns
