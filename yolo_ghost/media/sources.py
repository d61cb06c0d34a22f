"""What a source on the command line stands for: images, videos, a camera or a stream."""

import glob
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.storage import PathLike
from yolo_ghost.media.images import is_image_file, is_image_name, walk
from yolo_ghost.media.signature import is_signed

log = logging.getLogger(__name__)

_VIDEO_NAME = re.compile(
    r"\.(mp4|m4v|mov|qt|3gp|3g2|f4v|avi|divx|mkv|webm|mpg|mpeg|m2v|vob|ts|mts|m2ts|m2t|flv|wmv"
    r"|asf|ogv|mxf|dv|dav|h?26[45]|hevc|ivf|y4m|mjpe?g|gif)$",
    re.IGNORECASE,
)
PROTOCOLS = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp")
_URL = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)


class Source(NamedTuple):
    kind: Literal["image", "video", "camera"]
    location: str
    # Where its drawing goes, below the output folder.
    output: str


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def public_name(location: str) -> str:
    """A URL without its password and query, which often hold a camera's credentials."""
    if not is_url(location):
        return location
    return re.sub(r"(?<=://)[^/]*@", "", location).partition("?")[0]


def _url(name: str) -> Source:
    protocol, _, rest = name.partition("://")
    if protocol.lower() not in PROTOCOLS:
        raise InputError(
            f"{public_name(name)}: {protocol} is not supported; use {', '.join(PROTOCOLS)}"
        )
    return Source("video", f"{protocol.lower()}://{rest}", "stream.mp4")


def _file(path: Path, root: Path) -> Source:
    """Where the suffix is unknown, the bytes decide."""
    name = path.name
    is_image = is_image_name(name) or (not _VIDEO_NAME.search(name) and is_image_file(path))
    output = os.path.relpath(path, root)
    # A pattern such as `*/../*.jpg` must not lead out of the output folder.
    output = path.name if output.startswith("..") else output
    return Source("image" if is_image else "video", str(path), output)


def _without_drawings(name: str, files: list[Path]) -> list[Path]:
    """Leave out predict's own drawings, unless there is nothing else."""
    originals = [file for file in files if not is_signed(file)] or files
    if left_out := len(files) - len(originals):
        log.info("%s: %d earlier drawings are left out", name, left_out)
    return originals


def expand(source: PathLike | int) -> list[Source]:
    name = str(source)
    path = Path(name)
    if isinstance(source, int) or (name.isdecimal() and not os.path.exists(name)):
        return [Source("camera", name, f"camera-{name}.mp4")]
    if is_url(name):
        return [_url(name)]
    if os.path.isfile(name):
        return [_file(path, path.parent)]
    if os.path.isdir(name):
        root, files = path, list(walk(path))
    elif glob.has_magic(name):
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        matches = sorted(glob.glob(name, recursive=True))
        files = [Path(match) for match in matches if os.path.isfile(match)]
    else:
        raise InputError(f"{name}: no such file or folder")
    files = [file for file in files if is_image_name(file.name) or _VIDEO_NAME.search(file.name)]
    if not files:
        raise InputError(f"{name}: has no images or videos")
    return [_file(file, root) for file in _without_drawings(name, files)]


def expand_all(given: Iterable[PathLike | int]) -> tuple[list[Source], list[InputError]]:
    """The sources, and why some names gave none. It is an error if none gave any."""
    sources: list[Source] = []
    missing = []
    for source in given:
        try:
            sources += expand(source)
        except InputError as error:
            missing.append(error)
    if not sources:
        kinds = "an image, folder, glob, video, camera index or URL"
        raise missing[0] if missing else InputError(f"name a SOURCE: {kinds}")
    return sources, missing


def grouped(sources: Iterable[Source], as_frames: bool = False) -> Iterator[list[Source]]:
    """Images that follow each other are one group, and each video or camera is its own.

    `as_frames`, each folder's images are a group, in which 9.jpg comes before 10.jpg.
    """
    if as_frames:
        films: defaultdict[str | int, list[Source]] = defaultdict(list)
        for place, source in enumerate(sources):
            key = os.path.dirname(source.location) if source.kind == "image" else place
            films[key].append(source)
        yield from map(_in_order, films.values())
        return
    for are_images, group in groupby(sources, lambda source: source.kind == "image"):
        members = list(group)
        yield from [members] if are_images else ([source] for source in members)


def _in_order(frames: list[Source]) -> list[Source]:
    """An order other than the alphabet's is the user's own, and is kept."""

    def by_number(source: Source) -> list[str | int]:
        parts = re.split(r"(\d+)", source.location)
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    def as_a_shell_sorts(source: Source) -> str:
        """In most languages' locales, punctuation and case do not count."""
        return re.sub(r"[\W_]", "", source.location).casefold()

    alphabetical = sorted(frames), sorted(frames, key=as_a_shell_sorts)
    return sorted(frames, key=by_number) if frames in alphabetical else frames
