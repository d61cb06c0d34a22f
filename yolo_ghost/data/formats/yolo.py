"""YOLO label files: a class, then the centre and size as fractions of the image, on each line."""

import math
from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import read_lines
from yolo_ghost.data.samples import Box, ReadContext, Sample

# A box may stick out of its image, but past this the numbers are pixels.
LARGEST_FRACTION = 2.0


def _numbers(line: str) -> list[float]:
    words = line.partition("#")[0].replace(";", " ").split()
    if len(words) < 5:
        words = " ".join(words).replace(",", " ").split()
    return [float(word.rstrip(",").replace(",", ".")) for word in words]


def read_yolo(image: Path, labels: Path, reading: ReadContext) -> Sample | None:
    try:
        lines = read_lines(labels)
    except InputError as error:
        reading.fail(labels, error, "skipped")
        return None
    sample = Sample(str(image), str(labels), [], units="fractions")
    for number, line in lines:
        if line.startswith("#"):
            continue
        try:
            index, *values = _numbers(line)
        except ValueError:
            reading.drop(labels, number, f"{line[:60]!r} is not a row of numbers")
            continue
        if reading.keypoints:
            values = values[:4]
        if len(values) < 4 or (len(values) > 5 and len(values) % 2):
            reading.drop(labels, number, f"expected a class and 4 numbers, found {len(values)}")
        elif not all(abs(value) <= LARGEST_FRACTION for value in values):
            cause = (
                "these are pixels, not fractions of the image"
                if math.isfinite(sum(values))
                else "a number is not finite"
            )
            reading.drop(labels, number, cause)
        elif (name := reading.class_name(index, labels, number)) is not None:
            if len(values) > 4:
                change = (
                    "the sixth number is ignored"
                    if len(values) == 5
                    else "a polygon is read as its enclosing box"
                )
                reading.note(labels, f"line {number}: {change}")
            sample.boxes.append(Box(name, *_corners(values), number))
    return sample


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    if len(values) > 5:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
