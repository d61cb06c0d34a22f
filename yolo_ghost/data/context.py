"""What the readers of one data set share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Identifier
from yolo_ghost.data.inventory import Inventory
from yolo_ghost.data.renaming import Renaming
from yolo_ghost.data.samples import Problem, Sample

Names = tuple[str, ...]


@dataclass
class ReadContext:
    # How labels are read. Each of several joined data sets has its own.
    top: str
    given_names: Names | None = None
    needs_images: bool = True
    found_lists: dict[str, Names] = field(default_factory=dict)
    outer_names: Callable[[], Names | None] = lambda: None
    task: str | None = None
    label_format: str | None = None
    renamings: tuple[Renaming, ...] = ()

    # What was found. Joined data sets add to the same ones.
    inventory: Inventory = field(default_factory=Inventory)
    described_folders: set[str] = field(default_factory=set)
    all_renamings: list[Renaming] = field(default_factory=list)
    unread_collections: set[str] = field(default_factory=set)
    # The classes that lists and label files declare, each with its COCO id if it has one.
    declared: dict[str, Identifier | None] = field(default_factory=dict)
    class_files: dict[str, None] = field(default_factory=dict)
    # YOLO rows with points, by their length and whether they could be keypoints.
    point_rows: Counter[tuple[int, str]] = field(default_factory=Counter)
    problems: list[Problem] = field(default_factory=list)
    dropped_boxes: list[Problem] = field(default_factory=list)

    @property
    def names(self) -> Names | None:
        """What class numbers stand for. labelImg's lists grow, so the longest has them all."""
        return self.given_names or max(self.found_lists.values(), key=len, default=None)

    def joined(self, top: str) -> ReadContext:
        return replace(self, top=top, found_lists={})

    def reads(self, label_format: str) -> bool:
        return self.label_format in (None, label_format)

    def renamed(self, name: str) -> str | None:
        new: str | None = name
        for renaming in self.renamings:
            new = new and renaming(new)
        return new

    def rename_boxes(self, samples: list[Sample]) -> list[Sample]:
        for sample in samples if self.renamings else ():
            named = ((box, self.renamed(box.name)) for box in sample.boxes)
            sample.boxes = [box._replace(name=name) for box, name in named if name]
        return samples

    def declare(self, name: str, file: object, identifier: Identifier | None = None) -> None:
        self.class_files[str(file)] = None
        if (new := self.renamed(name)) and self.declared.get(new) is None:
            self.declared[new] = identifier

    def declare_list(self, names: Iterable[str], file: object) -> None:
        self.inventory.used.add(str(file))
        for name in names:
            self.declare(name, file)

    def drop(self, file: object, place: int, cause: str) -> None:
        message = f"{_place(file, place)}: box dropped: {cause}"
        self.dropped_boxes.append(Problem(str(file), message))

    def repair(self, file: object, place: int, cause: str) -> None:
        self.note_at(file, place, f"box repaired: {cause}")

    def note_at(self, file: object, place: int, message: str) -> None:
        self.note(file, f"{_place(file, place)}: {message}")

    def note(self, file: object, message: str) -> None:
        self.problems.append(Problem(str(file), message))

    def fail(self, file: object, message: object, severity: Literal["skipped", "fatal"]) -> None:
        self.problems.append(Problem(str(file), str(message).removeprefix(f"{file}: "), severity))

    def class_name(self, index: float, file: object, line: int) -> str | None:
        if (names := self.names) is None:
            raise InputError(
                f"{file}: its classes are numbers, and no class list was found; "
                "give one with --classes FILE, or put a classes.txt beside the labels"
            )
        if index.is_integer() and 0 <= index < len(names):
            return names[int(index)]
        cause = f"class {index:g} is not in the class list, which runs from 0 to {len(names) - 1}"
        self.fail(file, f"line {line}: {cause}", "fatal")
        return None


def _place(file: object, place: int) -> str:
    return f"annotation {place}" if str(file).lower().endswith(".json") else f"line {place}"
