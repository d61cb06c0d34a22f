"""The detector that users call. Evaluation and training's validation go through it too."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import cv2

from yolo_ghost.core import limits
from yolo_ghost.core.concurrency import ordered_map
from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.names import match_names
from yolo_ghost.core.spec import validated
from yolo_ghost.core.storage import PathLike
from yolo_ghost.core.structures import Detections
from yolo_ghost.inference.postprocess import NmsOptions, select
from yolo_ghost.inference.runtimes.base import Precision, Runtime
from yolo_ghost.inference.runtimes.choice import open_runtime
from yolo_ghost.media.frames import Frame, StillImage
from yolo_ghost.media.images import DecodedImage
from yolo_ghost.media.preprocess import Placement
from yolo_ghost.media.sources import Source, expand, grouped

F = TypeVar("F", bound=Frame)
R = TypeVar("R")
# What came of a frame: its detections with its upright width and height, or why it failed.
Outcome = tuple[Detections, tuple[int, int]] | InputError


class Detector:
    """A model file or export, ready to run. It may be called from several threads."""

    def __init__(
        self,
        model: PathLike | Runtime | None = None,
        runtime: str = "auto",
        device: str | None = None,
        size: int | str | tuple[int, int] | None = None,
        threads: int | None = None,
        precision: Precision = "auto",
    ) -> None:
        """`threads` caps the cores that it uses. "float32" turns reduced `precision` off."""
        if not callable(model):
            model = open_runtime(model, runtime, device, precision, threads)
        self.runtime, self.threads = model, threads
        if threads:
            cv2.setNumThreads(min(threads, cv2.getNumThreads()))
        self.spec = self.runtime.spec.resized(size)

    @property
    def names(self) -> tuple[str, ...]:
        return self.spec.names

    def __call__(
        self, image: Any, conf: float | None = None, iou: float | None = None, **options: Any
    ) -> Detections:
        """Detect in a path, a PIL image or an RGB array.

        The other options are `only` (class names), `nms` ("iou" or "diou") and `max_detections`.
        """
        still, selection = StillImage(image), self.selection(conf=conf, iou=iou, **options)
        return _detections(still, self._detect([still], selection, False)[0])

    def stream(
        self,
        source: PathLike | int,
        conf: float | None = None,
        iou: float | None = None,
        **options: Any,
    ) -> Iterator[Detections]:
        """Detections for each frame of a video, camera or stream, or each image of a folder."""
        selection = self.selection(conf=conf, iou=iou, **options)
        for group in grouped(expand(source)):
            yield from self.detect_sources(group, selection, _detections)

    def selection(self, only: Sequence[str] | str | None = None, **options: Any) -> NmsOptions:
        values = {key: value for key, value in options.items() if value is not None}
        if only is not None:
            names = [only] if isinstance(only, str) else only
            values["only"] = [self._label(name) for name in names]
        return validated(NmsOptions, values, "options")

    def _label(self, name: str) -> int:
        label = match_names([str(name)], self.names)[0]
        if label < 0:
            raise InputError(f"the model has no class {name!r}; {suggest(str(name), self.names)}")
        return label

    def detect_sources(
        self,
        group: Sequence[Source],
        selection: NmsOptions,
        finish: Callable[[Any, Outcome], R],
        side_by_side: bool = True,
    ) -> Generator[R, None, None]:
        """As `detect_frames`, for several images or for one video or camera."""
        if group[0].kind == "image":
            stills = (StillImage(source.location) for source in group)
            many = side_by_side and len(group) > 2
            yield from self.detect_frames(stills, selection, finish, many)
            return
        with closing(video_frames(group[0])) as frames:
            first = next(frames)
            # A live source's frames go one at a time, so that each is as fresh as it can be.
            many = side_by_side and not first.live
            yield from self.detect_frames(chain([first], frames), selection, finish, many)

    def detect_frames(
        self,
        frames: Iterable[F],
        selection: NmsOptions,
        finish: Callable[[F, Outcome], R],
        side_by_side: bool = True,
    ) -> Iterator[R]:
        """Yields `finish(frame, outcome)` for each frame, in order.

        With `side_by_side`, each of several threads decodes, detects and finishes its own frames.
        Throughput is higher than with all cores on one frame, and so is latency.
        """
        streams, batch = (self.runtime.streams, self.runtime.batch) if side_by_side else (1, 1)
        remaining = iter(frames)
        if (first := next(remaining, None)) is None:
            return
        # `ordered_map` holds two batches for each thread and one more, while the next is filled.
        room = limits.FRAME_BYTES_IN_FLIGHT // max(1, first.held_bytes)
        streams = max(1, min(streams, room // 2 - 1))
        batch_bytes = limits.FRAME_BYTES_IN_FLIGHT // (2 * streams + 2)
        batches = _batches(chain([first], remaining), batch, batch_bytes)

        def work(chunk: list[F]) -> list[R]:
            return list(map(finish, chunk, self._detect(chunk, selection, streams > 1)))

        for results in ordered_map(work, batches, streams):
            yield from results

    def _placement(self, picture: DecodedImage) -> Placement:
        """Non-square pixels are stretched for the network; the boxes come back in stored pixels."""
        shown_width = max(1, round(picture.width * picture.pixel_aspect))
        shown = Placement.of(shown_width, picture.height, self.spec)
        return replace(shown, original=(picture.width, picture.height))

    def _detect(
        self, frames: Sequence[Frame], selection: NmsOptions, side_by_side: bool
    ) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        by_canvas = defaultdict(list)
        for index, frame in enumerate(frames):
            try:
                picture = frame.picture(self.spec.size, self.spec.resize == "stretch")
            except InputError as error:
                outcomes[index] = error
                continue
            placement = self._placement(picture)
            by_canvas[placement.canvas].append((index, placement, placement.place(picture.pixels)))
        # A runtime that is given `conf` may also cut the candidates to their usual number.
        conf = selection.conf if selection.max_candidates <= limits.CANDIDATES else None
        for group in by_canvas.values():
            results = self.runtime([pixels for _, _, pixels in group], side_by_side, conf)
            for (index, placement, _), candidates in zip(group, results, strict=True):
                found = select(candidates, placement, self.names, selection)
                outcomes[index] = found, placement.original
        return [outcomes[index] for index in range(len(frames))]


def _batches(frames: Iterable[F], most_frames: int, most_bytes: int) -> Iterator[list[F]]:
    """If `frames` fails, those before the failure are given first."""
    batch: list[F] = []
    held = 0
    try:
        for frame in frames:
            size = frame.held_bytes
            batch.append(frame)
            held += size
            if len(batch) == most_frames or held + size > most_bytes:
                yield batch
                batch, held = [], 0
    except InputError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def _detections(_: Frame, outcome: Outcome) -> Detections:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome[0]


def video_frames(source: Source) -> Generator[Any, None, None]:
    """PyAV is imported only now, so that a photo does not wait for it."""
    from yolo_ghost.media.live import source_frames

    return source_frames(source)
