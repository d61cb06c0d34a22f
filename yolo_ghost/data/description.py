"""A YAML file that describes a data set: YOLO's `data.yaml`, with `roots` and `images` added."""

import difflib
import os
from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import checked_names
from yolo_ghost.core.text import read_yaml
from yolo_ghost.data.pairing import IMAGE_FOLDERS
from yolo_ghost.data.paths import locate

# Other tools add keys of their own, so only a near miss of one of ours is an error.
_KEYS = ("train", "val", "valid", "validation", "test", "path", "roots", "images", "names", "nc")


class DataYaml:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = read_yaml(path)
        for key in sorted(self.values.keys() - set(_KEYS) - {"name", "trainval"}):
            for nearest in difflib.get_close_matches(key.lower(), _KEYS, 1, 0.75):
                raise InputError(f"{path}: unknown key {key!r}; did you mean {nearest!r}?")

    def _texts(self, key: str) -> list[str]:
        value = self.values.get(key)
        entries = (
            value
            if isinstance(value, list)
            else []
            if value in (None, "", "null", "~")
            else [value]
        )
        if not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{self.path}: {key} must be a path or a list of paths")
        return [os.path.expanduser(entry.replace("\\", "/")) for entry in entries]

    def paths(self, key: str) -> list[Path]:
        return [
            self._resolve(Path(*self._texts("path")[:1], entry), key) for entry in self._texts(key)
        ]

    def _resolve(self, written: Path, key: str) -> Path:
        """As written, or else by its last parts beside the YAML: exports carry stale paths."""
        here = self.path.absolute().parent
        # A bare `images` could be any split's.
        least_parts = 2 if written.name.lower() in IMAGE_FOLDERS else 1
        forms = [written]
        # Roboflow's `../train/images` means the folder beside the YAML, even if one is above it.
        if len(written.parts) == 3 and (written.parts[0], written.name) == ("..", "images"):
            forms.insert(0, Path(*written.parts[1:]))
        for form in forms:
            if found := locate(str(form), [here], os.path.exists, least_parts):
                return Path(found)
        raise InputError(f"{self.path}: {key}: there is nothing at {here / written}")

    def names(self) -> tuple[str, ...] | None:
        names = self.values.get("names")
        if names is None:
            return None
        if isinstance(names, dict):
            if set(names) != set(map(str, range(len(names)))):
                raise InputError(
                    f"{self.path}: the keys of names must be the numbers 0 to {len(names) - 1}"
                )
            names = [names[str(index)] for index in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(
                f"{self.path}: names must be a list, or a mapping from numbers to names"
            )
        if self.values.get("nc", str(len(names))) != str(len(names)):
            raise InputError(
                f"{self.path}: nc is {self.values['nc']}, but there are {len(names)} names"
            )
        return checked_names([name.strip() for name in names], self.path)
