"""The few bytes that end each of predict's drawings, so that it never takes one for a photo."""

import io
from pathlib import Path

from yolo_ghost.core.storage import writing

# An MP4 box that players skip. Image readers stop before it.
SIGNATURE = b"\0\0\0\x1bfreedrawn by yolo-ghost"


def sign(path: Path) -> None:
    if path.exists():
        with writing(path), path.open("ab") as file:
            file.write(SIGNATURE)


def is_signed(path: Path) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(-len(SIGNATURE), io.SEEK_END)
            return file.read() == SIGNATURE
    except OSError:
        return False
