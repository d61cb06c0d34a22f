"""Images that have labels in more than one file, or that lie in a folder and in its copy."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import spelling_key
from yolo_ghost.data.checking import Header, in_pixels, labelled_size
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.copied_folders import find_copies
from yolo_ghost.data.formats.shapes import Corners
from yolo_ghost.data.samples import FORMATS, Sample
from yolo_ghost.media.images import read_header

# Converters round, and disagree about whether pixels count from 0 or 1.
TOLERANCE = 2.0


def _size(sample: Sample, other: Sample) -> Header:
    try:
        return *read_header(sample.image)[:2], 1
    except InputError:
        return labelled_size(sample if sample.declared_size else other)


def _has_all(sample: Sample, other: Sample, size: Header) -> bool:
    """Converters leave out difficult objects, crowds and boxes without area, and clip the rest."""
    limits = size[:2] * 2
    ours: dict[str, list[Corners]] = defaultdict(list)
    for box in sample.boxes:
        ours[spelling_key(box.name)].append(in_pixels(box[1:5], sample, size))
    tables = {name: np.clip(rows, 0, limits) for name, rows in ours.items()}
    for box in other.boxes:
        has_area = 0 < abs((box.x2 - box.x1) * (box.y2 - box.y1)) < math.inf
        if box.difficult or box.crowd or not has_area:
            continue
        corners = np.clip(in_pixels(box[1:5], other, size), 0, limits)
        table = tables.get(spelling_key(box.name))
        if table is None or not (abs(table - corners).max(1) <= TOLERANCE).any():
            return False
    return True


def _compare(kept: Sample, other: Sample, reading: ReadContext) -> None:
    size = _size(kept, other)
    if _has_all(kept, other, size) and _has_all(other, kept, size):
        reading.inventory.ignored[other.label_file] = "the same labels as another file"
        return
    if kept.format == other.format:
        choice = "move one away, or name the right one in a YAML file or as --data"
    else:
        choice = f"put `label_format: {kept.format}` or `{other.format}` in the data's YAML file"
    files = f"{kept.label_file} and {other.label_file}"
    raise InputError(f"{files} give different labels for {kept.image}; {choice}")


def without_rivals(samples: Sequence[Sample], reading: ReadContext) -> list[Sample]:
    """Of label files that agree, one is kept. Any that disagree are an error."""
    images = {sample.image for sample in samples}
    originals = find_copies(images, images)
    best: dict[str, Sample] = {}
    rank = {name: place for place, name in enumerate((*FORMATS, ""))}
    for sample in sorted(samples, key=lambda s: (rank[s.format], s.image in originals)):
        best.setdefault(originals.get(sample.image, sample.image), sample)
    kept = []
    for sample in samples:
        first = best[originals.get(sample.image, sample.image)]
        if sample is first:
            kept.append(sample)
        elif sample.label_file == first.label_file:
            reading.note(sample.label_file, f"{sample.image} is in its split more than once")
            kept.append(sample)
        else:
            if sample.format:
                _compare(first, sample, reading)
            if sample.image != first.image:
                reading.note(sample.image, f"is a copy of {first.image}, and counts once")
    return kept
