"""Everything between two 1x1 convolutions, one channel at a time while it is in cache.

A channel passes through either or both of two steps: `lead` is the norm and activation of the
convolution before, and `tail` is a depthwise convolution with its own. With both, as in a Ghost
module, the output holds the channels of the first and then those of the second. The backward
pass computes the depthwise result again, which is faster than reading it from memory.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from yolo_ghost.training.kernels import depthwise, norm
from yolo_ghost.training.kernels.depthwise import Geometry
from yolo_ghost.training.kernels.norm import UNBOUNDED
from yolo_ghost.training.kernels.simd import (
    LANES,
    STRIP,
    aligned,
    copy,
    helper,
    kernel,
    start,
    worker,
)


class NormAct(NamedTuple):
    # A row for each channel, as `norm` describes; no rows where the step is absent.
    states: Any
    epsilon: float
    low: Any
    high: Any
    batch_statistics: bool


@helper
def _lead_transform(lead: NormAct, channel: int) -> tuple[Any, Any, Any, Any]:
    if len(lead.states) == 0:
        return np.float32(1), np.float32(0), -UNBOUNDED, UNBOUNDED
    scale, shift = norm.affine(start(lead.states) + channel * norm.STATE_SIZE, lead.epsilon)
    return scale, shift, lead.low, lead.high


@helper
def _normalise(z: Any, out: Any, count: int, step: NormAct, channel: int) -> None:
    state = start(step.states) + channel * norm.STATE_SIZE
    if step.batch_statistics:
        norm.measure(z, count, state)
    scale, shift = norm.affine(state, step.epsilon)
    norm.activate(z, out, count, scale, shift, step.low, step.high)


@worker
def _forward_share(
    x: Any,
    lead: NormAct,
    weights: Any,
    tail: NormAct,
    shape: Geometry,
    out: Any,
    thread: int,
    threads: int,
) -> None:
    channels, count = x.shape
    out_count, taps, convolves = out.shape[1], len(shape.shifts), len(tail.states) > 0
    zeros = np.zeros(convolves * shape.stride**2 * shape.phase_size + LANES, np.float32)
    results = np.empty(convolves * out_count + STRIP + LANES, np.float32)
    offsets = np.empty(taps, np.intp)
    for channel in range(channels * thread // threads, channels * (thread + 1) // threads):
        source, padded, z = start(x) + channel * count, aligned(zeros), aligned(results)
        if len(lead.states):
            _normalise(source, start(out) + channel * count, count, lead, channel)
        if convolves:
            scale, shift, low, high = _lead_transform(lead, channel)
            depthwise.pad(source, padded, shape, scale, shift, low, high)
            target = start(out) + (len(lead.states) + channel) * out_count
            ahead = target, source + count
            depthwise.convolve(padded, start(weights) + channel * taps, offsets, z, shape, ahead)
            _normalise(z, target, out_count, tail, channel)


@kernel
def forward(x: Any, lead: Any, weights: Any, tail: Any, shape: Any, out: Any, threads: int) -> None:
    for thread in prange(threads):
        _forward_share(
            x,
            NormAct(*lead),
            weights,
            NormAct(*tail),
            Geometry(*shape),
            out,
            np.intp(thread),
            threads,
        )


@helper
def _through_norm(
    z: Any, upstream: Any, rows: int, length: int, out: Any, pitch: int, step: NormAct, channel: int
) -> None:
    states, epsilon, low, high, batch_statistics = step
    state = start(states) + channel * norm.STATE_SIZE
    norm.parameter_gradients(z, upstream, rows * length, state, epsilon, low, high)
    norm.input_gradient(
        z, upstream, rows, length, out, pitch, state, epsilon, low, high, batch_statistics
    )


@helper
def _add(values: Any, out: Any, count: int) -> None:
    for index in range(count):
        out[index] += values[index]


@worker
def _backward_share(
    x: Any,
    lead: NormAct,
    weights: Any,
    tail: NormAct,
    shape: Geometry,
    upstream: Any,
    dx: Any,
    dweights: Any,
    thread: int,
    threads: int,
) -> None:
    channels, count = x.shape
    out_count, taps, convolves = upstream.shape[1], len(shape.shifts), len(tail.states) > 0
    phases, rows, length = shape.stride**2, shape.out_height, shape.out_row
    zeros = np.zeros(convolves * (phases + 1) * shape.phase_size + LANES, np.float32)
    results = np.empty(convolves * phases * out_count + STRIP + LANES, np.float32)
    offsets, sums = np.empty(taps, np.intp), np.empty((2 * taps + 1) * LANES, np.float32)
    scratch = offsets, np.empty(taps, np.float32), sums
    for channel in range(channels * thread // threads, channels * (thread + 1) // threads):
        source, target = start(x) + channel * count, start(dx) + channel * count
        gradient = start(upstream) + channel * out_count
        if convolves:
            padded, z = aligned(zeros), aligned(results)
            dz, own_weights = padded + phases * shape.phase_size, start(weights) + channel * taps
            scale, shift, low, high = _lead_transform(lead, channel)
            depthwise.pad(source, padded, shape, scale, shift, low, high)
            from_tail = gradient + len(lead.states) * out_count
            depthwise.convolve(padded, own_weights, offsets, z, shape, (from_tail,))
            _through_norm(z, from_tail, rows, length, dz + shape.margin, shape.pitch, tail, channel)
            dtaps = start(dweights) + channel * taps
            for phase in range(phases):
                part = phase * out_count
                ahead = gradient, source + (count + part), target + part
                depthwise.phase_gradients(
                    padded, dz, own_weights, phase, scratch, z + part, dtaps, shape, ahead
                )
            if len(lead.states):
                _add(gradient, z, count)
                gradient = z
            elif phases == 1:
                copy(z, target, count)
            else:
                depthwise.interleave(z, target, shape)
        if len(lead.states):
            _through_norm(source, gradient, 1, count, target, count, lead, channel)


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
            NormAct(*lead),
            weights,
            NormAct(*tail),
            Geometry(*shape),
            upstream,
            dx,
            dweights,
            np.intp(thread),
            threads,
        )
