"""What a reader hands over: labels as the files give them, before any checking."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from yolo_ghost.core.structures import Identifier

SPLITS = ("train", "val", "test")
# Where two formats give an image the same labels, the earlier one is kept: it says more.
FORMATS = ("coco", "cvat", "voc", "labelme", "lines", "yolo")
SPLIT_WORDS = {
    "train": "train", "training": "train", "trainval": "train",
    "val": "val", "valid": "val", "validation": "val", "validate": "val", "minival": "val",
    "test": "test", "testing": "test", "tests": "test",
    "训练": "train", "验证": "val", "测试": "test",
}  # fmt: skip
# People use these for either kind of split, and in names that are no split's.
VAGUE_WORDS = {"dev": "val", "eval": "val", "evaluation": "val", "holdout": "test"}
_FILLER = re.compile(
    "((data)?set|data|split|list|images?|imgs?|labels?|annotations?|instances|集)$"
)


def name_words(name: str) -> list[str]:
    """The words that tell names apart: `val` for `ValSet`, `val2017` and `val_images`."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = (_FILLER.sub("", word) for word in re.findall(r"[^\W\d_]+", spaced))
    return ["trainval"] if re.fullmatch(r"train[ _-]val\d*", spaced) else list(filter(None, words))


def split_named(name: str) -> str | None:
    """The one split in a name such as `valid`, `instances_train2017` or `2007_test`."""
    words = name_words(name)
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else VAGUE_WORDS.get("".join(words))


def is_only_split(name: str) -> bool:
    """True for `val2017`, and false for `test_tube`."""
    word = "".join(name_words(name))
    return word in SPLIT_WORDS or word in VAGUE_WORDS


class Problem(NamedTuple):
    """A `note` lets the command go on, `skipped` leaves an image out, and `fatal` stops it."""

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
    """An image without a label file has no format."""

    image: str
    label_file: str
    format: str
    boxes: list[Box]
    id: Identifier | None = None
    declared_size: tuple[float, float] | None = None
    units: Literal["pixels", "one-based", "fractions"] = "pixels"
    # The name of its split, where a label file gives one for each image.
    subset: str | None = None


class Part(NamedTuple):
    """Some of a split, and the file or folder that put it there. It is read only if needed."""

    split: str
    origin: str
    load: Callable[[], list[Sample]]
