"""YOLO label files: a class, then the centre and size as fractions of the image, on each line."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import yaml

from yolo_ghost.core.boxes import sizes
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Record
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.file_kinds import stem
from yolo_ghost.data.formats.shapes import centred, enclosing
from yolo_ghost.data.samples import Box, Sample

IMAGE_FOLDER = "images/train"
# A box may stick out of its image, but past this the numbers are pixels.
LARGEST_FRACTION = 2.0
# Keypoints reach over this share of their box at least, and stray this far from it at most.
KEYPOINT_SPREAD, KEYPOINT_SLACK = 0.3, 0.02


def _numbers(line: str) -> list[float]:
    if "," not in line and ";" not in line and "#" not in line:
        return list(map(float, line.split()))
    words = line.partition("#")[0].replace(";", " ").split()
    if len(words) < 5:
        words = " ".join(words).replace(",", " ").split()
    return [float(word.rstrip(",").replace(",", ".")) for word in words]


def _as_keypoints(values: list[float], stride: int) -> str:
    """How the points lie if the first four numbers are a box: outside, bunched or spread."""
    points = [
        point for point in zip(values[4::stride], values[5::stride], strict=True) if any(point)
    ]
    if not points:
        return "spread"
    left, top, right, bottom = enclosing([number for point in points for number in point])
    x1, y1, x2, y2 = centred(*values[:4])
    if max(x1 - left, y1 - top, right - x2, bottom - y2) > KEYPOINT_SLACK:
        return "outside"
    wide, tall = (
        right - left > KEYPOINT_SPREAD * values[2],
        bottom - top > KEYPOINT_SPREAD * values[3],
    )
    return "spread" if wide or tall or len(points) == 1 else "bunched"


def _has_visibilities(values: list[float]) -> bool:
    """A pose row has a box, then x, y and a visibility of 0, 1 or 2 for each keypoint."""
    flags = set(values[6::3])
    if len(values) % 3 != 1 or not flags <= {0, 1, 2}:
        return False
    return 2 in flags or len(values) % 2 == 1 or _as_keypoints(values, 3) != "outside"


def _geometry(values: list[float], reading: ReadContext) -> tuple[list[float], str | None]:
    """The numbers that place the object, and what there is to say about the others."""
    if len(values) <= 4 or reading.task == "pose":
        return values[:4], None
    if len(values) == 5:
        return values[:4], "the sixth number, a track or a score, is ignored"
    if reading.task not in ("segment", "obb"):
        if _has_visibilities(values):
            return values[:4], "the keypoints after the box are ignored"
        if len(values) == 6 and values[5].is_integer() and values[5] > LARGEST_FRACTION:
            return values[:4], "the score and track after the box are ignored"
        if len(values) % 2 == 0:
            reading.point_rows[len(values), _as_keypoints(values, 2)] += 1
    return values, "a polygon is read as its enclosing box"


def refuse_possible_keypoints(source: object, reading: ReadContext) -> None:
    """Without visibilities, a row of keypoints has the form of a polygon."""
    lengths = {length for length, _ in reading.point_rows}
    if len(lengths) != 1:
        return
    length = lengths.pop()
    rows = {lie: reading.point_rows[length, lie] for lie in ("outside", "bunched", "spread")}
    if rows["spread"] > rows["bunched"] + 9 * rows["outside"]:
        raise InputError(
            f"{source}: its YOLO rows of {length + 1} numbers could be polygons, or boxes with "
            f"keypoints; put `task: segment` or `kpt_shape: [{length // 2 - 2}, 2]` in a data.yaml"
        )


def yolo_sample(
    image: str, labels: Path, lines: list[tuple[int, str]], reading: ReadContext
) -> Sample:
    sample = Sample(image, str(labels), "yolo", [], units="fractions")
    for number, line in lines:
        if line.startswith("#"):
            continue
        try:
            index, *values = _numbers(line)
        except ValueError:
            reading.drop(labels, number, f"{line[:60]!r} is not a row of numbers")
            continue
        values, remark = _geometry(values, reading)
        if len(values) < 4 or len(values) % 2:
            reading.drop(labels, number, f"expected a class and 4 numbers, found {len(values)}")
        elif not math.isfinite(sum(values)):
            reading.drop(labels, number, "a number is not finite")
        elif max(map(abs, values)) > LARGEST_FRACTION:
            reading.drop(labels, number, "these are pixels, not fractions of the image")
        elif (name := reading.class_name(index, labels, number)) is not None:
            if remark:
                reading.note_at(labels, number, remark)
            corners = centred(*values) if len(values) == 4 else enclosing(values)
            sample.boxes.append(Box(name, *corners, number))
    return sample


def _rows(record: Record) -> str:
    xyxy = record.annotations.xyxy.astype(float) / ((record.width, record.height) * 2)
    boxes = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, sizes(xyxy)])
    return "".join(
        "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(label, *box)
        for label, box in zip(record.annotations.labels.tolist(), boxes.tolist(), strict=True)
    )


def yolo_files(records: Sequence[Record], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    description = {"train": IMAGE_FOLDER, "names": dict(enumerate(names))}
    yield "data.yaml", "# Model-labelled by yolo-ghost.\n" + yaml.safe_dump(description)
    for record in records:
        yield f"labels/train/{stem(record.path)}.txt", _rows(record)
