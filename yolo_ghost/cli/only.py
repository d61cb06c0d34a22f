"""`--only` swallows the sources that follow it."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from yolo_ghost.core.names import match_names
from yolo_ghost.media.sources import is_url


def split_only(words: list[str], names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The classes among its words, and the sources."""

    def is_source(word: str) -> bool:
        path_like = os.path.exists(word) or Path(word).suffix or glob.has_magic(word)
        source_like = path_like or is_url(word) or word.isdecimal()
        return bool(source_like) and match_names([word], names)[0] < 0

    classes = [words[0], *(word for word in words[1:] if not is_source(word))]
    return classes, [word for word in words if word not in classes]
