"""A data set, opened: its classes, its records by split, and what is wrong with it."""

import gc
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import read_names
from yolo_ghost.core.storage import PathLike
from yolo_ghost.core.structures import Identifier, Record
from yolo_ghost.data.checking import make_records, settle_classes
from yolo_ghost.data.layout import recognise
from yolo_ghost.data.samples import SPLITS, Problem, ReadContext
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

    @property
    def skipped(self) -> int:
        return sum(problem.severity == "skipped" for problem in self.problems)

    def require_usable(self) -> None:
        fatal = [problem for problem in self.problems if problem.severity == "fatal"]
        if fatal:
            more = (
                f" ({len(fatal) - 1} more like it: see `yolo-ghost check`)"
                if len(fatal) > 1
                else ""
            )
            raise InputError(f"{fatal[0]}{more}")

    def report(self) -> None:
        """Stop if it cannot be used. Otherwise name every file left out, and a few repairs."""
        self.require_usable()
        notes = [problem for problem in self.problems if problem.severity == "note"]
        for problem in [p for p in self.problems if p.severity == "skipped"] + notes[
            :PROBLEMS_LOGGED
        ]:
            log.warning("%s%s", problem, "; left out" if problem.severity == "skipped" else "")
        if len(notes) > PROBLEMS_LOGGED:
            log.warning("%d more problems: see `yolo-ghost check`", len(notes) - PROBLEMS_LOGGED)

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
    reading = ReadContext(read_names(Path(classes)) if classes else None, needs_images)
    try:
        layout = recognise(path, reading)
        wanted = choose([split for split in SPLITS if split in layout])
        samples = {split: [s for load in layout[split] for s in load()] for split in wanted}
        everything = [sample for members in samples.values() for sample in members]
        # Class indices must not depend on which splits were read.
        if not reading.names and not reading.category_ids:
            mark = len(reading.problems), len(reading.dropped_boxes)
            everything += [
                s for split in layout.keys() - wanted for load in layout[split] for s in load()
            ]
            del reading.problems[mark[0] :], reading.dropped_boxes[mark[1] :]
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    names, labels = settle_classes(everything, reading, path)
    splits = {split: make_records(members, labels, reading) for split, members in samples.items()}
    _judge(path, splits, reading)
    coco_ids = tuple(reading.category_ids.get(name, name) for name in names)
    category_ids = (
        coco_ids
        if reading.formats == {"coco"} and len(set(coco_ids)) == len(names)
        else tuple(range(len(names)))
    )
    return Dataset(
        path,
        "+".join(sorted(reading.formats)),
        names,
        category_ids,
        splits,
        reading.problems + reading.dropped_boxes,
    )


def _judge(path: Path, splits: dict[str, list[Record]], reading: ReadContext) -> None:
    kept = sum(len(record.annotations) for records in splits.values() for record in records)
    dropped = reading.dropped_boxes
    if len(dropped) > kept:
        reading.fail(
            dropped[0].file,
            f"{dropped[0].message}; {len(dropped)} of {len(dropped) + kept} boxes cannot be used",
            "fatal",
        )
    elif not kept and not any(problem.severity == "fatal" for problem in reading.problems):
        cause = f"; {reading.problems[0]}" if reading.problems else ""
        reading.fail(
            path, f"no labelled boxes were found in {' or '.join(splits) or 'it'}{cause}", "fatal"
        )
    trained_on = {record.path for record in splits.get("train", ())}
    for split in ("val", "test"):
        if shared := sum(record.path in trained_on for record in splits.get(split, ())):
            reading.note(
                path,
                f"{shared} images are in both train and {split}, so scores on {split} will be "
                "too high",
            )
