"""Scoring a model, or a file of detections, on a split of a data set."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.names import match_names
from yolo_ghost.core.progress import counted
from yolo_ghost.core.results import ClassScore, Evaluation
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.storage import PathLike
from yolo_ghost.core.structures import Detections, Record
from yolo_ghost.data.anchors import tile_for_boxes
from yolo_ghost.data.checking import with_unique_ids
from yolo_ghost.data.dataset import Dataset, open_dataset, require_boxes
from yolo_ghost.data.formats.coco_results import read_results
from yolo_ghost.data.run_lists import count_trained_on, split_of
from yolo_ghost.data.samples import SPLITS, split_named
from yolo_ghost.data.splitting import MOST_SHARE
from yolo_ghost.evaluation.metrics import voc
from yolo_ghost.evaluation.metrics.caps import Caps, caps_for, most_objects
from yolo_ghost.evaluation.metrics.coco import coco_scores
from yolo_ghost.inference.detector import TILED_DETECTIONS, Detector
from yolo_ghost.inference.postprocess import NmsOptions
from yolo_ghost.media.frames import StillImage

log = logging.getLogger(__name__)

FOR_SCORING = NmsOptions(conf=0.001, iou=0.6, multi_label=True)
HELD_OUT = "val (held out)"


def scoring_options(records: Sequence[Record], spec: ModelSpec) -> NmsOptions:
    least, most = (TILED_DETECTIONS, limits.DETECTIONS) if spec.tile else (0, limits.CANDIDATES)
    cap = min(max(caps_for(records).per_image, least), most)
    return FOR_SCORING.model_copy(update={"max_detections": cap})


def advise_tiles(records: Sequence[Record], spec: ModelSpec) -> None:
    has_boxes = any(record.annotations.counted.any() for record in records)
    if not spec.tile and has_boxes and tile_for_boxes(records, spec.size):
        log.warning("These images are large and their boxes small; try --tile.")


def open_split(
    data: PathLike,
    classes: PathLike | None,
    split: str | None,
    needs_images: bool = True,
    run: Path | None = None,
) -> tuple[Dataset, str, list[Record]]:
    """By default val, or else test, or else the part of train that training sets aside.

    `run` is the folder of the model, whose own held-out images come first.
    """
    name = split and split_named(split)
    if split and not name:
        raise InputError(f"split {split!r} is unknown; {suggest(split, (*SPLITS, 'trainval'))}")
    both = split is not None and split.lower().startswith("trainval")

    def choose(present: Collection[str]) -> list[str]:
        order = {None: ("val", "test", "train"), "val": ("val", "train")}.get(name, (name or "",))
        found = [wanted for wanted in (("train", "val") if both else order) if wanted in present]
        if not found:
            raise InputError(f"{data}: has no {split} split, only {' and '.join(present)}")
        return found if both else found[:1]

    dataset = open_dataset(data, classes, choose, needs_images)
    dataset.report()
    records = with_unique_ids([item for members in dataset.splits.values() for item in members])
    may_be_held_out = name == "val" or (name is None and "test" not in dataset.splits)
    if run and may_be_held_out and (recorded := split_of(run, dataset)):
        return dataset, HELD_OUT, recorded[1]
    # Scored whole by default: a single file of labels, and the data for a file of detections.
    whole_by_default = dataset.path.suffix.lower() in (".json", ".txt") or not needs_images
    wants_val = name == "val" or (name is None and not whole_by_default)
    if list(dataset.splits) == ["train"] and wants_val:
        log.warning(
            "%s has no val split, so the part that training sets aside is scored; "
            "--split train scores all of it.",
            data,
        )
        return dataset, HELD_OUT, dataset.train_and_val()[1]
    return dataset, "+".join(dataset.splits), records


def report_trained_on(run: Path | None, split: str, records: Sequence[Record]) -> int | None:
    """How many of the images the model was trained on, or None if its folder does not say."""
    count = count_trained_on(run, records) if run else None
    if count:
        log.warning(
            "The model was trained on %d of these %d images, so the scores are too high.",
            count,
            len(records),
        )
    elif count is None and run and "train" in split:
        log.warning("This is the train split: a model that was trained on it scores too high.")
    return count


def open_results(
    data: PathLike, classes: PathLike | None, split: str | None, results: Path
) -> tuple[Dataset, str, list[Record], list[Detections]]:
    """Results that lie wholly within the held-out part of train are scored on that part."""
    dataset, name, records = open_split(data, classes, split, needs_images=False)
    found = read_results(results, records, dataset.names, dataset.category_ids)
    is_train = split is None and name == "train" and dataset.path.suffix.lower() != ".json"
    # Finding that part reads every image.
    if is_train and sum(len(image) > 0 for image in found) <= MOST_SHARE * len(records):
        with suppress(InputError):
            held_out = {record.id for record in dataset.train_and_val()[1]}
            rows = [row for row, record in enumerate(records) if record.id in held_out]
            if 0 < sum(len(found[row]) for row in rows) == sum(map(len, found)):
                log.warning(
                    "The results cover only the part that training sets aside, so that is "
                    "scored; --split train scores all."
                )
                return dataset, HELD_OUT, [records[r] for r in rows], [found[r] for r in rows]
    return dataset, name, records, found


def detect_readable(
    detector: Detector, records: Sequence[Record], selection: NmsOptions
) -> Iterator[Detections | InputError]:
    """Each image's detections, or why it cannot be read."""
    stills = (StillImage(record.path) for record in records)
    for outcome in detector.detect_frames(stills, selection, lambda _, outcome: outcome):
        yield outcome if isinstance(outcome, InputError) else outcome[0]


