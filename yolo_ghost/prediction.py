"""Running a detector over sources, and writing its drawings and JSON Lines."""

import json
import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from yolo_ghost.detector import Detector, Outcome
from yolo_ghost.drawing import draw_detections
from yolo_ghost.errors import InputError
from yolo_ghost.media.frames import Frame, Still
from yolo_ghost.media.images import encode_image
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.signature import SIGNATURE, sign
from yolo_ghost.media.sources import Source, public_name
from yolo_ghost.postprocess import Selection
from yolo_ghost.progress import counted
from yolo_ghost.storage import unused, writing
from yolo_ghost.structures import Detections

log = logging.getLogger(__name__)

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff")


class _Done(NamedTuple):
    frame: Any
    found: Detections
    size: tuple[int, int]
    drawn: Pixels | None


@dataclass
class Prediction:
    """One run. `out` is None for no drawings; `show` returns False when the viewer has quit."""

    detector: Detector
    selection: Selection
    out: Path | None
    write_line: Callable[[str], object] | None = None
    show: Callable[[Pixels, bool], bool] | None = None
    frames: int = 0
    detections: int = 0
    failures: int = 0

    def run(self, sources: Sequence[Source]) -> None:
        for are_images, group in groupby(sources, lambda source: source.kind == "image"):
            if are_images:
                self._images(list(group))
            else:
                for source in group:
                    self._video(source)

    def _finish(self, frame: Frame, outcome: Outcome) -> _Done | InputError:
        if isinstance(outcome, InputError):
            return outcome
        drawn = (
            draw_detections(frame.picture().pixels, outcome[0]) if self.out or self.show else None
        )
        return _Done(frame, *outcome, drawn)

    def _record(self, source: Source, index: int | None, done: _Done) -> None:
        self.frames += 1
        self.detections += len(done.found)
        if self.write_line:
            width, height = done.size
            line = {
                "source": public_name(source.location),
                "frame": index,
                "width": width,
                "height": height,
            }
            self.write_line(json.dumps(line | {"detections": done.found.to_json()}) + "\n")
        if self.show and done.drawn is not None and not self.show(done.drawn, index is None):
            raise KeyboardInterrupt

    def fail(self, error: InputError) -> None:
        self.failures += 1
        log.error("%s", error)

    def _images(self, sources: list[Source]) -> None:
        def finish(frame: Still, outcome: Outcome) -> tuple[_Done | InputError, bytes]:
            done = self._finish(frame, outcome)
            if self.out is None or isinstance(done, InputError) or done.drawn is None:
                return done, b""
            encoded = encode_image(done.drawn, _drawing_name(frame.image).suffix) + SIGNATURE
            return done if self.show else done._replace(drawn=None), encoded

        frames = (Still(source.location) for source in sources)
        # A viewer waits for a key, while whole drawings would pile up behind it.
        side_by_side = len(sources) > 2 and not self.show
        results = self.detector.detect_frames(frames, self.selection, finish, side_by_side)
        for source, (done, encoded) in zip(
            sources, counted(results, "images", len(sources)), strict=True
        ):
            if isinstance(done, InputError):
                self.fail(done)
                continue
            if self.out:
                path = unused(self.out / _drawing_name(source.output))
                with writing(path), path.open("xb") as file:
                    file.write(encoded)
            self._record(source, None, done)

    def _video(self, source: Source) -> None:
        from yolo_ghost.media.writer import VideoWriter

        with ExitStack() as stack:
            writer = None
            results = stack.enter_context(closing(self._readable(source)))
            for done in counted(results, public_name(source.location)):
                frame = done.frame
                if self.out and writer is None:
                    path = unused((self.out / source.output).with_suffix(".mp4"))
                    stack.callback(sign, path)
                    writer = stack.enter_context(VideoWriter(path, frame.sound))
                if writer and done.drawn is not None:
                    writer.write(done.drawn, frame.time, frame.duration, frame.pixel_aspect)
                self._record(source, frame.index, done)

    def _readable(self, source: Source) -> Generator[_Done, None, None]:
        try:
            with closing(
                self.detector.detect_video(source, self.selection, self._finish)
            ) as results:
                for done in results:
                    if isinstance(done, InputError):
                        raise done
                    yield done
        except InputError as error:
            self.fail(error)


def _drawing_name(name: str) -> Path:
    path = Path(name)
    return path if path.suffix.lower() in _KEPT_SUFFIXES else path.with_name(f"{path.name}.jpg")
