"""A data set's description: YOLO's `data.yaml`, with keys added, or Darknet's `obj.data`."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.names import checked_names, read_names
from yolo_ghost.core.text import read_yaml
from yolo_ghost.data.file_kinds import IMAGE_FOLDERS, sniff, stem, suffix
from yolo_ghost.data.formats.darknet import read_darknet_data
from yolo_ghost.data.paths import locate
from yolo_ghost.data.renaming import Renaming
from yolo_ghost.data.samples import FORMATS, is_only_split, split_named
from yolo_ghost.data.split_folders import refuse_vague

DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".data")
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
# Other tools add keys of their own, so only a near miss of one of ours is an error.
_KEYS = (*_SPLIT_KEYS, "path", "roots", "images", "names", "nc", "rename", "drop", "label_format")
_OTHERS_KEYS = ("name", "trainval", "eval", "format", "crop")
_TELLING_KEY = re.compile(
    r"""(?im)(^|[{,] *)["']?(names|roots|train|rename|drop|label_format)["']? *[:=]"""
)


def has_usual_name(path: str) -> bool:
    return stem(path).lower() in ("data", "dataset", "obj")


def is_description(path: str) -> bool:
    """Folders also hold YAML files of settings."""
    return has_usual_name(path) or _TELLING_KEY.search(sniff(path)) is not None


class Description:
    def __init__(self, path: Path) -> None:
        self.path = path
        written = read_darknet_data(path) if suffix(path.name) == ".data" else read_yaml(path)
        self.values: dict[str, Any] = {key.lower(): value for key, value in written.items()}
        for key in sorted(self.values.keys() - {*_KEYS, *_OTHERS_KEYS, *self.split_keys()}):
            for nearest in difflib.get_close_matches(key, _KEYS, 1, 0.75):
                raise InputError(f"{path}: unknown key {key!r}; did you mean {nearest!r}?")

    def split_keys(self) -> dict[str, str]:
        """Each key that names a split, with that split."""
        keys = [key for key in self.values if key in _SPLIT_KEYS]
        taken = {split_named(key) for key in keys if self.values[key]}
        for key, value in self.values.items():
            is_path = isinstance(value, str | list) and not str(value).isdigit()
            if is_only_split(key) and is_path and split_named(key) not in taken:
                keys.append(key)
        splits = {key: split for key in keys if (split := split_named(key))}
        refuse_vague({f"{self.path}{os.sep}{key}": split for key, split in splits.items()})
        return splits

    def _texts(self, key: str, what: str = "a path or a list of paths") -> list[str]:
        value = self.values.get(key)
        if value in (None, "", "null", "~"):
            return []
        entries: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(entry, str) and "\0" not in entry for entry in entries):
            raise InputError(f"{self.path}: {key} must be {what}")
        return entries

    def paths(self, key: str) -> list[Path]:
        def tidy(texts: list[str]) -> list[str]:
            return [os.path.expanduser(text.replace("\\", "/")) for text in texts]

        base = tidy(self._texts("path"))[:1]
        return [self._resolve(Path(*base, entry), key) for entry in tidy(self._texts(key))]

    def _resolve(self, written: Path, key: str) -> Path:
        """As written, or else by its last parts beside this file: exports carry stale paths."""
        here = self.path.parent
        # Darknet's paths start at the folder that it runs in, which is above `cfg` or `data`.
        folders = [here, here.parent] if suffix(self.path.name) == ".data" else [here]
        # A bare `images` could be any split's.
        least_parts = 2 if written.name.lower() in IMAGE_FOLDERS else 1
        forms = [written]
        # Roboflow's `../train/images` means the folder beside the YAML, even if one is above it.
        if len(written.parts) == 3 and (written.parts[0], written.name) == ("..", "images"):
            forms.insert(0, Path(*written.parts[1:]))
        for form in forms:
            if found := locate(str(form), folders, os.path.exists, least_parts):
                return Path(found.path)
        raise InputError(f"{self.path}: {key}: there is nothing at {here / written}")

    def names_file(self) -> Path | None:
        names = self.values.get("names")
        is_file = isinstance(names, str) and names.lower().endswith((".names", ".txt", ".list"))
        return self.paths("names")[0] if is_file else None

    def names(self) -> tuple[str, ...] | None:
        file = self.names_file()
        names = list(read_names(file)) if file else self.values.get("names")
        if names is None:
            return None
        if isinstance(names, dict):
            if set(names) != set(map(str, range(len(names)))):
                last = len(names) - 1
                raise InputError(f"{self.path}: the keys of names must be the numbers 0 to {last}")
            names = [names[str(index)] for index in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            wanted = "a list, or a mapping from numbers to names"
            raise InputError(f"{self.path}: names must be {wanted}")
        if (count := self.values.get("nc", str(len(names)))) != str(len(names)):
            key = "classes" if suffix(self.path.name) == ".data" else "nc"
            raise InputError(f"{self.path}: {key} is {count}, but there are {len(names)} names")
        return checked_names([name.strip() for name in names], self.path)

    def task(self) -> str | None:
        return "pose" if "kpt_shape" in self.values else str(self.values.get("task", "")) or None

    def label_format(self) -> str | None:
        chosen = str(self.values.get("label_format", "")).lower()
        if chosen and chosen not in FORMATS:
            raise InputError(f"{self.path}: label_format {chosen!r}: {suggest(chosen, FORMATS)}")
        return chosen or None

    def renaming(self) -> Renaming | None:
        renames = self.values.get("rename") or {}
        is_mapping = isinstance(renames, dict)
        if not is_mapping or not all(isinstance(new, str) and new for new in renames.values()):
            raise InputError(f"{self.path}: rename must be a mapping from old names to new ones")
        dropped = dict.fromkeys(self._texts("drop", "a class or a list of classes"))
        for name in sorted(dropped.keys() & renames.keys()):
            raise InputError(f"{self.path}: the class {name!r} is both renamed and dropped")
        return Renaming(renames | dropped, self.path) if renames or dropped else None

    def meaning(self) -> dict[str, object]:
        """What it says, in a form that can be compared with another description."""
        said: dict[str, object] = {"classes": self.names()}
        for key, split in {**self.split_keys(), "roots": "roots", "images": "images"}.items():
            try:
                said[split] = self.paths(key)
            except InputError:
                said[split] = self.values[key]
        said |= {key: self.values.get(key) for key in ("rename", "drop", "label_format")}
        return {topic: value for topic, value in said.items() if value}
