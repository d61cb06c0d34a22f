"""The matrix products of a 1x1 convolution. BLAS is slow on shapes this long and thin."""

from typing import Any

import numpy as np
from numba import prange

from yolo_ghost.training.kernels.simd import (
    LANES,
    REGISTERS,
    STRIP,
    add_totals,
    aligned,
    copy,
    gather,
    helper,
    kernel,
    load,
    multiply_add,
    prefetch,
    splat,
    start,
    store,
    thrice,
    worker,
)

ROWS = 4
# The limits of a packed tile, which stays in the second-level cache.
TILE_VALUES, TILE_STRIPS = 32_768, 32
SHALLOW, DEEP = 32, 128
DOT_LENGTH = 16 * STRIP


@helper
def _row(matrix: Any, row: int, first: int) -> Any:
    """Rows past the last repeat it, which costs less than a second loop for the edge."""
    return start(matrix) + (min(row, len(matrix) - 1) * matrix.shape[1] + first)


@helper
def _four_rows(matrix: Any, row: int, first: int) -> Any:
    one, two = _row(matrix, row, first), _row(matrix, row + 1, first)
    return one, two, _row(matrix, row + 2, first), _row(matrix, row + 3, first)


@helper
def _multiply_block(weights: Any, depth: int, panel: Any, out: Any, adds: bool) -> None:
    """`weights` and `out` are four rows each."""
    a = b = c = d = splat(0)
    if adds:
        a, b, c, d = load(out[0]), load(out[1]), load(out[2]), load(out[3])
    for k in range(depth):
        inputs = load(panel + k * STRIP)
        a = multiply_add(splat(weights[0][k]), inputs, a)
        b = multiply_add(splat(weights[1][k]), inputs, b)
        c = multiply_add(splat(weights[2][k]), inputs, c)
        d = multiply_add(splat(weights[3][k]), inputs, d)
    store(out[0], a)
    store(out[1], b)
    store(out[2], c)
    store(out[3], d)


@worker
def _multiply_span(weights: Any, x: Any, out: Any, begin: int, end: int) -> None:
    (outputs, inputs), pixels = weights.shape, x.shape[1]
    # With few outputs, a deep tile would be prefetched in bursts that stall the products.
    tiles_deep = -(-inputs // min(max(2 * outputs, SHALLOW), DEEP))
    tile_depth = -(-inputs // tiles_deep)
    tile = min(TILE_STRIPS, TILE_VALUES // (tile_depth * STRIP)) * STRIP
    scratch = np.zeros(tile_depth * tile + LANES, np.float32)
    packed, edge = aligned(scratch), np.empty((outputs, STRIP), np.float32)
    # Each block of products prefetches its share of the next tile, and the next block's output.
    share = -(-tile_depth // -(-outputs // ROWS))
    for first in range(begin, end, tile):
        whole, rest = divmod(min(tile, end - first), STRIP)
        for top in range(0, inputs, tile_depth):
            depth = min(tile_depth, inputs - top)
            for k in range(depth):
                source = _row(x, top + k, first)
                for strip in range(whole):
                    store(packed + (strip * depth + k) * STRIP, load(source + strip * STRIP))
                copy(source + whole * STRIP, packed + (whole * depth + k) * STRIP, rest)
            ahead = (
                _row(x, top + depth, first) if top + depth < inputs else _row(x, 0, first + tile)
            )
            for row in range(0, outputs, ROWS):
                factors = _four_rows(weights, row, top)
                later = (
                    _row(out, row + ROWS, first)
                    if row + ROWS < outputs
                    else _row(out, 0, first + tile)
                )
                for strip in range(whole):
                    place, panel = strip * STRIP, packed + strip * depth * STRIP
                    for k in range(row // ROWS * share, min((row // ROWS + 1) * share, tile_depth)):
                        prefetch(ahead + (k * pixels + place), STRIP)
                    for line in range(0 if top else ROWS):
                        prefetch(later + (line * pixels + place), STRIP)
                    _multiply_block(
                        factors, depth, panel, _four_rows(out, row, first + place), top > 0
                    )
                if rest:
                    panel = packed + whole * depth * STRIP
                    _multiply_block(factors, depth, panel, _four_rows(edge, row, 0), top > 0)
        for row in range(outputs if rest else 0):
            copy(_row(edge, row, 0), _row(out, row, first + whole * STRIP), rest)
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
def _dot_block(rows: Any, panel: Any, vectors: int, ahead: Any) -> Any:
    """The products of four rows with a panel's three, summed lane by lane."""
    a = b = c = d = splat(0)
    for index in range(vectors):
        place, inputs = index * LANES, load(panel + index * STRIP)
        for values in ahead:
            prefetch(values + place, 1)
        a = multiply_add(thrice(rows[0] + place), inputs, a)
        b = multiply_add(thrice(rows[1] + place), inputs, b)
        c = multiply_add(thrice(rows[2] + place), inputs, c)
        d = multiply_add(thrice(rows[3] + place), inputs, d)
    return a, b, c, d


@worker
def _correlate_span(left: Any, right: Any, out: Any, begin: int, end: int) -> None:
    width, height = out.shape
    scratch = np.empty(width * DOT_LENGTH + LANES, np.float32)
    packed = aligned(scratch)
    for first in range(begin, end, DOT_LENGTH):
        vectors = min(DOT_LENGTH, end - first) // LANES
        for column in range(0, width, REGISTERS):
            (x, y, z, _), panel = _four_rows(right, column, first), packed + column * DOT_LENGTH
            for index in range(vectors):
                place = index * LANES
                store(panel + index * STRIP, gather(x + place, y + place, z + place))
        # A row's first blocks prefetch the next rows of `left`, and the last of all `right`.
        blocks = height // ROWS * (width // REGISTERS)
        for row in range(0, height, ROWS):
            rows = _four_rows(left, row, first)
            for column in range(0, width, REGISTERS):
                blocks -= 1
                wraps, later = divmod(row + ROWS + min(column // REGISTERS, ROWS - 1), height)
                ahead = (
                    _row(left, later, first + wraps * DOT_LENGTH),
                    _row(right, blocks, first + DOT_LENGTH),
                )
                sums = _dot_block(rows, packed + column * DOT_LENGTH, vectors, ahead)
                add_totals(_row(out, column, row), height, sums)
    scratch[0] = 0


@kernel
def correlate(left: Any, right: Any, out: Any) -> None:
    """Add right @ left.T to out, but for the last pixels, which fill no vector.

    `out` has one share for each thread, and is padded to whole blocks.
    """
    for thread in prange(len(out)):
        begin, end = _share(left.shape[1], np.intp(thread), len(out))
        _correlate_span(left, right, out[thread], begin, end)


def correlation(left: Any, right: Any, threads: int) -> Any:
    """left @ right.T. The one with fewer rows is packed."""
    if len(left) < len(right):
        return correlation(right, left, threads).T
    shape = threads, len(right) + -len(right) % REGISTERS, len(left) + -len(left) % ROWS
    shares = np.zeros(shape, np.float32)
    correlate(left, right, shares)
    products = shares.sum(0)[: len(right), : len(left)].T
    if rest := left.shape[1] % LANES:
        products += np.einsum("ip,jp", left[:, -rest:], right[:, -rest:])
    return products
