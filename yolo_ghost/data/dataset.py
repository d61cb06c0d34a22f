"""A data set, opened: its classes, its records by split, and what is wrong with it."""

import gc
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import read_names
from yolo_ghost.core.storage import PathLike
from yolo_ghost.core.structures import Identifier, Record
from yolo_ghost.data.checking import make_records
from yolo_ghost.data.class_lists import account_for_lists
from yolo_ghost.data.classes import category_ids, settle_classes
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.file_kinds import Kind
from yolo_ghost.data.formats.yolo import refuse_possible_keypoints
from yolo_ghost.data.inventory import absolute
from yolo_ghost.data.layout import recognise
from yolo_ghost.data.report import group_lines, grouped, origin_lines
from yolo_ghost.data.rivals import without_rivals
from yolo_ghost.data.samples import SPLITS, Part, Problem, Sample
from yolo_ghost.data.splitting import hold_out

log = logging.getLogger(__name__)

PROBLEMS_LOGGED = 5


@dataclass(frozen=True)
class Dataset:
    path: Path
    format: str
    names: tuple[str, ...]
    category_ids: tuple[Identifier, ...]
    splits: dict[str, list[Record]]
    problems: list[Problem]
    # The files that gave the classes and each split.
    origins: dict[str, list[str]] = field(default_factory=dict)
    # Files that belong beside a data set and are no part of it, each with the reason.
    ignored: dict[str, str] = field(default_factory=dict)

    @property
    def skipped(self) -> int:
        return sum(problem.severity == "skipped" for problem in self.problems)

    def origin_lines(self) -> list[str]:
        return origin_lines(self.origins, self.ignored, _folder(self.path))

    def require_usable(self) -> None:
        if fatal := [problem for problem in self.problems if problem.severity == "fatal"]:
            more = f" ({len(fatal) - 1} more like it: see `yolo-ghost check`)" if fatal[1:] else ""
            raise InputError(f"{fatal[0]}{more}")

    def report(self) -> None:
        """Stop if it cannot be used. Otherwise say where it came from, and what is wrong."""
        self.require_usable()
        for line in self.origin_lines():
            log.info("Data: %s", line)
        skipped = grouped(problem for problem in self.problems if problem.severity == "skipped")
        notes = grouped(problem for problem in self.problems if problem.severity == "note")
        for group in skipped + notes[:PROBLEMS_LOGGED]:
            for line in group_lines(group):
                log.warning("%s", line)
        if more := sum(map(len, notes[PROBLEMS_LOGGED:])):
            log.warning("%d more problems: see `yolo-ghost check`", more)

    def train_and_val(self) -> tuple[list[Record], list[Record]]:
        train = self.splits.get("train")
        if not train and list(self.splits) == ["val"] and self.path.is_file():
            return hold_out(self.splits["val"], self.path)
        if not train:
            raise InputError(f"{self.path}: has no train split")
        return (train, self.splits["val"]) if self.splits.get("val") else hold_out(train, self.path)


def require_boxes(records: Sequence[Record], split: str, source: object) -> None:
    """Crowd regions are neither trained on nor scored, and difficult objects are not scored."""
    truths = (record.annotations for record in records)
    if not any((~truth.crowd if split == "train" else truth.counted).any() for truth in truths):
        raise InputError(f"{source}: {split} has no labelled box; crowd regions do not count")


def without_test(present: Collection[str]) -> Collection[str]:
    return [split for split in present if split != "test"] or present


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A million boxes hold no cycles, and searching them for some doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_garbage_collection()
def open_dataset(
    data: PathLike,
    classes: PathLike | None = None,
    choose: Callable[[Collection[str]], Collection[str]] = lambda present: present,
    needs_images: bool = True,
) -> Dataset:
    """`choose` picks, among the splits that are present, those to read."""
    path = Path(data)
    reading = ReadContext(_folder(path), needs_images=needs_images)
    if classes:
        reading.given_names = read_names(Path(classes))
        reading.declare_list(reading.given_names, absolute(Path(classes)))
    try:
        parts = recognise(path, reading)
        wanted = choose([split for split in SPLITS if any(part.split == split for part in parts)])
        samples = {split: without_rivals(_load(parts, [split]), reading) for split in wanted}
        everything = [sample for members in samples.values() for sample in members]
        formats = {sample.format for sample in everything} - {""}
        others = _load_for_classes(parts, set(SPLITS) - set(wanted), formats, reading)
        unused = _unused_files(reading)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    refuse_possible_keypoints(path, reading)
    names, labels = settle_classes(everything + others, reading, path)
    for renaming in reading.all_renamings:
        renaming.require_all_met()
    reading.problems[:0] = unused
    splits = {split: make_records(members, labels, reading) for split, members in samples.items()}
    _judge(path, splits, reading)
    ids = category_ids(names, formats, reading)
    problems = reading.problems + reading.dropped_boxes
    origins, used = _origins(parts, wanted, reading), {part.origin for part in parts}
    # One entry of a YAML file may pass over a list that another entry takes.
    ignored = {file: why for file, why in reading.inventory.ignored.items() if file not in used}
    return Dataset(path, "+".join(sorted(formats)), names, ids, splits, problems, origins, ignored)


def _folder(path: Path) -> str:
    return absolute(path if path.is_dir() else path.parent)


def _load(parts: Sequence[Part], splits: Collection[str]) -> list[Sample]:
    return [sample for part in parts if part.split in splits for sample in part.load()]


def _load_for_classes(
    parts: Sequence[Part], splits: Collection[str], formats: set[str], reading: ReadContext
) -> list[Sample]:
    """Class indices must not depend on which splits were asked for."""
    if (reading.names or formats == {"coco"}) and not reading.all_renamings:
        return []
    problems, dropped = len(reading.problems), len(reading.dropped_boxes)
    samples = _load(parts, splits)
    del reading.problems[problems:], reading.dropped_boxes[dropped:]
    return [] if reading.names else samples


def _unused_files(reading: ReadContext) -> list[Problem]:
    """Which images are in use is not known while a file that names some is unread."""
    account_for_lists(reading)
    kinds = [kind for kind in Kind if kind is not Kind.IMAGE or not reading.unread_collections]
    return reading.inventory.unused(kinds)


def _origins(
    parts: Sequence[Part], splits: Collection[str], reading: ReadContext
) -> dict[str, list[str]]:
    class_files = list(reading.class_files)
    origins = {"classes": class_files[:1] if reading.given_names else class_files}
    for split in splits:
        origins[split] = list(dict.fromkeys(part.origin for part in parts if part.split == split))
    return origins


def _judge(path: Path, splits: dict[str, list[Record]], reading: ReadContext) -> None:
    kept = sum(len(record.annotations) for records in splits.values() for record in records)
    dropped = reading.dropped_boxes
    if len(dropped) > kept:
        share = f"{len(dropped)} of {len(dropped) + kept} boxes cannot be used"
        reading.fail(dropped[0].file, f"{dropped[0].message}; {share}", "fatal")
    elif not kept and not any(problem.severity == "fatal" for problem in reading.problems):
        causes = sorted(reading.problems, key=lambda problem: problem.severity != "skipped")
        cause = f"; {causes[0]}" if causes else ""
        where = " or ".join(splits) or "it"
        reading.fail(path, f"no labelled boxes were found in {where}{cause}", "fatal")
    trained_on = {record.path for record in splits.get("train", ())}
    for split in ("val", "test"):
        if shared := sum(record.path in trained_on for record in splits.get(split, ())):
            both = f"{shared} images are in both train and {split}"
            reading.note(path, f"{both}, so scores on {split} will be too high")
