"""CVAT's own XML: shapes in each <image>, or in a <track> with a shape for each frame."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.file_kinds import stem
from yolo_ghost.data.formats.safe_xml import read_xml
from yolo_ghost.data.formats.shapes import ROTATED, Corners, centred, enclosing, rotated
from yolo_ghost.data.paths import image_folders, locate_all
from yolo_ghost.data.samples import Box, Sample
from yolo_ghost.media.images import is_image_name

_NUMBERS = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}


def _corners(shape: Any) -> Corners:
    if shape.tag == "polygon":
        return enclosing([float(number) for number in re.split("[,;]", shape.attrib["points"])])
    x, y, third, fourth = (float(shape.attrib[name]) for name in _NUMBERS[shape.tag])
    if shape.tag == "mask":
        return x, y, x + third, y + fourth
    is_ellipse = shape.tag == "ellipse"
    corners = centred(x, y, 2 * third, 2 * fourth) if is_ellipse else (x, y, third, fourth)
    degrees = float(shape.get("rotation", 0))
    return rotated(corners, degrees, is_ellipse) if degrees else corners


def _add(shape: Any, name: str, sample: Sample, reading: ReadContext) -> None:
    file, line = sample.label_file, shape.sourceline
    if shape.tag not in (*_NUMBERS, "polygon"):
        reading.note_at(file, line, f"a <{shape.tag}> has no box, and is not used")
        return
    try:
        corners = _corners(shape)
    except KeyError, ValueError:
        reading.drop(file, line, f"the <{shape.tag}> lacks a number")
        return
    if not name.strip():
        reading.drop(file, line, f"the <{shape.tag}> has no label")
        return
    if shape.tag != "box":
        reading.note_at(file, line, f"a <{shape.tag}> is read as its enclosing box")
    elif float(shape.get("rotation", 0)) % 180:
        reading.note_at(file, line, ROTATED)
    sample.boxes.append(Box(name.strip(), *corners, line))


def _images(root: Any, path: Path, images: str | None, reading: ReadContext) -> list[Sample]:
    samples = []
    entries = root.findall("image")
    for subset in dict.fromkeys(entry.get("subset") for entry in entries):
        members = [entry for entry in entries if entry.get("subset") == subset]
        folders = image_folders(path, images, reading.inventory, subset)
        located = locate_all((entry.get("name", "") for entry in members), folders)
        # The frames of a video are named without their suffix.
        frames = {} if all(located.values()) else _by_stem(folders, reading)
        for entry in members:
            name = entry.get("name", "")
            if not (image := located[name] or frames.get(name)):
                reading.fail(path, f"no image {name!r} in {' or '.join(folders)}", "fatal")
                continue
            sample = Sample(image, str(path), "cvat", [], subset=subset)
            with suppress(KeyError, ValueError):
                sample.declared_size = float(entry.attrib["width"]), float(entry.attrib["height"])
            for shape in entry:
                _add(shape, shape.get("label", ""), sample, reading)
            samples.append(sample)
    return samples


def _by_stem(folders: list[str], reading: ReadContext) -> dict[str, str]:
    files = (path for folder in folders[::-1] for path in reading.inventory.listing(folder).files)
    return {stem(path): path for path in files if is_image_name(path)}


def _frames(path: Path, folders: list[str], reading: ReadContext) -> dict[int, str]:
    by_stem = _by_stem(folders, reading)
    numbered = ((re.fullmatch(r"(?i)frame_?(\d+)", name), image) for name, image in by_stem.items())
    if frames := {int(match[1]): image for match, image in numbered if match}:
        return dict(sorted(frames.items()))
    raise InputError(
        f"{path}: its tracks need frames such as frame_000000.png, and there are none in "
        f"{' or '.join(folders)}; export from CVAT with the images"
    )


def _tracks(root: Any, path: Path, images: str | None, reading: ReadContext) -> list[Sample]:
    """CVAT writes the interpolated shapes too, and marks the frames where the object is gone."""
    tracks = root.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise InputError(
            f"{path}: holds the tracks of several videos; export it as CVAT for images"
        )
    subset = tracks[0].get("subset")
    folders = image_folders(path, images, reading.inventory, subset)
    frames = _frames(path, folders, reading).items()
    samples = {str(n): Sample(image, str(path), "cvat", [], subset=subset) for n, image in frames}
    for track in tracks:
        for shape in (shape for shape in track if shape.get("outside") != "1"):
            if sample := samples.get(shape.get("frame")):
                _add(shape, track.get("label", ""), sample, reading)
            else:
                cause = f"no image for frame {shape.get('frame')} in {' or '.join(folders)}"
                reading.fail(path, f"line {shape.sourceline}: {cause}", "fatal")
    return list(samples.values())


def read_cvat(path: Path, images: str | None, reading: ReadContext) -> list[Sample]:
    root = read_xml(path, "annotations", "CVAT's XML", limits.LARGE_TEXT_BYTES)
    for label in root.iterfind("meta/*/labels/label"):
        has_boxes = label.findtext("type", "any") in ("any", "rectangle", "polygon", *_NUMBERS)
        if has_boxes and (name := label.findtext("name", "").strip()):
            reading.declare(name, path)
    has_tracks = root.find("track") is not None
    if has_tracks and root.find("image") is not None:
        raise InputError(f"{path}: has both images and tracks; export it as CVAT for images")
    return (_tracks if has_tracks else _images)(root, path, images, reading)
