"""The network in integers, with nothing calibrated.

Batch norm keeps every map near 1, so one fixed scale suits them all: 16 bits hold -128 to 128 in
steps of 1/256, and larger values are clipped.
"""

from typing import Any, NamedTuple

import numpy as np

from yolo_ghost.core.boxes import Floats
from yolo_ghost.inference.native.dialect import require
from yolo_ghost.inference.native.plan import Step

ONE = 256
# Stands for 1 in a word that is always less, such as a gate.
FRACTION_ONE = 2**15
LARGEST_WORD = 2**15 - 1
# The 32-bit lanes of bytes whose products AVX2 sums in 16 bits, before it widens them.
BYTE_TERMS = 2
# So a depthwise sum wraps only where it is more than twice what a map can hold.
LEAST_GAIN = 2


def narrow_maps(steps: list[Step]) -> None:
    """Choose the maps that hold integers: all but those that decode the heads."""
    gates = {gate.root for step in steps for gate in step.gates}
    for step in steps:
        decodes = step.kind in ("x", "y") or {"Sigmoid", "Exp"} & set(step.operators)
        follows_floats = step.kind == "copy" and not step.source.root.one
        if not (decodes or follows_floats or step.out.exposed):
            step.out.root.one = FRACTION_ONE if step.out in gates else ONE
    for step in steps:
        if step.kind not in ("pixels", "copy", "x", "y"):
            require(all(x.root.one == ONE for x in step.sources), "floats among integers")


def fractions(values: Floats) -> Any:
    return np.rint(values * FRACTION_ONE).clip(max=LARGEST_WORD).astype(np.int16)


def word_weights(matrix: Floats, bias: Floats) -> tuple[Any, Any, Any]:
    """Weights, starting sums and right shifts for each row, such that no sum overflows."""
    magnitudes = np.abs(matrix.astype(np.float64))
    reach = magnitudes.sum(1) * 2**15 + np.abs(bias) * ONE + 1
    # Rounding may add a half to each weight.
    room = (2**31 - 1 - matrix.shape[1] * 2**14) / reach
    factors = np.minimum(room, LARGEST_WORD / np.maximum(magnitudes.max(1), 1e-9))
    require((factors >= 1).all(), "weights too large for integers")
    shifts = np.log2(factors).astype(np.int32)
    weights = np.rint(matrix * 2.0 ** shifts[:, None]).astype(np.int16)
    return (
        weights,
        np.floor((bias.astype(np.float64) * ONE + 0.5) * 2.0**shifts).astype(np.int32),
        shifts,
    )


def _balanced_rounding(values: Any) -> Any:
    """To the nearest, but for the few that it takes for each row's errors to cancel."""
    nearest = np.rint(values)
    errors = nearest - values
    excess = np.rint(errors.sum(1, keepdims=True))
    ranks = np.argsort(np.argsort(-errors * np.sign(excess), 1), 1)
    return nearest - np.sign(excess) * (ranks < np.abs(excess))


def byte_weights(matrix: Floats) -> tuple[Any, Floats]:
    """Weights and the scale of each row of them.

    AVX2 sums the products of two neighbours in each of `BYTE_TERMS` lanes in 16 bits. Their
    positive weights, and their negative ones, add up to at most 128, so 255 times that fits.
    """

    def load(values: Any) -> Any:
        groups = values.reshape(len(values), -1, BYTE_TERMS, 2, 2)
        signs = [np.maximum(sign * groups, 0).sum((2, 4)).max((1, 2)) for sign in (1, -1)]
        return np.maximum(np.maximum(*signs), np.abs(values).max(1) * 128 / 127)

    scales = np.maximum(load(matrix.astype(np.float64)), 1e-20) / 128
    while (over := load(weights := _balanced_rounding(matrix / scales[:, None])) > 128).any():
        scales[over] *= 1.005
    return weights.astype(np.int8), scales.astype(np.float32)


class DepthwiseWeights(NamedTuple):
    """Taps are fractions, so each channel is summed smaller by its gain, and then scaled up."""

    taps: Any
    bias: Any
    gains: Any
    # The largest sum that the gain leaves within a word.
    limits: Any


def depthwise_weights(matrix: Floats, bias: Floats) -> DepthwiseWeights:
    magnitudes, starts = np.abs(matrix.astype(np.float64)), bias * ONE
    largest = np.maximum(magnitudes.max(1) * FRACTION_ONE, np.abs(starts)) / LARGEST_WORD
    gains = np.ceil(np.maximum(largest, LEAST_GAIN))
    require((gains <= LARGEST_WORD).all(), "weights too large for integers")
    parts = matrix * FRACTION_ONE / gains[:, None], starts / gains, gains, LARGEST_WORD // gains
    return DepthwiseWeights(*(np.rint(part).astype(np.int16) for part in parts))
