"""What a reader hands over: labels as the files give them, before any checking."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Identifier

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    "train": "train", "training": "train", "trainval": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def split_named(name: str) -> str | None:
    """The one split in a name such as `valid`, `instances_train2017` or `2007_test`."""
    splits = {
        SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_WORDS
    }
    return splits.pop() if len(splits) == 1 else None


class Problem(NamedTuple):
    """A `note` leaves the image in use, `skipped` leaves it out, and `fatal` stops the command."""

    file: str
    message: str
    severity: Literal["note", "skipped", "fatal"] = "note"

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


class Box(NamedTuple):
    name: str
    x1: float
    y1: float
    x2: float
    y2: float
    # The line or, in a JSON file, the annotation's place in its list.
    place: int
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


@dataclass(slots=True)
class Sample:
    image: str
    label_file: str
    boxes: list[Box]
    id: Identifier | None = None
    declared_size: tuple[float, float] | None = None
    units: Literal["pixels", "one-based", "fractions"] = "pixels"


@dataclass
class ReadContext:
    """Readers add to one of these, so that several roots can make one data set."""

    names: tuple[str, ...] | None = None
    needs_images: bool = True
    keypoints: bool = False
    descriptions: set[Path] = field(default_factory=set)
    formats: set[str] = field(default_factory=set)
    category_ids: dict[str, Identifier] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    dropped_boxes: list[Problem] = field(default_factory=list)

    def drop(self, file: object, place: int, cause: str) -> None:
        self.dropped_boxes.append(
            Problem(str(file), f"{_place(file, place)}: box dropped: {cause}")
        )

    def repair(self, file: object, place: int, cause: str) -> None:
        self.note(file, f"{_place(file, place)}: box repaired: {cause}")

    def note(self, file: object, message: str) -> None:
        self.problems.append(Problem(str(file), message))

    def fail(self, file: object, message: object, severity: Literal["skipped", "fatal"]) -> None:
        self.problems.append(Problem(str(file), str(message).removeprefix(f"{file}: "), severity))

    def class_name(self, index: float, file: object, line: int) -> str | None:
        if self.names is None:
            raise InputError(
                f"{file}: its classes are numbers, and no class list was found; "
                "give one with --classes FILE, or put a classes.txt beside the labels"
            )
        if index.is_integer() and 0 <= index < len(self.names):
            return self.names[int(index)]
        self.fail(
            file,
            f"line {line}: class {index:g} is not in the class list, which runs from 0 to "
            f"{len(self.names) - 1}",
            "fatal",
        )
        return None


def _place(file: object, place: int) -> str:
    return f"annotation {place}" if str(file).lower().endswith(".json") else f"line {place}"
