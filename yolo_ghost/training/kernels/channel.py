"""A norm and its activation, one channel at a time while it is in cache.

Where there are `weights`, their depthwise convolution comes first. The backward pass computes its
result again, which is faster than reading it from memory.
"""

from typing import Any

import numpy as np
from numba import prange

from yolo_ghost.training.kernels import depthwise, norm
from yolo_ghost.training.kernels.depthwise import Geometry
from yolo_ghost.training.kernels.norm import NormAct
from yolo_ghost.training.kernels.simd import LANES, STRIP, aligned, copy, kernel, start, worker


@worker
def _forward_share(
    x: Any, step: NormAct, weights: Any, shape: Geometry, out: Any, thread: int, threads: int
) -> None:
    channels, count = x.shape
    out_count, taps, convolves = out.shape[1], len(shape.shifts), len(weights) > 0
    zeros = np.zeros(convolves * shape.stride**2 * shape.phase_size + LANES, np.float32)
    results = np.empty(convolves * out_count + STRIP + LANES, np.float32)
    offsets = np.empty(taps, np.intp)
    for channel in range(channels * thread // threads, channels * (thread + 1) // threads):
        z = source = start(x) + channel * count
        target = start(out) + channel * out_count
        if convolves:
            padded, z, ahead = aligned(zeros), aligned(results), (target, source + count)
            depthwise.pad(source, padded, shape)
            depthwise.convolve(padded, start(weights) + channel * taps, offsets, z, shape, ahead)
        norm.measure(z, out_count, step, channel)
        norm.activate(z, target, out_count, norm.transform(step, channel))


@kernel
def forward(x: Any, step: Any, weights: Any, shape: Any, out: Any, threads: int) -> None:
    for thread in prange(threads):
        _forward_share(x, NormAct(*step), weights, Geometry(*shape), out, np.intp(thread), threads)


@worker
def _backward_share(
    x: Any,
    step: NormAct,
    weights: Any,
    shape: Geometry,
    upstream: Any,
    dx: Any,
    dweights: Any,
    thread: int,
    threads: int,
) -> None:
    channels, count = x.shape
    out_count, taps, convolves = upstream.shape[1], len(shape.shifts), len(weights) > 0
    phases, length = shape.stride**2, shape.out_row
    zeros = np.zeros(convolves * (phases + 1) * shape.phase_size + LANES, np.float32)
    results = np.empty(convolves * phases * out_count + STRIP + LANES, np.float32)
    offsets, sums = np.empty(taps, np.intp), np.empty((2 * taps + 1) * LANES, np.float32)
    scratch = offsets, np.empty(taps, np.float32), sums
    for channel in range(channels * thread // threads, channels * (thread + 1) // threads):
        source, target = start(x) + channel * count, start(dx) + channel * count
        gradient = start(upstream) + channel * out_count
        if not convolves:
            norm.add_parameter_gradients(source, gradient, count, step, channel)
            norm.input_gradient(source, gradient, target, count, count, step, channel)
            continue
        padded, z = aligned(zeros), aligned(results)
        dz = padded + phases * shape.phase_size
        own_taps, dtaps = start(weights) + channel * taps, start(dweights) + channel * taps
        depthwise.pad(source, padded, shape)
        depthwise.convolve(padded, own_taps, offsets, z, shape, (gradient,))
        norm.add_parameter_gradients(z, gradient, out_count, step, channel)
        for row in range(shape.out_height):
            first, place = row * length, dz + (shape.margin + row * shape.pitch)
            norm.input_gradient(
                z + first, gradient + first, place, length, out_count, step, channel
            )
        for phase in range(phases):
            part = phase * out_count
            ahead = source + (count + part), target + part
            depthwise.phase_gradients(
                padded, dz, own_taps, phase, scratch, z + part, dtaps, shape, ahead
            )
        if phases == 1:
            copy(z, target, count)
        else:
            depthwise.interleave(z, target, shape)


@kernel
def backward(
    x: Any, step: Any, weights: Any, shape: Any, upstream: Any, dx: Any, dweights: Any, threads: int
) -> None:
    for thread in prange(threads):
        _backward_share(
            x,
            NormAct(*step),
            weights,
            Geometry(*shape),
            upstream,
            dx,
            dweights,
            np.intp(thread),
            threads,
        )
