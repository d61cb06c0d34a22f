"""Lists with an image on each line, and after it any `xmin,ymin,xmax,ymax,class` groups."""

import re
from pathlib import Path

from yolo_ghost.core import limits
from yolo_ghost.core.text import read_lines
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.file_kinds import IMAGE_NAME_END
from yolo_ghost.data.paths import locate_listed
from yolo_ghost.data.samples import Box, Sample


def _image_name(line: str) -> str:
    ends = (match.end() for match in re.finditer(IMAGE_NAME_END, line))
    return line[: max(ends, default=len(line.split()[0]))]


def read_annotation_lines(listing: Path, images: str | None, reading: ReadContext) -> list[Sample]:
    lines = read_lines(listing, limits.LARGE_TEXT_BYTES)
    names = [_image_name(line) for _, line in lines]
    folder = images or str(listing.parent)
    located = locate_listed(names, [folder, str(listing.parent)])
    samples = []
    for written, (number, line) in zip(names, lines, strict=True):
        if (image := located[written]) is None:
            cause = f"no image {written[:300]!r} in {folder} or the working directory"
            reading.fail(listing, f"line {number}: {cause}", "fatal")
            continue
        sample = Sample(image, str(listing), "lines", [])
        for group in re.sub(r",\s+", ",", line[len(written) :]).split():
            try:
                x1, y1, x2, y2, index = map(float, group.split(","))
            except ValueError:
                reading.drop(listing, number, f"{group[:60]!r} is not xmin,ymin,xmax,ymax,class")
                continue
            if (name := reading.class_name(index, listing, number)) is not None:
                sample.boxes.append(Box(name, x1, y1, x2, y2, number))
        samples.append(sample)
    return samples
