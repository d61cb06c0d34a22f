"""Batch norm and the activation after it, on one contiguous channel.

A channel's state is a row of float64 values, named by the constants below. The activation is a
clamp between two bounds, which covers ReLU, ReLU6 and none.
"""

from typing import Any, NamedTuple

import numpy as np

from yolo_ghost.training.kernels.simd import helper

GAIN, BIAS, MEAN, VARIANCE, INVERSE_STD, GAIN_GRADIENT, BIAS_GRADIENT = range(7)
STATE_SIZE = 7
# Sums run in float32 over this many values, and in float64 across such blocks.
BLOCK = 4096
UNBOUNDED = np.float32(np.inf)


class NormAct(NamedTuple):
    states: Any
    epsilon: float
    low: Any
    high: Any
    batch_statistics: bool


@helper
def measure(z: Any, count: int, step: NormAct, channel: int) -> None:
    """Complete the channel's state, for all that follows."""
    state = step.states[channel]
    if step.batch_statistics:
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
    state[INVERSE_STD] = 1 / np.sqrt(state[VARIANCE] + step.epsilon)


@helper
def transform(step: NormAct, channel: int) -> tuple[Any, Any, Any, Any]:
    """A scale, a shift and the two bounds."""
    state = step.states[channel]
    scale = state[GAIN] * state[INVERSE_STD]
    return np.float32(scale), np.float32(state[BIAS] - state[MEAN] * scale), step.low, step.high


@helper
def activate(z: Any, out: Any, count: int, numbers: Any) -> None:
    """`numbers` come from `transform`."""
    scale, shift, low, high = numbers
    for index in range(count):
        value = z[index] * scale + shift
        value = low if value < low else value
        out[index] = high if value > high else value


@helper
def _passed(gradient: Any, result: Any, low: Any, high: Any) -> Any:
    return gradient if (result > low) & (result < high) else np.float32(0)


@helper
def add_parameter_gradients(z: Any, upstream: Any, count: int, step: NormAct, channel: int) -> None:
    """Add to the gradients of the gain and bias in the state."""
    state, (scale, shift, low, high) = step.states[channel], transform(step, channel)
    mean = np.float32(state[MEAN])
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
    state[GAIN_GRADIENT] += weighted * state[INVERSE_STD]
    state[BIAS_GRADIENT] += total


@helper
def input_gradient(
    z: Any, upstream: Any, out: Any, length: int, count: int, step: NormAct, channel: int
) -> None:
    """For `length` of the channel's `count` values, once its parameters have their gradients."""
    state, (scale, shift, low, high) = step.states[channel], transform(step, channel)
    share, mean = step.batch_statistics / count, np.float32(state[MEAN])
    level = np.float32(state[BIAS_GRADIENT] * share)
    slope = np.float32(state[GAIN_GRADIENT] * share * state[INVERSE_STD])
    for index in range(length):
        value = z[index]
        gradient = _passed(upstream[index], value * scale + shift, low, high)
        out[index] = (gradient - level - (value - mean) * slope) * scale
