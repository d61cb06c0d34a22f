"""What each file of a folder is, from its name and, where that is not enough, its first bytes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from yolo_ghost.data.samples import split_named
from yolo_ghost.media.images import IMAGE_SUFFIXES

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "xmls", "xml"})
IMAGE_NAME_END = "(?i:" + "|".join(map(re.escape, sorted(IMAGE_SUFFIXES))) + r")(?=\s|$)"
LIST_SUFFIXES = (".txt", ".list", ".lst")
SNIFFED_BYTES = 2**16

_CONTAINERS = IMAGE_FOLDERS | LABEL_FOLDERS
_CLASS_LIST = re.compile(
    r"(.*(classes|class[_ -]?(names|list)).*|names|labels|label_list)\.txt|.*\.(names|labels)"
)
_PROSE = re.compile(r"(readme|licen[cs]e|notes|labelmap|requirements|held_out)(\..*)?\.txt")
_NOT_LABELS = re.compile(r"(notes|scores|detections)\.json|(metrics|mistakes|per_class)\.csv")
_OTHER_LABEL_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".tfrecord", ".record", ".mat")
_NUMBER_ROW = re.compile(r"([-+.\de]+[\s,;]+){4}[-+.\d]")
_COCO_KEY = re.compile(r'"(images|annotations)"\s*:\s*\[\s*[^"\s]|"file_name"')
_BOX_GROUP = re.compile(r"\s-?[\d.]{1,20}(,\s?-?[\d.]{1,20}){4}")


class Kind(Enum):
    IMAGE = auto()
    # The labels of one image: YOLO, VOC or LabelMe.
    LABEL_FILE = auto()
    # The labels of many images: COCO, CVAT or annotation lines.
    COLLECTION = auto()
    IMAGE_LIST = auto()
    CLASS_LIST = auto()
    DESCRIPTION = auto()
    UNKNOWN = auto()


Contents = defaultdict[Kind, list[str]]


def stem(path: str) -> str:
    name = path.rpartition(os.sep)[2]
    return name.rpartition(".")[0] or name


def suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0] or os.sep


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


@lru_cache(maxsize=4096)
def folder_key(folder: str) -> tuple[str, ...]:
    """`images/train`, `train/labels` and `train_images` have one key."""
    return tuple(word for word in re.split(r"[\\/_]", folder) if word.lower() not in _CONTAINERS)


def is_class_list(path: str) -> bool:
    return _CLASS_LIST.fullmatch(os.path.basename(path).lower()) is not None


def has_boxes(text: str) -> bool:
    """Tells annotation lines from a plain list of images."""
    return _BOX_GROUP.search(text) is not None


def sniff(path: str) -> str:
    """The ASCII at both ends of a file. Its reader refuses an encoding that is not UTF-8."""
    with open(path, "rb") as file:
        ends = file.read(SNIFFED_BYTES)
        file.seek(max(len(ends), os.fstat(file.fileno()).st_size - SNIFFED_BYTES))
        ends += file.read()
    return ends.replace(b"\0", b"").decode("ascii", "ignore").lstrip()


def starts_with_numbers(path: str) -> bool:
    """As the YOLO labels of `glasses_classes.jpg` do."""
    return _NUMBER_ROW.match(sniff(path).partition("\n")[0]) is not None


def _text_kind(path: str) -> Kind | None:
    if _PROSE.fullmatch(os.path.basename(path).lower()):
        return None
    if starts_with_numbers(path):
        return Kind.LABEL_FILE
    text = sniff(path)
    names_an_image = re.search(IMAGE_NAME_END, text.partition("\n")[0])
    if names_an_image:
        return Kind.COLLECTION if has_boxes(text) else Kind.IMAGE_LIST
    if is_class_list(path):
        return Kind.CLASS_LIST
    folders = path.lower().split(os.sep)[-3:-1]
    if "imagesets" in folders or (text and split_named(stem(path))):
        return Kind.IMAGE_LIST
    if not text and split_named(stem(path)) and not LABEL_FOLDERS.intersection(folders):
        return None
    return Kind.UNKNOWN if text and not LABEL_FOLDERS.intersection(folders) else Kind.LABEL_FILE


def _json_kind(path: str) -> Kind:
    text = sniff(path)
    if re.search(r'"(shapes|imagePath)"\s*:', text):
        return Kind.LABEL_FILE
    is_coco = not text.startswith("[") and _COCO_KEY.search(text)
    return Kind.COLLECTION if is_coco else Kind.UNKNOWN


def _xml_kind(path: str) -> Kind:
    text = sniff(path)
    if re.search(r"<annotations\b", text):
        return Kind.COLLECTION
    return Kind.LABEL_FILE if not text or "<annotation" in text.lower() else Kind.UNKNOWN


def _kind(path: str, images: set[tuple[tuple[str, ...], str]]) -> Kind | None:
    ending = suffix(path)
    if ending in (".txt", ".xml") and (folder_key(folder_of(path)), stem(path)) in images:
        return Kind.LABEL_FILE
    if _NOT_LABELS.fullmatch(os.path.basename(path).lower()):
        return None
    if sniffer := {".txt": _text_kind, ".json": _json_kind, ".xml": _xml_kind}.get(ending):
        return sniffer(path)
    if ending in LIST_SUFFIXES and split_named(stem(path)):
        return Kind.IMAGE_LIST
    if ending in (".yaml", ".yml", ".data"):
        return Kind.DESCRIPTION
    if is_class_list(path):
        return Kind.CLASS_LIST
    return Kind.UNKNOWN if ending in _OTHER_LABEL_SUFFIXES else None


def classify(paths: Iterable[str]) -> Contents:
    """Files that cannot hold labels, such as a README or a script, are left out."""
    contents: Contents = defaultdict(list)
    others: list[str] = []
    for path in paths:
        (contents[Kind.IMAGE] if suffix(path) in IMAGE_SUFFIXES else others).append(path)
    images = {(folder_key(folder_of(image)), stem(image)) for image in contents[Kind.IMAGE]}
    for path in others:
        if kind := _kind(path, images):
            contents[kind].append(path)
    return contents
