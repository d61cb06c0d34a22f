"""Turning photos and video into a model-labelled data set."""

import logging
import os
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.progress import counted
from yolo_ghost.core.results import LabelResult
from yolo_ghost.core.signals import deferred_stop
from yolo_ghost.core.storage import claim_folder, shortened, writing
from yolo_ghost.core.structures import Annotations, Record
from yolo_ghost.data.writers import writer_for
from yolo_ghost.inference.detector import Detector, Outcome, video_frames
from yolo_ghost.inference.postprocess import NmsOptions
from yolo_ghost.inference.result import Result
from yolo_ghost.media.frames import Frame, StillImage
from yolo_ghost.media.images import encode_image, portable_image
from yolo_ghost.media.sources import Source, grouped, public_name

log = logging.getLogger(__name__)

_UNSAFE = re.compile(r'[\s\\/#%?"<>|:*\0-\x1f\x7f\ud800-\udfff]')


class _Labelled(NamedTuple):
    found: Result
    # The image's file.
    content: bytes
    suffix: str


class _Stems:
    """Label files go by their image's stem, so no two images may share one, in any case."""

    def __init__(self) -> None:
        # The class lists would pass for the labels of images with these stems.
        self._asked = Counter(["classes", "labelmap"])

    def unused(self, stem: str) -> str:
        key, chosen = stem.casefold(), stem
        while self._asked[chosen.casefold()]:
            self._asked[key] += 1
            chosen = f"{stem}-{self._asked[key]}"
        self._asked[chosen.casefold()] = 1
        return chosen


def _flat_stem(source: Source) -> str:
    """Its path below the folder that was given, as one word that lists and URLs can hold."""
    stem = _UNSAFE.sub("_", os.path.splitext(source.output)[0])
    return shortened(stem).lstrip(".") or "_"


def _every_nth(frames: Iterable[Any], every: int) -> Iterator[Frame]:
    """A live source skips frames, so the first one that is due is taken."""
    due = 0
    for frame in frames:
        if frame.index >= due:
            due = frame.index + every
            yield frame


class Labelling:
    """One run. With `only`, the data set has those classes alone."""

    def __init__(
        self, detector: Detector, selection: NmsOptions, out: Path, kind: str, every: int
    ) -> None:
        if every < 1:
            raise InputError(f"every must be at least 1, not {every}")
        self.detector, self.selection, self.out, self.every = detector, selection, out, every
        self._kept = sorted(set(selection.only or range(len(detector.names))))
        self.names = tuple(detector.names[label] for label in self._kept)
        self._writer = writer_for(kind, self.names)
        claim_folder(out)
        self._records: list[Record] = []
        self._stems = _Stems()
        self._failures = 0

    def run(self, sources: Sequence[Source], missing: Sequence[InputError]) -> LabelResult:
        """A run that is stopped, as one on a camera has to be, leaves a whole data set."""
        for error in missing:
            self._fail(error)
        with deferred_stop() as stop, closing(self._named(sources)) as labelled:
            try:
                for name, done in labelled:
                    self._add(name, done)
                    if stop.requested:
                        log.info("%s has the first %d images.", self.out, len(self._records))
                        break
            finally:
                self._write_labels()
        if not self._records:
            raise InputError(f"{self.out}: not written, because no image could be read")
        boxes = sum(len(record.annotations) for record in self._records)
        if not boxes:
            log.warning("Nothing was found, so there are no boxes yet; try a lower --conf.")
        return LabelResult(self.out, self.names, len(self._records), boxes, self._failures)

    def _fail(self, error: InputError) -> None:
        self._failures += 1
        log.error("%s", error)

    def _named(self, sources: Sequence[Source]) -> Generator[tuple[str, _Labelled]]:
        for group in grouped(sources):
            total = len(group) if len(group) > 1 else None
            title = "images" if total else public_name(group[0].location)
            video = group[0].kind != "image" and self._stems.unused(_flat_stem(group[0]))
            with closing(self._detect(group)) as outcomes:
                for source, done in zip(cycle(group), counted(outcomes, title, total)):
                    if isinstance(done, InputError):
                        self._fail(done)
                        continue
                    # By such a name, a split keeps the frames of one video on one side.
                    stem = f"{video}_frame_{done.found.frame:06}" if video else _flat_stem(source)
                    yield self._stems.unused(stem) + done.suffix, done

    def _detect(self, group: list[Source]) -> Generator[_Labelled | InputError]:
        if group[0].kind == "image":
            stills = (StillImage(source.location) for source in group)
            yield from self.detector.detect_frames(stills, self.selection, self._encode)
            return
        try:
            with closing(video_frames(group[0], self.detector.threads)) as frames:
                chosen = _every_nth(frames, self.every)
                yield from self.detector.detect_frames(chosen, self.selection, self._encode)
        except InputError as error:
            yield error

    def _encode(self, frame: Frame, outcome: Outcome) -> _Labelled | InputError:
        if isinstance(outcome, InputError):
            return outcome
        found = Result.of(frame, *outcome, self.selection.max_detections)
        if isinstance(frame, StillImage):
            try:
                return _Labelled(found, *portable_image(frame.image))
            except InputError as error:
                return error
        return _Labelled(found, encode_image(frame.picture().pixels, ".jpg"), ".jpg")

    def _add(self, name: str, done: _Labelled) -> None:
        found = done.found
        self.detector.warn_if_capped(found, "--max-detections")
        self.detector.advise_tiles(found, "--tile")
        self._write(f"{self._writer.image_folder}/{name}", done.content)
        boxes = Annotations.of(found.xyxy, np.searchsorted(self._kept, found.labels))
        self._records.append(Record(name, len(self._records) + 1, found.width, found.height, boxes))

    def _write_labels(self) -> None:
        if self._records:
            for path, text in self._writer.label_files(self._records, self.names):
                self._write(path, text.encode())

    def _write(self, name: str, content: bytes) -> None:
        path = self.out / name
        with writing(path), path.open("xb") as file:
            file.write(content)
