"""Finding a file whose path was written on another machine, or before its folder was moved."""

import os
from collections.abc import Callable, Sequence

from yolo_ghost.core.storage import PathLike


def locate(
    written: str,
    folders: Sequence[PathLike],
    exists: Callable[[str], bool] = os.path.isfile,
    least_parts: int = 1,
) -> str | None:
    """The path in any of the folders: as written, or else its longest ending that is there."""
    written = written.replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    endings = ("/".join(parts[first:]) for first in range(len(parts) - least_parts + 1))
    forms = dict.fromkeys([written, *endings])
    places = (os.path.join(folder, form) for form in forms for folder in folders)
    return next(filter(exists, places), None)
