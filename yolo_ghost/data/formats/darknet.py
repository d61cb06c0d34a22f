"""Darknet's `obj.data`: lines of `key = value` that name the lists of images and of classes."""

from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import read_lines

_YAML_KEYS = {"train": "train", "valid": "valid", "test": "test", "names": "names", "classes": "nc"}


def read_darknet_data(path: Path) -> dict[str, str]:
    """Its values, under the keys that a data YAML has for them."""
    values = {}
    for number, line in read_lines(path):
        if line.startswith(("#", ";")):
            continue
        key, equals, value = line.partition("=")
        if not equals:
            raise InputError(f"{path}: line {number}: expected the form 'key = value'")
        if yaml_key := _YAML_KEYS.get(key.strip().lower()):
            values[yaml_key] = value.strip()
    return values
