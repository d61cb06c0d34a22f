"""Classes that a data YAML renames, merges or drops."""

from collections.abc import Mapping

from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.names import spelling_key


class Renaming:
    """A class whose new name is None is dropped."""

    def __init__(self, changes: Mapping[str, str | None], source: object) -> None:
        self._changes = changes
        self._source = source
        self._by_spelling = {spelling_key(old): new for old, new in changes.items()}
        self._met: dict[str, str | None] = {}

    def __call__(self, name: str) -> str | None:
        if name not in self._met:
            loose = self._by_spelling.get(spelling_key(name), name)
            self._met[name] = self._changes.get(name, loose)
        return self._met[name]

    def require_all_met(self) -> None:
        """A misspelt name would leave its class as it was."""
        met = set(map(spelling_key, self._met))
        for old in self._changes:
            if spelling_key(old) not in met:
                hint = suggest(old, self._met)
                raise InputError(f"{self._source}: the data has no class {old!r}; {hint}")
