"""Likely mistakes in a data set that was read without fault. Only `check` looks for them."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from yolo_ghost.core.boxes import Integers, pairwise_iou
from yolo_ghost.core.names import spelling_key
from yolo_ghost.core.structures import Annotations, Record
from yolo_ghost.data.dataset import Dataset
from yolo_ghost.data.duplicates import ImageIndex, connected
from yolo_ghost.data.samples import SPLITS, Problem

EXAMPLES = 3
DOUBLED_IOU = 0.95
BOXES_AT_ONCE = 512
# A misspelling has at most this share of the boxes of the name that was meant.
RARE_SHARE = 0.2
# Shorter names, such as `cat` and `car`, are one letter apart by chance unless one is very rare.
SHORT_NAME, SHORT_RARE_SHARE = 4, 0.01


def audit(dataset: Dataset) -> list[Problem]:
    counts = {split: _box_counts(members, dataset) for split, members in dataset.splits.items()}
    findings = [
        *_shared_images(dataset),
        *_misspelt_classes(dataset, counts),
        *_doubled_boxes(dataset),
        *_missing_classes(dataset.names, counts),
    ]
    return [Problem(str(dataset.path), finding) for finding in findings]


def _box_counts(records: Sequence[Record], dataset: Dataset) -> Integers:
    """For each class."""
    labels = np.concatenate([np.empty(0, int), *(item.annotations.labels for item in records)])
    return np.bincount(labels, minlength=len(dataset.names))


def _records(dataset: Dataset) -> list[Record]:
    return [record for records in dataset.splits.values() for record in records]


def _shown(record: Record, dataset: Dataset) -> str:
    folder = dataset.path if dataset.path.is_dir() else dataset.path.parent
    return record.path.removeprefix(os.path.join(os.path.abspath(folder), ""))


def _some(examples: Sequence[str], most: int = EXAMPLES) -> str:
    more = f" and {len(examples) - most} more" if len(examples) > most else ""
    return ", ".join(examples[:most]) + more


def _shared_images(dataset: Dataset) -> Iterator[str]:
    splits = [split for split in SPLITS if dataset.splits.get(split)]
    if len(splits) < 2:
        return
    members = [(split, record) for split in splits for record in dataset.splits[split]]
    groups = connected(len(members), ImageIndex([record.path for _, record in members]).copies())
    by_split: dict[str, list[tuple[int, Record]]] = defaultdict(list)
    for group, (split, record) in zip(groups, members, strict=True):
        by_split[split].append((group, record))
    for first, second in combinations(splits, 2):
        originals = dict(reversed(by_split[first]))
        # One file that train lists too is reported when the data set is opened.
        reported = {record.path for record in dataset.splits[first] if first == "train"}
        pairs = [
            f"{_shown(record, dataset)} = {_shown(originals[group], dataset)}"
            for group, record in by_split[second]
            if group in originals and record.path not in reported
        ]
        if pairs:
            yield (
                f"{len(pairs)} images in {second} have a copy or near-copy in {first}, so scores "
                f"on {second} will be too high: {_some(pairs, 20)}"
            )


def _one_letter_apart(first: str, second: str) -> bool:
    """A letter added or changed, or two swapped. Digits tell classes apart on purpose."""
    while first and second and first[0] == second[0]:
        first, second = first[1:], second[1:]
    while first and second and first[-1] == second[-1]:
        first, second = first[:-1], second[:-1]
    if any(letter.isdigit() for letter in first + second):
        return False
    return max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])


def _similar_names(keys: Sequence[str]) -> set[tuple[int, int]]:
    """Names one letter apart become equal when each loses at most one letter."""
    shortened = defaultdict(set)
    for label, key in enumerate(keys):
        for place in range(len(key) + 1) if len(key) > 2 else ():
            shortened[key[:place] + key[place + 1 :]].add(label)
    pairs = {pair for labels in shortened.values() for pair in combinations(sorted(labels), 2)}
    return {
        (first, second) for first, second in pairs if _one_letter_apart(keys[first], keys[second])
    }


def _misspelt_classes(dataset: Dataset, counts: Mapping[str, Integers]) -> Iterator[str]:
    names, keys = dataset.names, [spelling_key(name) for name in dataset.names]
    totals = sum(counts.values(), np.zeros(len(names), int))
    for pair in sorted(_similar_names(keys)):
        rare, common = sorted(pair, key=lambda label: totals[label])
        share = SHORT_RARE_SHARE if len(keys[common]) <= SHORT_NAME else RARE_SHARE
        stray = totals[rare] == 1 and totals[common] > 2
        if stray or 0 < totals[rare] <= share * totals[common]:
            holders = [item for item in _records(dataset) if rare in item.annotations.labels]
            yield (
                f"the class {names[rare]!r} ({totals[rare]} boxes) may be a misspelling of "
                f"{names[common]!r} ({totals[common]} boxes): in "
                f"{_some([_shown(record, dataset) for record in holders])}"
            )


def _doubled(truth: Annotations) -> Iterator[tuple[int, int]]:
    """The labels of each box that repeats an earlier one, and of that one."""
    xyxy, labels = truth.xyxy[~truth.crowd], truth.labels[~truth.crowd]
    for begin in range(1, len(xyxy), BOXES_AT_ONCE):
        end = begin + BOXES_AT_ONCE
        same = np.tril(pairwise_iou(xyxy[begin:end], xyxy[:end]) >= DOUBLED_IOU, begin - 1)
        for row in np.flatnonzero(same.any(1)):
            yield labels[begin + row], labels[same[row].argmax()]


def _doubled_boxes(dataset: Dataset) -> Iterator[str]:
    names, same_class, other_class = dataset.names, [], []
    for record in _records(dataset):
        for label, earlier in _doubled(record.annotations):
            image = _shown(record, dataset)
            if label == earlier:
                same_class.append(f"{names[label]} in {image}")
            else:
                other_class.append(f"{names[earlier]} and {names[label]} in {image}")
    if same_class:
        yield f"{len(same_class)} boxes are doubled: {_some(same_class)}"
    if other_class:
        yield f"{len(other_class)} boxes are doubled under another class: {_some(other_class)}"


def _missing_classes(names: Sequence[str], counts: Mapping[str, Integers]) -> Iterator[str]:
    """A class that is listed and never used is no mistake."""
    used = sum(counts.values(), np.zeros(len(names), int)) > 0
    for split, result in (("train", "learnt"), ("val", "scored")):
        absent = np.flatnonzero(used & (counts[split] == 0)).tolist() if split in counts else []
        if missing := [repr(names[label]) for label in absent]:
            yield f"{split} has no box of {_some(missing, 10)}; such a class cannot be {result}"
