"""The layouts in which a data set is written: those that CVAT and Label Studio import."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.structures import Record
from yolo_ghost.data.formats import coco, voc, yolo


class Writer(NamedTuple):
    image_folder: str
    # From records whose paths are file names, and the classes: each file's path and text.
    label_files: Callable[[Sequence[Record], Sequence[str]], Iterator[tuple[str, str]]]
    holds_name: Callable[[str], bool] = lambda name: True


WRITERS = {
    "yolo": Writer(yolo.IMAGE_FOLDER, yolo.yolo_files),
    "coco": Writer(coco.IMAGE_FOLDER, coco.coco_files),
    "voc": Writer(voc.IMAGE_FOLDER, voc.voc_files, voc.fits_label_map),
}


def writer_for(kind: str, names: Sequence[str]) -> Writer:
    if kind not in WRITERS:
        raise InputError(f"format {kind!r} is unknown; {suggest(kind, WRITERS)}")
    for name in names:
        if not WRITERS[kind].holds_name(name):
            raise InputError(f"{kind}'s class list cannot hold the name {name!r}; use coco")
    return WRITERS[kind]
