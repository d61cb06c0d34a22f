"""Running a detector over sources, and writing its drawings and JSON Lines."""

import json
import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.progress import counted
from yolo_ghost.core.storage import unused, writing
from yolo_ghost.core.structures import Detections
from yolo_ghost.inference.detector import Detector, Outcome
from yolo_ghost.inference.postprocess import NmsOptions
from yolo_ghost.media.drawing import draw_detections
from yolo_ghost.media.frames import Frame, StillImage
from yolo_ghost.media.images import encode_image
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.signature import SIGNATURE, sign
from yolo_ghost.media.sources import Source, grouped, public_name

log = logging.getLogger(__name__)

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff")


class _FrameResult(NamedTuple):
    frame: Any
    found: Detections
    size: tuple[int, int]
    drawn: Pixels | None = None
    # A still image's drawing, as a file.
    encoded: bytes = b""


@dataclass
class PredictionRun:
    """One run. `out` is None for no drawings; `show` returns False when the viewer has quit."""

    detector: Detector
    selection: NmsOptions
    out: Path | None
    write_line: Callable[[str], object] | None = None
    show: Callable[[Pixels, bool], bool] | None = None
    frames: int = 0
    detections: int = 0
    failures: int = 0
    capped: bool = False

    def run(self, sources: Sequence[Source]) -> None:
        for group in grouped(sources):
            total = len(group) if len(group) > 1 else None
            label = "images" if total else public_name(group[0].location)
            with ExitStack() as stack:
                writer = None
                results = counted(stack.enter_context(closing(self._detect(group))), label, total)
                for source, done in zip(cycle(group), results):
                    if isinstance(done, InputError):
                        self.fail(done)
                        continue
                    if self.out and done.encoded:
                        path = unused(self.out / _drawing_name(source.output))
                        with writing(path), path.open("xb") as file:
                            file.write(done.encoded)
                    elif self.out and done.drawn is not None:
                        frame = done.frame
                        writer = writer or _video_writer(self.out / source.output, frame, stack)
                        writer.write(done.drawn, frame.time, frame.duration, frame.pixel_aspect)
                    self._record(source, done)

    def fail(self, error: InputError) -> None:
        self.failures += 1
        log.error("%s", error)

    def _detect(self, group: list[Source]) -> Generator[_FrameResult | InputError, None, None]:
        # A viewer may wait for a key, while whole drawings would pile up behind it.
        many = not self.show
        try:
            yield from self.detector.detect_sources(group, self.selection, self._draw, many)
        except InputError as error:
            yield error

    def _draw(self, frame: Frame, outcome: Outcome) -> _FrameResult | InputError:
        if isinstance(outcome, InputError):
            return outcome
        if not (self.out or self.show):
            return _FrameResult(frame, *outcome)
        drawn = draw_detections(frame.picture().pixels, outcome[0])
        if not (self.out and isinstance(frame, StillImage)):
            return _FrameResult(frame, *outcome, drawn)
        encoded = encode_image(drawn, _drawing_name(frame.image).suffix) + SIGNATURE
        return _FrameResult(frame, *outcome, drawn if self.show else None, encoded)

    def _record(self, source: Source, done: _FrameResult) -> None:
        self.frames += 1
        self.detections += len(done.found)
        if len(done.found) == self.selection.max_detections and not self.capped:
            self.capped = True
            log.warning(
                "%s: reached the cap of %d detections, so objects may be missing there and in "
                "later images; raise --max-detections",
                public_name(source.location),
                len(done.found),
            )
        index = getattr(done.frame, "index", None)
        if self.write_line:
            line = {"source": public_name(source.location), "frame": index}
            line |= {"width": done.size[0], "height": done.size[1]}
            self.write_line(json.dumps(line | {"detections": done.found.to_json()}) + "\n")
        if self.show and done.drawn is not None and not self.show(done.drawn, index is None):
            raise KeyboardInterrupt


def _video_writer(name: Path, first: Any, stack: ExitStack) -> Any:
    from yolo_ghost.media.writer import VideoWriter

    path = unused(name.with_suffix(".mp4"))
    stack.callback(sign, path)
    return stack.enter_context(VideoWriter(path, first.sound))


def _drawing_name(name: str) -> Path:
    path = Path(name)
    return path if path.suffix.lower() in _KEPT_SUFFIXES else path.with_name(f"{path.name}.jpg")
