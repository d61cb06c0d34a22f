"""What a source on the command line stands for: images, videos, a camera or a stream."""

import glob
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from yolo_ghost.errors import InputError
from yolo_ghost.media.images import is_image_name, walk
from yolo_ghost.storage import PathLike

VIDEO_SUFFIXES = frozenset(
    {
        ".mp4",
        ".m4v",
        ".mov",
        ".avi",
        ".mkv",
        ".webm",
        ".mpg",
        ".mpeg",
        ".ts",
        ".mts",
        ".flv",
        ".wmv",
        ".3gp",
        ".ogv",
        ".h264",
        ".gif",
    }
)
_URL = re.compile(r"(https?|rtsps?|rtmps?|rtp|udp|tcp|srt)://", re.IGNORECASE)


class Source(NamedTuple):
    kind: Literal["image", "video", "camera", "stream"]
    location: str
    # Where its drawing goes, below the output folder.
    output: str


def public_name(location: str) -> str:
    """A URL without its password and query, which often hold a camera's credentials."""
    if not _URL.match(location):
        return location
    return re.sub(r"(?<=://)[^/]*@", "", location).partition("?")[0]


def _is_video_name(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES


def _file(path: Path, root: Path) -> Source:
    return Source(
        "video" if _is_video_name(path.name) else "image", str(path), os.path.relpath(path, root)
    )


def expand(source: PathLike | int) -> list[Source]:
    name = str(source)
    path = Path(name)
    if isinstance(source, int) or (name.isdecimal() and not os.path.exists(name)):
        return [Source("camera", name, f"camera-{name}.mp4")]
    if _URL.match(name):
        return [Source("stream", name, "stream.mp4")]
    if os.path.isfile(name):
        return [_file(path, path.parent)]
    if os.path.isdir(name):
        root, files = path, list(walk(path))
    elif glob.has_magic(name):
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        files = [
            Path(match)
            for match in sorted(glob.glob(name, recursive=True))
            if os.path.isfile(match)
        ]
    else:
        raise InputError(f"{name}: no such file or folder")
    found = [
        _file(file, root) for file in files if is_image_name(file.name) or _is_video_name(file.name)
    ]
    if not found:
        raise InputError(f"{name}: has no images or videos")
    # A pattern such as `*/../*.jpg` must not lead out of the output folder.
    return [
        item._replace(output=os.path.basename(item.output))
        if item.output.startswith("..")
        else item
        for item in found
    ]
