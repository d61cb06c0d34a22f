"""Darknet's `obj.data`: lines of `key = value` that name the lists of images and of classes."""

from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import read_lines
from yolo_ghost.data.samples import is_only_split

_YAML_KEYS = {"names": "names", "classes": "nc"}


def read_darknet_data(path: Path) -> dict[str, str]:
    """Its values, under the keys that a data YAML has for them."""
    values = {}
    for number, line in read_lines(path):
        if line.startswith(("#", ";")):
            continue
        key, equals, value = line.partition("=")
        if not equals:
            raise InputError(f"{path}: line {number}: expected the form 'key = value'")
        key = key.strip().lower()
        # CVAT writes a line for each of its subsets. Darknet's `eval` names a metric.
        if key in _YAML_KEYS or (is_only_split(key) and key != "eval"):
            values[_YAML_KEYS.get(key, key)] = value.strip()
    return values
