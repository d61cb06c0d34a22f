"""Running a detector over sources, and writing its drawings and JSON Lines."""

import json
import logging
import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.progress import counted
from yolo_ghost.core.storage import shortened, unused, writing
from yolo_ghost.inference.detector import Detector
from yolo_ghost.inference.postprocess import NmsOptions
from yolo_ghost.inference.result import Result
from yolo_ghost.media.drawing import DEFAULT_STYLE, Style, detection_marks, draw_detections
from yolo_ghost.media.images import encode_image
from yolo_ghost.media.originals import Original
from yolo_ghost.media.photos import PhotoPainter
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.signature import SIGNATURE, sign
from yolo_ghost.media.sources import Source, grouped, public_name

log = logging.getLogger(__name__)

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff")


class _Rendered(NamedTuple):
    found: Result
    crops: Sequence[bytes] = ()
    # The drawing: for a window, as a still image's file, and for the video's encoder.
    shown: Pixels | None = None
    encoded: bytes = b""
    planes: Any = None


@dataclass
class PredictionRun:
    """One run. `out` is for drawings and `crops` for objects; None writes none.

    `show` returns False when the viewer has quit.
    """

    detector: Detector
    selection: NmsOptions
    out: Path | None
    write_line: Callable[[str], object] | None = None
    show: Callable[[Pixels, bool], bool] | None = None
    style: Style = DEFAULT_STYLE
    crops: Path | None = None
    track: bool = False
    frames: int = 0
    detections: int = 0
    failures: int = 0
    _painter: PhotoPainter = field(default_factory=PhotoPainter)

    def run(self, sources: Sequence[Source]) -> None:
        for group in grouped(sources, self.track):
            total = len(group) if len(group) > 1 else None
            label = "images" if total else public_name(group[0].location)
            with ExitStack() as stack:
                writer = None
                results = counted(stack.enter_context(closing(self._detect(group))), label, total)
                for source, done in zip(cycle(group), results):
                    if isinstance(done, InputError):
                        self.fail(done)
                        continue
                    # Crops are named after their drawing, which may have been given a number.
                    drawing = None
                    if self.out and done.encoded:
                        drawing = _write_new(self.out / _drawing_name(source.output), done.encoded)
                    elif self.out and done.planes:
                        frame: Any = done.found.original.frame
                        writer = writer or self._writer(self.out / source.output, frame, stack)
                        writer.write(done.planes, frame.time, frame.duration, frame.pixel_aspect)
                        drawing = writer.path
                    if self.crops:
                        output = os.path.relpath(drawing, self.out) if drawing else source.output
                        names = _crop_names(done.found, output)
                        for name, content in zip(names, done.crops, strict=True):
                            _write_new(self.crops / name, content)
                    self._record(done)

    def fail(self, error: InputError) -> None:
        self.failures += 1
        log.error("%s", error)

    def _writer(self, name: Path, first: Any, stack: ExitStack) -> Any:
        from yolo_ghost.media.writer import VideoWriter

        path = unused(name.with_suffix(".mp4"))
        stack.callback(sign, path)
        return stack.enter_context(VideoWriter(path, first.sound, self.detector.threads))

    def _detect(self, group: list[Source]) -> Generator[_Rendered | InputError]:
        # A viewer may wait for a key, while whole drawings would pile up behind it.
        many = not self.show
        try:
            yield from self.detector.results(group, self.selection, self._render, many, self.track)
        except InputError as error:
            yield error

    def _render(self, found: Result | InputError) -> _Rendered | InputError:
        if isinstance(found, InputError):
            return found
        if not (self.out or self.show or self.crops):
            return _Rendered(found)
        try:
            return self._render_pixels(found, found.original.frame)
        except InputError as error:
            return error

    def _render_pixels(self, found: Result, frame: Any) -> _Rendered:
        # A copy takes the decoded pixels, so that they do not wait in the queue.
        decoded = replace(found, original=Original(frame))
        is_still = found.frame is None
        suffix = _drawing_name(frame.source).suffix if is_still else ".jpg"
        objects = decoded.crops() if self.crops else []
        crops = [encode_image(crop, suffix) + SIGNATURE for crop in objects]
        shown = draw_detections(decoded.image, found, style=self.style) if self.show else None
        if not self.out:
            return _Rendered(found, crops, shown)
        marks = detection_marks((found.width, found.height), found, style=self.style)
        if is_still:
            encoded = self._painter.drawing(frame.source, marks, suffix) + SIGNATURE
            return _Rendered(found, crops, shown, encoded)
        from yolo_ghost.media.planes import Planes

        return _Rendered(found, crops, shown, planes=Planes.of(frame).paint(marks))

    def _record(self, done: _Rendered) -> None:
        found = done.found
        self.frames += 1
        self.detections += len(found)
        self.detector.warn_if_capped(found, "--max-detections")
        self.detector.advise_tiles(found, "--tile")
        if self.write_line:
            line: dict[str, Any] = {"source": found.source, "frame": found.frame}
            if found.time is not None:
                line["time"] = round(found.time, 6)
            line |= {"width": found.width, "height": found.height, "detections": found.to_json()}
            self.write_line(json.dumps(line) + "\n")
        if self.show and done.shown is not None and not self.show(done.shown, found.frame is None):
            raise KeyboardInterrupt


def _write_new(name: Path, content: bytes) -> Path:
    path = unused(name)
    with writing(path), path.open("xb") as file:
        file.write(content)
    return path


def _crop_names(found: Result, output: str) -> Iterator[Path]:
    """CLASS/IMAGE-N, or CLASS/VIDEO-FRAME-N, where N is the detection's place in the JSON."""
    name = _drawing_name(output) if found.frame is None else Path(output).with_suffix(".jpg")
    stem = shortened(name.stem) + ("" if found.frame is None else f"-{found.frame:06}")
    for place, label in enumerate(found.labels.tolist()):
        # A class's name is any text, and must not lead out of the folder.
        folder = re.sub(r"[^\w -]", "_", found.names[label].strip())[:60] or "_"
        yield folder / name.with_stem(f"{stem}-{place}")


def _drawing_name(name: str) -> Path:
    path = Path(name)
    return path if path.suffix.lower() in _KEPT_SUFFIXES else path.with_name(f"{path.name}.jpg")
