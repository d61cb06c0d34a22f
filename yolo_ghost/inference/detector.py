"""The detector that users call. Evaluation and training's validation go through it too."""

import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, overload

import cv2
import numpy as np

from yolo_ghost.core import limits
from yolo_ghost.core.boxes import fit_scale, sizes
from yolo_ghost.core.concurrency import ordered_map
from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.names import match_names
from yolo_ghost.core.spec import validated
from yolo_ghost.core.storage import PathLike
from yolo_ghost.core.structures import Detections
from yolo_ghost.inference.postprocess import MAX_DETECTIONS, NmsOptions, select, suppress
from yolo_ghost.inference.result import Result
from yolo_ghost.inference.runtimes.base import Precision, Runtime
from yolo_ghost.inference.runtimes.choice import open_runtime
from yolo_ghost.inference.seams import join_tiles
from yolo_ghost.inference.tracking import FAINT_SHARE, Tracker
from yolo_ghost.media.frames import Frame, StillImage
from yolo_ghost.media.images import DecodedImage
from yolo_ghost.media.originals import Recording
from yolo_ghost.media.preprocess import Placement
from yolo_ghost.media.sources import Source, expand, grouped
from yolo_ghost.media.tiles import Tile, tile_windows

log = logging.getLogger(__name__)

# What came of a frame: its detections with its upright width and height, or why it failed.
Outcome = tuple[Detections, tuple[int, int]] | InputError

