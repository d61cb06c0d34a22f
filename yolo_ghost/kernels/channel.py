"""Everything between two 1x1 convolutions, one channel at a time while it is in cache.

A channel passes through either or both of two steps: `lead` is the norm and activation of the
convolution before, and `tail` is a depthwise convolution with its own. With both, as in a Ghost
module, the output holds the channels of the first and then those of the second. The backward
pass computes the depthwise result again, which is faster than reading it from memory.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from yolo_ghost.kernels import depthwise, norm
from yolo_ghost.kernels.depthwise import Geometry
from yolo_ghost.kernels.simd import STRIP, helper, kernel, start, worker

UNBOUNDED = np.finfo(np.float32).max


class Step(NamedTuple):
    # A row for each channel, as `norm` describes; no rows where the step is absent.
    states: Any
    epsilon: float
    low: Any
    high: Any
    batch_statistics: bool


@helper
def _lead_transform(lead: Step, channel: int) -> tuple[Any, Any, Any, Any]:
    if len(lead.states) == 0:
        return np.float32(1), np.float32(0), -UNBOUNDED, UNBOUNDED
    scale, shift = norm.affine(start(lead.states) + channel * norm.STATE_SIZE, lead.epsilon)
    return scale, shift, lead.low, lead.high


@helper
def _convolve_channel(
    x: Any,
    images: int,
    lead: Step,
    channel: int,
    weights: Any,
    scratch: Any,
    z: Any,
    shape: Geometry,
) -> None:
    scale, shift, low, high = _lead_transform(lead, channel)
    for image in range(images):
        depthwise.spread(
            x + image * shape.height * shape.width, scratch, shape, scale, shift, low, high
        )
        depthwise.convolve(scratch, weights, z + image * shape.out_area, shape)


@helper
def _normalise(z: Any, out: Any, count: int, step: Step, channel: int) -> None:
    state = start(step.states) + channel * norm.STATE_SIZE
    if step.batch_statistics:
        norm.measure(z, count, state)
    scale, shift = norm.affine(state, step.epsilon)
    norm.activate(z, out, count, scale, shift, step.low, step.high)


@worker
def _forward_share(
    x: Any,
    lead: Step,
    weights: Any,
    tail: Step,
    shape: Geometry,
    out: Any,
    thread: int,
    threads: int,
) -> None:
    channels, count = x.shape
    images, out_count = count // (shape.height * shape.width), out.shape[1]
    scratch = np.zeros(shape.stride**2 * shape.phase_pitch, np.float32)
    z = np.empty(out_count + STRIP, np.float32)
    for channel in range(channels * thread // threads, channels * (thread + 1) // threads):
        source = start(x) + channel * count
        if len(lead.states):
            _normalise(source, start(out) + channel * count, count, lead, channel)
        if len(tail.states):
            taps = start(weights) + channel * shape.size**2
            _convolve_channel(source, images, lead, channel, taps, start(scratch), start(z), shape)
            _normalise(
                start(z),
                start(out) + (len(lead.states) + channel) * out_count,
                out_count,
                tail,
                channel,
            )


@kernel
def forward(x: Any, lead: Any, weights: Any, tail: Any, shape: Any, out: Any, threads: int) -> None:
    for thread in prange(threads):
        _forward_share(
            x, Step(*lead), weights, Step(*tail), Geometry(*shape), out, np.intp(thread), threads
        )


@helper
def _through_norm(z: Any, upstream: Any, out: Any, count: int, step: Step, channel: int) -> None:
    state = start(step.states) + channel * norm.STATE_SIZE
    norm.backward(
        z, upstream, out, count, state, step.epsilon, step.low, step.high, step.batch_statistics
    )


@worker
def _backward_share(
    x: Any,
    lead: Step,
    weights: Any,
    tail: Step,
    shape: Geometry,
    upstream: Any,
    dx: Any,
    dweights: Any,
    thread: int,
    threads: int,
) -> None:
    channels, count = x.shape
    area, taps = shape.height * shape.width, shape.size**2
    images, out_count = count // area, upstream.shape[1]
    scratch = np.zeros(shape.stride**2 * shape.phase_pitch, np.float32)
    phases = np.empty_like(scratch)
    masked = np.zeros(shape.size * shape.phase_pitch, np.float32)
    sums = np.empty((taps, STRIP), np.float32)
    z, dz = np.empty(out_count + STRIP, np.float32), np.empty(out_count + STRIP, np.float32)
    dz[out_count:] = 0
    for channel in range(channels * thread // threads, channels * (thread + 1) // threads):
        source, target = start(x) + channel * count, start(dx) + channel * count
        gradient = start(upstream) + channel * out_count
        if len(tail.states):
            factors = start(weights) + channel * taps
            _convolve_channel(
                source, images, lead, channel, factors, start(scratch), start(z), shape
            )
            _through_norm(
                start(z),
                gradient + len(lead.states) * out_count,
                start(dz),
                out_count,
                tail,
                channel,
            )
            scale, shift, low, high = _lead_transform(lead, channel)
            sums[:] = 0
            for image in range(images):
                depthwise.spread(
                    source + image * area, start(scratch), shape, scale, shift, low, high
                )
                depthwise.mask_copies(start(dz) + image * shape.out_area, start(masked), shape)
                depthwise.add_weight_gradient(start(scratch), start(masked), start(sums), shape)
                depthwise.input_gradient(start(masked), factors, start(phases), shape)
                if len(lead.states):
                    _add(start(phases), gradient + image * area, start(z) + image * area, area)
                else:
                    depthwise.gather(start(phases), target + image * area, shape)
            for tap in range(taps):
                dweights[channel, tap] = _sum(start(sums) + tap * STRIP, STRIP)
            gradient = start(z)
        if len(lead.states):
            _through_norm(source, gradient, target, count, lead, channel)


@helper
def _add(left: Any, right: Any, out: Any, count: int) -> None:
    for index in range(count):
        out[index] = left[index] + right[index]


@helper
def _sum(values: Any, count: int) -> Any:
    total = np.float32(0)
    for index in range(count):
        total += values[index]
    return total


@kernel
def backward(
    x: Any,
    lead: Any,
    weights: Any,
    tail: Any,
    shape: Any,
    upstream: Any,
    dx: Any,
    dweights: Any,
    threads: int,
) -> None:
    for thread in prange(threads):
        _backward_share(
            x,
            Step(*lead),
            weights,
            Step(*tail),
            Geometry(*shape),
            upstream,
            dx,
            dweights,
            np.intp(thread),
            threads,
        )
