"""What a detector gives its user: the detections, and the image that they are in."""

from dataclasses import dataclass, field

import numpy as np

from yolo_ghost.core.boxes import fit_scale, scaled
from yolo_ghost.core.spec import validated
from yolo_ghost.core.structures import Detections
from yolo_ghost.media.drawing import Labels, Style, draw_detections
from yolo_ghost.media.frames import Frame
from yolo_ghost.media.images import encode_image
from yolo_ghost.media.originals import Original
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.preprocess import resize

NOTEBOOK_SIZE = 1280, 1280


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Result(Detections):
    """`source` is None for an image in memory, and `frame` and `time` are for a still one."""

    source: str | None
    frame: int | None
    time: float | None
    width: int
    height: int
    # Whether `max_detections` was reached, so that objects may be missing.
    capped: bool
    original: Original = field(repr=False)

    @classmethod
    def of(cls, frame: Frame, found: Detections, size: tuple[int, int], cap: int) -> Result:
        return cls(
            found.xyxy,
            found.scores,
            found.labels,
            found.names,
            found.tracks,
            source=frame.source,
            frame=frame.index,
            time=None if frame.time is None else float(frame.time),
            width=size[0],
            height=size[1],
            capped=len(found) >= cap,
            original=Original.of(frame),
        )

    @property
    def image(self) -> Pixels:
        """Upright RGB at full size, decoded on first use."""
        return self.original.pixels

    def draw(self, line_width: int | None = None, labels: Labels | bool = "auto") -> Pixels:
        """A copy of the image with the boxes. `labels` is "auto", "full", "name" or "none"."""
        kind = {True: "auto", False: "none"}[labels] if isinstance(labels, bool) else labels
        style = validated(Style, {"line_width": line_width, "labels": kind}, "draw")
        return draw_detections(self.image, self, style=style)

    def crops(self) -> list[Pixels]:
        """For each detection, a copy of every pixel that its box touches."""
        starts = np.floor(self.xyxy[:, :2]).clip(0).astype(int)
        ends = np.ceil(self.xyxy[:, 2:]).astype(int)
        corners = np.hstack([starts, ends]).tolist()
        return [self.image[top:bottom, left:right].copy() for left, top, right, bottom in corners]

    def _repr_png_(self) -> bytes:
        """What a notebook shows. It is stored in the notebook, so a large image is shrunk."""
        size = self.width, self.height
        scale = min(1, fit_scale(size, NOTEBOOK_SIZE))
        pixels = resize(self.image, *scaled(size, scale))
        return encode_image(draw_detections(pixels, self, scale), ".png")
