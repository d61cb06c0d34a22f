"""Scaling up the channels that are too faint for one fixed scale. In floats, nothing changes.

Batch norm lets a channel shrink in training, as long as the weights that read it grow. Large
depthwise weights therefore show which channels are faint, without any data.
"""

from collections.abc import Iterator

import numpy as np

from yolo_ghost.core.boxes import Floats
from yolo_ghost.inference.native.plan import Map, Step
from yolo_ghost.inference.native.quantise import LEAST_GAIN

# What a faint channel's largest depthwise weight becomes.
LARGEST_TAP = LEAST_GAIN - 0.01


def _readers(steps: list[Step], x: Map) -> Iterator[Step]:
    for step in steps:
        if any(map(x.overlaps, step.reads)):
            yield step


def _can_undo(steps: list[Step], x: Map) -> bool:
    """Whether all that reads a map can undo a scale for each of its channels."""
    for step in _readers(steps, x):
        sources = [source for part in step.parts for source in part.sources if source.overlaps(x)]
        if len(sources) < sum(map(x.overlaps, step.reads)) or set(sources) - {x, x.root}:
            return False
        averages = step.kind == "mean" and not step.tail and step.source is x
        if step.weight is None and not (averages and _can_undo(steps, step.out)):
            return False
    return not x.exposed


def _undo(steps: list[Step], x: Map, factors: Floats) -> None:
    for step in _readers(steps, x):
        if step.weight is None:
            _undo(steps, step.out, factors)
            continue
        divisors = [np.ones(source.channels, np.float32) for source in step.sources]
        for source, divisor in zip(step.sources, divisors, strict=True):
            if source.overlaps(x):
                divisor[x.start - source.start :][: x.channels] = factors
        shape = (-1, 1, 1, 1) if step.kind == "depthwise" else (1, -1, 1, 1)
        step.weight = step.weight / np.concatenate(divisors).reshape(shape)
        if step.rider and step.source is x:
            step.rider.tail.insert(0, ("Shrink", 1 / factors))


def equalise(steps: list[Step]) -> None:
    for step in steps:
        x = step.out
        if step.weight is None or step.bias is None or set(step.operators) - {"Relu"}:
            continue
        readers = [reader for reader in steps if reader.kind == "depthwise" and reader.source is x]
        taps = [np.abs(np.asarray(reader.weight)).max((1, 2, 3)) for reader in readers]
        if taps and _can_undo(steps, x):
            factors = (np.max(taps, 0) / LARGEST_TAP).clip(1)
            step.weight, step.bias = step.weight * factors[:, None, None, None], step.bias * factors
            _undo(steps, x, factors)
            for reader in readers:
                reader.equalised = True
