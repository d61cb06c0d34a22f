"""The files that `check --out` and `eval --out` write."""

import csv
import io
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import numpy as np

from yolo_ghost.data.coco import to_results
from yolo_ghost.data.dataset import Dataset
from yolo_ghost.drawing import draw_annotations, draw_detections, paste, tag
from yolo_ghost.evaluation import Scored
from yolo_ghost.media.images import encode_image, read_image
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.metrics.confusion import confusions, mistakes
from yolo_ghost.plots import plot_confusions, plot_curves
from yolo_ghost.preprocess import resize
from yolo_ghost.results import ClassScore
from yolo_ghost.storage import write_whole
from yolo_ghost.structures import Record

WORST_IMAGES = 12
SHEET_COLUMNS, SHEET_ROWS, SHEET_CELL = 4, 3, 480
PAIR_SIDE = 720
DARK = (40, 40, 40)


def _fitted(record: Record, side: int) -> tuple[Pixels, float]:
    scale = side / max(record.width, record.height)
    pixels = read_image(record.path, (side, side)).pixels
    return resize(
        pixels, max(1, round(record.width * scale)), max(1, round(record.height * scale))
    ), scale


def _captioned(pixels: Pixels, caption: str, width: int, height: int) -> Pixels:
    title = tag(caption, 15, DARK)
    cell = np.full((height + len(title), width + 6, 3), DARK, np.uint8)
    paste(cell, title, 3, 0)
    paste(cell, pixels, 3, len(title))
    return cell


def write_sample_sheets(dataset: Dataset, out: Path) -> None:
    for split, records in dataset.splits.items():
        cells = []
        for index in np.random.default_rng(0).permutation(len(records))[
            : SHEET_COLUMNS * SHEET_ROWS
        ]:
            record = records[index]
            pixels, scale = _fitted(record, SHEET_CELL)
            cells.append(
                (
                    draw_annotations(pixels, record.annotations, dataset.names, scale),
                    os.path.basename(record.path),
                )
            )
        if cells:
            height = max(len(pixels) for pixels, _ in cells)
            tiles = [_captioned(pixels, name, SHEET_CELL, height) for pixels, name in cells]
            tiles += [np.full_like(tiles[0], DARK)] * (-len(tiles) % SHEET_COLUMNS)
            sheet = np.vstack(
                [
                    np.hstack(tiles[first : first + SHEET_COLUMNS])
                    for first in range(0, len(tiles), SHEET_COLUMNS)
                ]
            )
            write_whole(out / f"{split}.jpg", encode_image(sheet, ".jpg"))


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """A spreadsheet would run text that starts like a formula, so that gets a leading quote."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
            else cell
            for cell in row
        ]
        for row in rows
    )
    write_whole(path, text.getvalue().encode("utf-8-sig", "replace"))


def write_evaluation(scored: Scored, dataset: Dataset, out: Path, with_images: bool) -> None:
    result, records = scored.result, scored.records
    write_whole(out / "scores.json", json.dumps(result.to_json(), indent=2))
    if with_images:
        write_whole(
            out / "detections.json",
            json.dumps(
                to_results([record.id for record in records], scored.found, dataset.category_ids)
            ),
        )
    header = ["class", *(field.name for field in fields(ClassScore))]
    write_csv(
        out / "per_class.csv",
        [header, *([name, *astuple(row)] for name, row in result.per_class.items())],
    )
    plot_curves(scored.curves, dataset.names, out / "pr_curves.png")
    sure = [found[found.scores >= result.best_conf] for found in scored.found]
    truths = [record.annotations for record in records]
    plot_confusions(
        confusions(truths, sure), dataset.names, result.best_conf, out / "confusion_matrix.png"
    )

    faults = list(map(mistakes, truths, sure))
    ranked = sorted(
        (index for index, fault in enumerate(faults) if any(fault)),
        key=lambda index: -sum(faults[index]),
    )
    write_csv(
        out / "mistakes.csv",
        [
            ["image", "missed", "false"],
            *([records[index].path, *faults[index]] for index in ranked),
        ],
    )
    for rank in range(WORST_IMAGES if with_images else 0):
        path = out / "worst" / f"worst-{rank + 1:02}.jpg"
        if rank >= len(ranked):
            path.unlink(missing_ok=True)
            continue
        record, (missed, false) = records[ranked[rank]], faults[ranked[rank]]
        pixels, scale = _fitted(record, PAIR_SIDE)
        halves = {
            f"truth: {os.path.basename(record.path)}": draw_annotations(
                pixels, record.annotations, dataset.names, scale
            ),
            f"predicted: {missed} missed, {false} false": draw_detections(
                pixels, sure[ranked[rank]], scale
            ),
        }
        pair = np.hstack(
            [
                _captioned(half, caption, max(half.shape[1], 320), len(half))
                for caption, half in halves.items()
            ]
        )
        write_whole(path, encode_image(pair, ".jpg"))