def detect_records(
    detector: Detector, dataset: Dataset, records: Sequence[Record], selection: NmsOptions
) -> tuple[list[Record], list[Detections]]:
    """The records whose images could be read, and their detections in the data set's classes."""
    labels = np.array(match_names(detector.names, dataset.names))
    if (labels < 0).all():
        raise InputError(
            f"{dataset.path}: none of its classes ({', '.join(dataset.names[:5])}) is one of "
            f"the model's ({', '.join(detector.names[:5])})"
        )
    if (labels < 0).any():
        in_data = tuple(np.flatnonzero(labels >= 0).tolist())
        selection = selection.model_copy(update={"only": in_data})
    outcomes = detect_readable(detector, records, selection)
    read, found = [], []
    for record, outcome in zip(records, counted(outcomes, "images", len(records)), strict=True):
        if isinstance(outcome, InputError):
            log.warning("%s; left out", outcome)
        else:
            read.append(record)
            found.append(replace(outcome, labels=labels[outcome.labels], names=dataset.names))
    return read, found


def unmatched_classes(detector: Detector, dataset: Dataset) -> dict[str, list[str]]:
    matches = match_names(detector.names, dataset.names)
    in_model = [name for name, match in zip(detector.names, matches, strict=True) if match < 0]
    in_data = [name for label, name in enumerate(dataset.names) if label not in matches]
    return {"only_in_model": in_model, "only_in_data": in_data}


@dataclass(frozen=True)
class Scored:
    """An evaluation, with what its pictures are made from."""

    result: Evaluation
    records: Sequence[Record]
    found: Sequence[Detections]
    curves: dict[int, voc.Curve]


def _report_caps(
    records: Sequence[Record], found: Sequence[Detections], caps: Caps, conf: float
) -> None:
    """Nearly every image fills its cap with faint detections, so only confident ones count."""
    full = 0
    for record, image in zip(records, found, strict=True):
        confident = np.bincount(image.labels[image.scores >= conf], minlength=1)
        objects = most_objects([record])
        stopped = 0 < caps.per_image <= max(int(confident.sum()), objects.per_image - 1)
        full += stopped or max(int(confident.max()), objects.per_class) > caps.per_class
    if full:
        log.warning(
            "%d images reach the cap on detections, so the scores may be too low; "
            "raise --max-detections.",
            full,
        )


def score(
    records: Sequence[Record],
    found: Sequence[Detections],
    dataset: Dataset,
    settings: dict[str, Any],
    skipped: int = 0,
    max_detections: int | None = None,
) -> Scored:
    """A class that the model lacks scores 0. One without objects is left out of every mean."""
    require_boxes(records, "this split", dataset.path)
    caps = caps_for(records, max_detections)
    coco = coco_scores(records, found, len(dataset.names), caps.per_class)
    curves = voc.curves([record.annotations.as_labelled for record in records], found)
    conf, f1 = voc.best_f1(list(curves.values()))
    # The model's own cap, or none for a file of detections.
    caps = caps._replace(per_image=settings.get("max_detections", 0))
    _report_caps(records, found, caps, conf)
    settings = settings | {"coco_max_detections": caps.per_class}
    per_class = {}
    for label, curve in curves.items():
        aps = *coco.per_class[label], curve.all_point, curve.eleven_point
        precision, recall = map(float, curve.at(conf))
        per_class[dataset.names[label]] = ClassScore(curve.objects, *aps, precision, recall)
    voc_aps = [(row.all_point, row.eleven_point) for row in per_class.values()]
    all_point, eleven_point = np.mean(voc_aps, 0).tolist()
    skipped += dataset.skipped
    result = Evaluation(
        len(records), coco.stats, all_point, eleven_point, per_class, conf, f1, settings, skipped
    )
    return Scored(result, records, found, curves)
