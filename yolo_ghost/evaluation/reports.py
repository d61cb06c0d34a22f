"""The files that `check --out` and `eval --out` write."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import numpy as np

from yolo_ghost.core import outputs
from yolo_ghost.core.boxes import fit_scale, scaled
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.outputs import Output, OutputKind
from yolo_ghost.core.results import ClassScore
from yolo_ghost.core.storage import json_text, write_outputs
from yolo_ghost.core.structures import Record
from yolo_ghost.data.dataset import Dataset
from yolo_ghost.data.formats.coco_results import results_json
from yolo_ghost.evaluation.metrics.confusion import confusions
from yolo_ghost.evaluation.metrics.mistakes import Mistakes, find_mistakes
from yolo_ghost.evaluation.plots import plot_confusions, plot_curves
from yolo_ghost.evaluation.scoring import Scored
from yolo_ghost.media.drawing import draw_annotations, draw_marked, paste, tag
from yolo_ghost.media.images import encode_image, read_image
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.preprocess import resize

WORST_IMAGES = 12
SHEET_COLUMNS, SHEET_ROWS, SHEET_CELL = 4, 3, 480
PAIR_SIDE = 720
MISSED, FALSE = (255, 190, 0), (225, 20, 60)
DARK, MARGIN = (40, 40, 40), 3
SHEET_WIDTH = SHEET_COLUMNS * (SHEET_CELL + 2 * MARGIN)


def _is_framed(path: Path, width: int | None = None) -> bool:
    """Whether a picture has the margins that `_captioned` gives, as far as JPEG keeps them."""
    try:
        pixels = read_image(path).pixels
    except InputError:
        return False
    edges = pixels[0], pixels[:, 0], pixels[:, -1]
    framed = all(np.abs(edge.mean(1) - np.mean(DARK)).mean() < 3 for edge in edges)
    return framed and width in (None, pixels.shape[1])


SHEET = OutputKind("check's sample sheet", lambda path: _is_framed(path, SHEET_WIDTH))
PAIR = OutputKind("eval's picture of mistakes", _is_framed)


def _fitted(record: Record, side: int) -> tuple[Pixels, float]:
    size, room = (record.width, record.height), (side, side)
    scale = fit_scale(size, room)
    return resize(read_image(record.path, room).pixels, *scaled(size, scale)), scale


def _captioned(pixels: Pixels, caption: str, width: int, height: int) -> Pixels:
    title = tag(caption, 15, DARK)
    cell = np.full((height + len(title), width + 2 * MARGIN, 3), DARK, np.uint8)
    paste(cell, title, MARGIN, 0)
    paste(cell, pixels, MARGIN, len(title))
    return cell


def _sheet(records: Sequence[Record], names: Sequence[str]) -> bytes:
    cells = []
    for index in np.random.default_rng(0).permutation(len(records))[: SHEET_COLUMNS * SHEET_ROWS]:
        record = records[index]
        pixels, scale = _fitted(record, SHEET_CELL)
        drawn = draw_annotations(pixels, record.annotations, names, scale)
        cells.append((drawn, os.path.basename(record.path)))
    return contact_sheet(cells, SHEET_CELL)


def contact_sheet(cells: Sequence[tuple[Pixels, str]], width: int) -> bytes:
    """A JPEG of pictures in rows, each at most `width` wide and under its caption."""
    height = max(len(pixels) for pixels, _ in cells)
    tiles = [_captioned(pixels, name, width, height) for pixels, name in cells]
    tiles += [np.full_like(tiles[0], DARK)] * (-len(tiles) % SHEET_COLUMNS)
    starts = range(0, len(tiles), SHEET_COLUMNS)
    rows = [np.hstack(tiles[first : first + SHEET_COLUMNS]) for first in starts]
    return encode_image(np.vstack(rows), ".jpg")


def sheet_files(dataset: Dataset, out: Path) -> dict[str, Output]:
    filled = (split for split, records in dataset.splits.items() if records)
    return {split: Output(out / f"{split}.jpg", SHEET) for split in filled}


def write_sample_sheets(dataset: Dataset, out: Path) -> None:
    files = sheet_files(dataset, out).items()
    write_outputs({file: _sheet(dataset.splits[split], dataset.names) for split, file in files})


def _csv_cell(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, so that gets a leading quote."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if is_formula else cell


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in (header, *rows))
    return text.getvalue().encode("utf-8-sig", "replace")


def _pair(record: Record, mistakes: Mistakes, names: Sequence[str]) -> bytes:
    pixels, scale = _fitted(record, PAIR_SIDE)
    truth, (found, missed, false, _) = record.annotations, mistakes
    objects = zip(truth.labels, missed, strict=True)
    misses = [("missed", names[label]) if marked else () for label, marked in objects]
    alarms = [
        ("false", names[label], f"{score:.2f}") if marked else ()
        for label, score, marked in zip(found.labels, found.scores, false, strict=True)
    ]
    left = draw_marked(pixels, truth.xyxy * scale, misses, MISSED)
    right = draw_marked(pixels, found.xyxy * scale, alarms, FALSE)
    halves = {
        f"truth: {os.path.basename(record.path)}": left,
        f"predicted: {missed.sum()} missed, {false.sum()} false": right,
    }
    width, height = max(pixels.shape[1], 320), len(pixels)
    cells = [_captioned(half, caption, width, height) for caption, half in halves.items()]
    return encode_image(np.hstack(cells), ".jpg")


def _worst(rank: int) -> str:
    return f"worst/worst-{rank + 1:02}.jpg"


def evaluation_files(out: Path, with_images: bool) -> dict[str, Output]:
    kinds = {
        "scores.json": outputs.SCORES,
        "per_class.csv": outputs.CLASS_TABLE,
        "mistakes.csv": outputs.MISTAKES,
        "pr_curves.png": outputs.EVAL_CHART,
        "confusion_matrix.png": outputs.EVAL_CHART,
    }
    if with_images:
        kinds["detections.json"] = outputs.DETECTIONS
        kinds |= {_worst(rank): PAIR for rank in range(WORST_IMAGES)}
    return {name: Output(out / name, kind) for name, kind in kinds.items()}


def write_evaluation(scored: Scored, dataset: Dataset, out: Path, with_images: bool) -> None:
    result, records, names = scored.result, scored.records, dataset.names
    truths = [record.annotations for record in records]
    mistakes = find_mistakes(truths, scored.found, scored.curves, result.best_conf)
    confident = [image.confident for image in mistakes]
    counts = [(int(image.missed.sum()), int(image.false.sum())) for image in mistakes]
    faulty = (index for index, count in enumerate(counts) if any(count))
    ranked = sorted(faulty, key=lambda index: (-mistakes[index].confidence, -sum(counts[index])))
    class_rows = ([name, *astuple(row)] for name, row in result.per_class.items())
    image_rows = (
        [records[row].path, *counts[row], round(mistakes[row].confidence, 3)] for row in ranked
    )
    contents = {
        "scores.json": json_text(result.to_json()).encode(),
        "per_class.csv": _csv(["class", *(field.name for field in fields(ClassScore))], class_rows),
        "mistakes.csv": _csv(["image", "missed", "false", "confidence"], image_rows),
        "pr_curves.png": plot_curves(scored.curves, names),
        "confusion_matrix.png": plot_confusions(
            confusions(truths, confident), names, result.best_conf
        ),
    }
    if with_images:
        image_ids = [record.id for record in records]
        contents["detections.json"] = results_json(image_ids, scored.found, dataset.category_ids)
        for rank, index in enumerate(ranked[:WORST_IMAGES]):
            contents[_worst(rank)] = _pair(records[index], mistakes[index], names)
    files = evaluation_files(out, with_images)
    write_outputs({file: contents.get(name) for name, file in files.items()})
