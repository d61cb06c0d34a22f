"""The sums and products of squeeze-and-excite.

Maps are channel x row x values, and each of the other arrays has one such row for a channel.
"""

from typing import Any

from numba import prange

from yolo_ghost.training.kernels.simd import kernel, start


@kernel
def add_rows(x: Any, out: Any) -> None:
    channels, rows, length = x.shape
    for channel in prange(channels):
        sums = start(out[channel])
        for row in range(rows):
            values = start(x[channel, row])
            for index in range(length):
                sums[index] += values[index]


@kernel
def add_row_products(left: Any, right: Any, out: Any) -> None:
    channels, rows, length = left.shape
    for channel in prange(channels):
        sums = start(out[channel])
        for row in range(rows):
            first, second = start(left[channel, row]), start(right[channel, row])
            for index in range(length):
                sums[index] += first[index] * second[index]


@kernel
def scale_rows(x: Any, factors: Any, terms: Any, out: Any) -> None:
    channels, rows, length = x.shape
    for channel in prange(channels):
        factor, term = start(factors[channel]), start(terms[channel])
        for row in range(rows):
            source, target = start(x[channel, row]), start(out[channel, row])
            for index in range(length):
                target[index] = source[index] * factor[index] + term[index]
