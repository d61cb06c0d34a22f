"""What every runtime offers."""

from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.concurrency import usable_cores
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.structures import Candidates
from yolo_ghost.media.pixels import Pixels

# `auto` lets a runtime compute in a reduced type where the hardware is faster in it.
Precision = Literal["auto", "float32"]


class Compute(NamedTuple):
    """Where and how a runtime is asked to compute. Without `threads`, it takes every core."""

    device: str | None = None
    precision: Precision = "auto"
    threads: int | None = None

    @property
    def cores(self) -> int:
        return min(usable_cores(), self.threads or usable_cores())


class Runtime(Protocol):
    name: str
    spec: ModelSpec
    # For many images: how many threads should call at once, each with how many images.
    streams: int
    batch: int

    def __call__(
        self, images: list[Pixels], side_by_side: bool = False, conf: float | None = None
    ) -> list[Candidates]:
        """The images have one size. `side_by_side` says that other calls share the cores.

        With `conf`, candidates that cannot be selected at that score may be left out.
        """


def graph_input(image: Pixels, spec: ModelSpec) -> Any:
    """A batch of one image, as the model's ONNX or OpenVINO graph takes it."""
    if spec.static:
        return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)
    return np.ascontiguousarray(image[None])


def unbatched(boxes: Floats, objectness: Floats, classes: Floats) -> list[Candidates]:
    images = zip(boxes, objectness, classes, strict=True)
    return [Candidates(b, o.reshape(-1), c) for b, o, c in images]
