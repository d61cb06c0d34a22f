"""Batch norm and the activation after it, on one contiguous channel.

A channel's `state` is a row of six values, named by the constants below. The activation is a
clamp between two bounds, which covers ReLU, ReLU6 and none.
"""

from typing import Any

import numpy as np

from yolo_ghost.training.kernels.simd import RUN, clamp_run, helper

GAIN, BIAS, MEAN, VARIANCE, GAIN_GRADIENT, BIAS_GRADIENT = range(6)
STATE_SIZE = 6
# Sums run in float32 over this many values, and in float64 across such blocks.
BLOCK = 4096
UNBOUNDED = np.float32(np.inf)


@helper
def measure(z: Any, count: int, state: Any) -> None:
    # Moments about a value of the channel itself do not cancel when the mean is large.
    origin = z[count // 2]
    first = second = 0.0
    for begin in range(0, count, BLOCK):
        block = z + begin
        plain = squared = np.float32(0)
        for index in range(min(BLOCK, count - begin)):
            value = block[index] - origin
            plain += value
            squared += value * value
        first += float(plain)
        second += float(squared)
    state[MEAN] = origin + first / count
    state[VARIANCE] = max(second / count - (first / count) ** 2, 0.0)


@helper
def affine(state: Any, epsilon: float) -> tuple[Any, Any]:
    scale = state[GAIN] / np.sqrt(state[VARIANCE] + epsilon)
    return np.float32(scale), np.float32(state[BIAS] - state[MEAN] * scale)


@helper
def clamp(value: Any, low: Any, high: Any) -> Any:
    value = low if value < low else value
    return high if value > high else value


@helper
def activate(z: Any, out: Any, count: int, scale: Any, shift: Any, low: Any, high: Any) -> None:
    for index in range(count):
        out[index] = clamp(z[index] * scale + shift, low, high)


@helper
def activate_short(
    z: Any, out: Any, count: int, scale: Any, shift: Any, low: Any, high: Any
) -> None:
    """For a few vectors, where the compiler's own loop would spend its time on setting up."""
    index = 0
    while index + RUN <= count:
        clamp_run(z + index, out + index, scale, shift, low, high)
        index += RUN
    while index < count:
        out[index] = clamp(z[index] * scale + shift, low, high)
        index += 1


@helper
def _passed(gradient: Any, result: Any, low: Any, high: Any) -> Any:
    return gradient if (result > low) & (result < high) else np.float32(0)


@helper
def parameter_gradients(
    z: Any, upstream: Any, count: int, state: Any, epsilon: float, low: Any, high: Any
) -> None:
    """Write the gradients of the gain and bias to the state."""
    scale, shift = affine(state, epsilon)
    mean = state[MEAN]
    total = weighted = 0.0
    for begin in range(0, count, BLOCK):
        values, gradients = z + begin, upstream + begin
        plain = centred = np.float32(0)
        for index in range(min(BLOCK, count - begin)):
            value = values[index]
            gradient = _passed(gradients[index], value * scale + shift, low, high)
            plain += gradient
            centred += gradient * (value - mean)
        total += float(plain)
        weighted += float(centred)
    state[GAIN_GRADIENT] = weighted / np.sqrt(state[VARIANCE] + epsilon)
    state[BIAS_GRADIENT] = total


@helper
def input_gradient(
    z: Any,
    upstream: Any,
    rows: int,
    length: int,
    out: Any,
    pitch: int,
    state: Any,
    epsilon: float,
    low: Any,
    high: Any,
    batch_statistics: bool,
) -> None:
    """Follows `parameter_gradients`. Writes rows of `length` values, `pitch` apart."""
    scale, shift = affine(state, epsilon)
    share, mean = batch_statistics / (rows * length), state[MEAN]
    level = np.float32(state[BIAS_GRADIENT] * share)
    slope = np.float32(state[GAIN_GRADIENT] * share / np.sqrt(state[VARIANCE] + epsilon))
    for row in range(rows):
        values, gradients, target = z + row * length, upstream + row * length, out + row * pitch
        for index in range(length):
            value = values[index]
            gradient = _passed(gradients[index], value * scale + shift, low, high)
            target[index] = (gradient - level - (value - mean) * slope) * scale