TILED_DETECTIONS = 3000
# Tiles are advised for an image shrunk below this scale, unless all its boxes keep this side.
ADVISED_SCALE, ADVISED_SIDE = 0.2, 64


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
        tile: bool | None = None,
        tile_size: int | None = None,
    ) -> None:
        """`threads` caps the cores that it uses. "float32" turns reduced `precision` off.

        With `tile`, large images are seen in overlapping tiles of `tile_size` of their pixels.
        By default they are if the model was trained so.
        """
        if not callable(model):
            model = open_runtime(model, runtime, device, precision, threads)
        self.runtime, self.threads = model, threads
        if threads:
            cv2.setNumThreads(min(threads, cv2.getNumThreads()))
        self.spec = self.runtime.spec.resized(size).tiled(tile, tile_size)
        self._advises_tiles = tile is None and not self.spec.tile
        self._warned_of_cap = False

    @property
    def names(self) -> tuple[str, ...]:
        return self.spec.names

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        image: list[Any] | tuple[Any, ...],
        conf: float | None = None,
        iou: float | None = None,
        **options: Any,
    ) -> list[Result]: ...

    @overload
    def __call__(
        self, image: Any, conf: float | None = None, iou: float | None = None, **options: Any
    ) -> Result: ...

    def __call__(
        self, image: Any, conf: float | None = None, iou: float | None = None, **options: Any
    ) -> Result | list[Result]:
        """Detect in a path, an image file's bytes, a PIL image, an RGB array or a tensor.

        A list of these, or a batch of four dimensions, gives a list. The other options are
        `only` (class names), `nms` ("iou" or "diou") and `max_detections`.
        """
        selection = self.selection(conf=conf, iou=iou, **options)
        is_list = isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4
        images = image if is_list else [image]
        stills, finish = map(StillImage.of, images), partial(_result, selection)
        results: list[Result] = []
        with closing(self.detect_frames(stills, selection, finish, len(images) > 1)) as outcomes:
            for found in outcomes:
                if isinstance(found, InputError):
                    raise InputError(f"item {len(results)}: {found}") if is_list else found
                self.warn_if_capped(found, "max_detections")
                self.advise_tiles(found, "Detector(tile=True)")
                results.append(found)
        return results if is_list else results[0]

    def stream(
        self,
        source: PathLike | int,
        conf: float | None = None,
        iou: float | None = None,
        track: bool = False,
        **options: Any,
    ) -> Iterator[Result]:
        """A result for each frame of a video, camera or stream, or each image of a folder.

        With `track`, each result has `tracks`: an id for each detection, or -1 while it has none.
        """
        selection = self.selection(conf=conf, iou=iou, **options)
        for group in grouped(expand(source), track):
            recording = Recording(group[0].location, self.threads)
            results = self.results(group, selection, lambda found: found, track=track)
            with closing(results):
                for found in results:
                    if isinstance(found, InputError):
                        raise found
                    self.warn_if_capped(found, "max_detections")
                    self.advise_tiles(found, "Detector(tile=True)")
                    yield _released(found, recording)

    def results[R](
        self,
        group: Sequence[Source],
        selection: NmsOptions,
        finish: Callable[[Result | InputError], R],
        side_by_side: bool = True,
        track: bool = False,
    ) -> Generator[R]:
        """As `detect_sources`, but `finish` is given each frame's result, or why it failed."""
        if track:
            return self._tracked(group, selection, finish, side_by_side)

        def finish_frame(frame: Frame, outcome: Outcome) -> R:
            return finish(_result(selection, frame, outcome))

        return self.detect_sources(group, selection, finish_frame, side_by_side)

    def _tracked[R](
        self,
        group: Sequence[Source],
        selection: NmsOptions,
        finish: Callable[[Result | InputError], R],
        side_by_side: bool,
    ) -> Generator[R]:
        """Frames are detected side by side, and then tracked and finished in order."""
        tracker = Tracker(selection.conf)
        with_faint = selection.model_copy(update={"conf": FAINT_SHARE * selection.conf})
        with closing(self.results(group, with_faint, lambda found: found, side_by_side)) as results:
            for found in results:
                if not isinstance(found, InputError):
                    # If the cap cut only faint boxes, no object is missing.
                    if found.capped and found.scores[-1] < selection.conf:
                        found = replace(found, capped=False)
                    found = tracker(found)
                    # A `conf` that the user gave holds for every box that they get.
                    if "conf" in selection.model_fields_set:
                        found = found[found.scores >= selection.conf]
                yield finish(found)

    def advise_tiles(self, found: Result, option: str) -> None:
        """Once for each detector, and only if the user has not chosen."""
        scale = fit_scale((found.width, found.height), self.spec.size)
        if not self._advises_tiles or scale >= ADVISED_SCALE:
            return
        if not len(found) or sizes(found.xyxy).max(1).min() * scale < ADVISED_SIDE:
            self._advises_tiles = False
            log.warning(
                "%s: is shrunk to 1/%.0f of its size for the network, so small objects are "
                "missed; %s finds them",
                found.source or "an image",
                1 / scale,
                option,
            )

    def warn_if_capped(self, found: Result, option: str) -> None:
        """Once for each detector. Whoever lowers the cap wants only the best few."""
        if found.capped and len(found) >= MAX_DETECTIONS and not self._warned_of_cap:
            self._warned_of_cap = True
            log.warning(
                "%s: reached the cap of %d detections, so objects may be missing there and in "
                "later images; raise %s",
                found.source or "an image",
                len(found),
                option,
            )

    def selection(self, only: Sequence[str] | str | None = None, **options: Any) -> NmsOptions:
        values = {key: value for key, value in options.items() if value is not None}
        if self.spec.tile:
            values.setdefault("max_detections", TILED_DETECTIONS)
        if only is not None:
            names = [only] if isinstance(only, str) else only
            values["only"] = [self._label(name) for name in names]
        return validated(NmsOptions, values, "options")

    def _label(self, name: str) -> int:
        label = match_names([str(name)], self.names)[0]
        if label < 0:
            raise InputError(f"the model has no class {name!r}; {suggest(str(name), self.names)}")
        return label

    def detect_sources[R](
        self,
        group: Sequence[Source],
        selection: NmsOptions,
        finish: Callable[[Any, Outcome], R],
        side_by_side: bool = True,
    ) -> Generator[R]:
        """As `detect_frames`, for several images or for one video or camera."""
        if group[0].kind == "image":
            stills = (StillImage(source.location) for source in group)
            many = side_by_side and len(group) > 2
            yield from self.detect_frames(stills, selection, finish, many)
            return
        with closing(video_frames(group[0], self.threads)) as frames:
            first = next(frames)
            # A live source's frames go one at a time, so that each is as fresh as it can be.
            many = side_by_side and not first.live
            yield from self.detect_frames(chain([first], frames), selection, finish, many)

    def detect_frames[F: Frame, R](
        self,
        frames: Iterable[F],
        selection: NmsOptions,
        finish: Callable[[F, Outcome], R],
        side_by_side: bool = True,
    ) -> Generator[R]:
        """Yields `finish(frame, outcome)` for each frame, in order.

        With `side_by_side`, each of several threads decodes, detects and finishes its own frames.
        Throughput is higher than with all cores on one frame, and so is latency. Tiled frames
        go one at a time, since each is decoded in full, and their tiles go side by side.
        """
        if self.spec.tile:
            return (finish(frame, self._detect_in_tiles(frame, selection)) for frame in frames)
        return self._detect_whole(frames, selection, finish, side_by_side)

    def _detect_in_tiles(self, frame: Frame, selection: NmsOptions) -> Outcome:
        try:
            picture = frame.picture()
            windows = tile_windows(picture, self.spec, frame.source or "an image")
        except InputError as error:
            return error
        cap = selection.max_detections
        share = min(cap, max(MAX_DETECTIONS, cap // len(windows)))
        for_tile = selection.model_copy(update={"max_detections": share})
        tiles = (Tile(picture, window) for window in windows)
        found = list(self._detect_whole(tiles, for_tile, _in_whole_image, len(windows) > 2))
        joined = join_tiles(found, windows.astype(np.float32))
        joined = joined[joined.scores >= selection.conf]
        kept = suppress(joined.xyxy, joined.labels, selection)
        return joined[kept], (picture.width, picture.height)

    def _detect_whole[F: Frame, R](
        self,
        frames: Iterable[F],
        selection: NmsOptions,
        finish: Callable[[F, Outcome], R],
        side_by_side: bool,
    ) -> Generator[R]:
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
            return list(
                map(finish, chunk, self._detect(chunk, selection, streams > 1), strict=True)
            )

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


def _batches[F: Frame](frames: Iterable[F], most_frames: int, most_bytes: int) -> Iterator[list[F]]:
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


def _in_whole_image(tile: Tile, outcome: Outcome) -> Detections:
    assert not isinstance(outcome, InputError)
    return replace(outcome[0], xyxy=outcome[0].xyxy + np.tile(tile.window[:2], 2).astype("f4"))


def _result(selection: NmsOptions, frame: Frame, outcome: Outcome) -> Result | InputError:
    if isinstance(outcome, InputError):
        return outcome
    return Result.of(frame, *outcome, selection.max_detections)


def _released(found: Result, recording: Recording) -> Result:
    """Without its hold on a frame that can be read again, so that a whole video's results fit."""
    frame: Any = None if found.frame is None else found.original.frame
    if frame is None or frame.live:
        return found
    return replace(found, original=recording.original(frame))


def video_frames(source: Source, threads: int | None = None) -> Generator[Any]:
    """PyAV is imported only now, so that a photo does not wait for it."""
    from yolo_ghost.media.live import source_frames

    return source_frames(source, threads)
