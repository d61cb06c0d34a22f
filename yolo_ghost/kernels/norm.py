"""Batch norm and the activation after it, on one contiguous channel.

A channel's `state` is a row of six values, named by the constants below. The activation is a
clamp between two bounds, which covers ReLU, ReLU6 and none.
"""

from typing import Any

import numpy as np

from yolo_ghost.kernels.simd import helper

GAIN, BIAS, MEAN, VARIANCE, GAIN_GRADIENT, BIAS_GRADIENT = range(6)
STATE_SIZE = 6
# Sums run in float32 over this many values, and in float64 across such blocks.
BLOCK = 4096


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
def backward(
    z: Any,
    upstream: Any,
    out: Any,
    count: int,
    state: Any,
    epsilon: float,
    low: Any,
    high: Any,
    batch_statistics: bool,
) -> None:
    """Write the gradient of z to out, and those of the gain and bias to the state."""
    scale, shift = affine(state, epsilon)
    mean, zero = state[MEAN], np.float32(0)
    total = weighted = 0.0
    for begin in range(0, count, BLOCK):
        values, gradients = z + begin, upstream + begin
        plain = centred = zero
        for index in range(min(BLOCK, count - begin)):
            value, gradient = values[index], gradients[index]
            result = value * scale + shift
            gradient = gradient if (result > low) & (result < high) else zero
            plain += gradient
            centred += gradient * (value - mean)
        total += float(plain)
        weighted += float(centred)
    variance = state[VARIANCE] + epsilon
    state[GAIN_GRADIENT] = weighted / np.sqrt(variance)
    state[BIAS_GRADIENT] = total
    level = np.float32(total / count * batch_statistics)
    slope = np.float32(weighted / variance / count * batch_statistics)
    for index in range(count):
        value, gradient = z[index], upstream[index]
        result = value * scale + shift
        gradient = gradient if (result > low) & (result < high) else zero
        out[index] = (gradient - level - (value - mean) * slope) * scale
