"""Lists with an image on each line, and after it any `xmin,ymin,xmax,ymax,class` groups."""

import os
import re
from pathlib import Path

from yolo_ghost.core import limits
from yolo_ghost.core.text import read_lines, read_text
from yolo_ghost.data.paths import locate
from yolo_ghost.data.samples import Box, ReadContext, Sample
from yolo_ghost.media.images import IMAGE_SUFFIXES

_PATH_END = re.compile(
    "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + r")(?=\s|$)", re.IGNORECASE
)


def _locate(name: str, listing: Path) -> Path | None:
    """A path may also be relative to the working directory."""
    name = name.replace("\\", "/")
    in_working_directory = os.path.isfile(name) and not os.path.isfile(listing.parent / name)
    found = name if in_working_directory else locate(name, [listing.parent])
    return Path(found) if found else None


def read_listing(listing: Path, reading: ReadContext) -> list[Sample]:
    samples = []
    for number, line in read_lines(listing, limits.LARGE_TEXT_BYTES):
        end = max((match.end() for match in _PATH_END.finditer(line)), default=len(line.split()[0]))
        if (image := _locate(line[:end], listing)) is None:
            reading.fail(
                listing,
                f"line {number}: no image {line[:end][:300]!r} in {listing.parent} or the "
                "working directory",
                "fatal",
            )
            continue
        sample = Sample(str(image), str(listing), [])
        for group in re.sub(r",\s+", ",", line[end:]).split():
            try:
                x1, y1, x2, y2, index = map(float, group.split(","))
            except ValueError:
                reading.drop(listing, number, f"{group[:60]!r} is not xmin,ymin,xmax,ymax,class")
                continue
            if (name := reading.class_name(index, listing, number)) is not None:
                sample.boxes.append(Box(name, x1, y1, x2, y2, number))
        samples.append(sample)
    return samples


def has_boxes(listing: Path) -> bool:
    """Tells annotation lines from a plain list of images."""
    return (
        re.search(
            r"\s-?[\d.]{1,20}(,\s?-?[\d.]{1,20}){4}", read_text(listing, limits.LARGE_TEXT_BYTES)
        )
        is not None
    )


def is_listing(path: Path) -> bool:
    """Whether its first line names an image."""
    with path.open("rb") as file:
        return (
            _PATH_END.search(file.read(4096).lstrip().partition(b"\n")[0].decode("latin-1"))
            is not None
        )
