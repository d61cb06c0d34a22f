"""The detector that users call. Evaluation and training's validation go through it too."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, groupby
from typing import Any, TypeVar

from yolo_ghost import limits
from yolo_ghost.concurrency import ordered_map
from yolo_ghost.errors import InputError, suggest
from yolo_ghost.media.frames import Frame, Still
from yolo_ghost.media.images import Picture
from yolo_ghost.media.sources import Source, expand
from yolo_ghost.names import match_names
from yolo_ghost.postprocess import Selection, select
from yolo_ghost.preprocess import Placement
from yolo_ghost.runtimes.base import Runtime
from yolo_ghost.runtimes.choice import open_runtime
from yolo_ghost.spec import validated
from yolo_ghost.storage import PathLike
from yolo_ghost.structures import Detections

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
    ) -> None:
        self.runtime = model if callable(model) else open_runtime(model, runtime, device)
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
        still, selection = Still(image), self.selection(conf=conf, iou=iou, **options)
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
        for are_images, sources in groupby(expand(source), lambda item: item.kind == "image"):
            if are_images:
                yield from self.detect_files([item.location for item in sources], selection)
            else:
                for item in sources:
                    yield from self.detect_video(item, selection, _detections)

    def selection(self, only: Sequence[str] | str | None = None, **options: Any) -> Selection:
        values = {key: value for key, value in options.items() if value is not None}
        if only is not None:
            values["only"] = [
                self._label(name) for name in ([only] if isinstance(only, str) else only)
            ]
        return validated(Selection, values, "options")

    def _label(self, name: str) -> int:
        label = match_names([str(name)], self.names)[0]
        if label < 0:
            raise InputError(f"the model has no class {name!r}; {suggest(str(name), self.names)}")
        return label

    def detect_files(self, paths: Sequence[PathLike], selection: Selection) -> Iterator[Detections]:
        return self.detect_frames(map(Still, paths), selection, _detections, len(paths) > 2)

    def detect_video(
        self, source: Source, selection: Selection, finish: Callable[[Any, Outcome], R]
    ) -> Generator[R, None, None]:
        """A live source's frames go one at a time, so that each is as fresh as it can be."""
        with closing(video_frames(source)) as frames:
            first = next(frames)
            yield from self.detect_frames(chain([first], frames), selection, finish, not first.live)

    def detect_frames(
        self,
        frames: Iterable[F],
        selection: Selection,
        finish: Callable[[F, Outcome], R],
        side_by_side: bool = True,
    ) -> Iterator[R]:
        """What `finish` makes of each frame, in order.

        Side by side, each of several threads decodes, detects and finishes its own frames. That
        gives more frames a second than all cores on one frame, and a longer wait for each.
        """
        lanes, batch = (self.runtime.lanes, self.runtime.batch) if side_by_side else (1, 1)
        remaining = iter(frames)
        if (first := next(remaining, None)) is None:
            return
        # `ordered_map` holds two batches for each thread and one more, while the next is filled.
        room = limits.FRAME_BYTES_IN_FLIGHT // max(1, first.held_bytes)
        lanes = max(1, min(lanes, room // 2 - 1))
        batch_bytes = limits.FRAME_BYTES_IN_FLIGHT // (2 * lanes + 2)
        batches = _batches(chain([first], remaining), batch, batch_bytes)

        def work(chunk: list[F]) -> list[R]:
            return list(map(finish, chunk, self._detect(chunk, selection, lanes > 1)))

        for results in ordered_map(work, batches, lanes):
            yield from results

    def _placement(self, picture: Picture) -> Placement:
        """The network sees the picture as it is shown; the boxes are in its stored pixels."""
        shown_width = max(1, round(picture.width * picture.pixel_aspect))
        shown = Placement.of(shown_width, picture.height, self.spec)
        return replace(shown, original=(picture.width, picture.height))

    def _detect(
        self, frames: Sequence[Frame], selection: Selection, side_by_side: bool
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
        for group in by_canvas.values():
            results = self.runtime([pixels for _, _, pixels in group], side_by_side, selection.conf)
            for (index, placement, _), candidates in zip(group, results, strict=True):
                outcomes[index] = (
                    select(candidates, placement, self.names, selection),
                    placement.original,
                )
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
