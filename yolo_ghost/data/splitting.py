"""Setting validation images aside where a data set has no val split."""

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Sequence

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Record
from yolo_ghost.data.duplicates import (
    ImageIndex,
    connected,
    equal_pairs,
    natural_key,
    original_name,
)

Split = tuple[list[Record], list[Record]]

HELD_OUT_SHARE = 0.1
# Whole groups are held out within these shares of the labelled images.
LEAST_SHARE, MOST_SHARE = 0.02, 0.5
# A group above this share is held out only where no smaller one will do.
LARGE_SHARE = 0.2


def partition(records: Sequence[Record], held_out: Collection[str]) -> Split:
    """The records to train on, and those whose paths are held out."""
    train = [record for record in records if record.path not in held_out]
    return train, [record for record in records if record.path in held_out]


def _draw(record: Record) -> float:
    digest = hashlib.sha256(os.fsencode(original_name(record.path))).digest()
    return int.from_bytes(digest[:4], "big") / 2**32


def _is_labelled(record: Record) -> bool:
    return bool(record.annotations.counted.any())


def _too_few(source: object) -> InputError:
    return InputError(f"{source}: with no val split, it takes at least two labelled images")


def hold_out(records: Sequence[Record], source: object) -> Split:
    """Set about a tenth aside, with copies and the frames of one video on one side.

    A hash of the first name in each group decides, so new images seldom move the others.
    """
    ordered = sorted(records, key=lambda record: natural_key(record.path))
    paths = [record.path for record in ordered]
    index = ImageIndex(paths)
    augmented = list(equal_pairs(original_name(path) if ".rf." in path else None for path in paths))
    groups = connected(len(paths), [*augmented, *index.copies(), *index.neighbouring_frames()])
    if chosen := _whole_groups(ordered, groups):
        held_out = {path for path, group in zip(paths, groups, strict=True) if group in chosen}
        return partition(records, held_out)
    for links in ([*augmented, *index.exact_copies()], augmented):
        if held_out := _last_stretch(ordered, groups, connected(len(paths), links)):
            return partition(records, held_out)
    raise _too_few(source)


def _labelled_sizes(records: Sequence[Record], groups: Sequence[int]) -> Counter[int]:
    pairs = zip(records, groups, strict=True)
    return Counter(group for record, group in pairs if _is_labelled(record))


def _whole_groups(records: Sequence[Record], groups: Sequence[int]) -> set[int]:
    """The groups to hold out. None, if that leaves too little on one side."""
    sizes = _labelled_sizes(records, groups)
    total, draws = sizes.total(), {group: _draw(records[group]) for group in set(groups)}
    large = {group: size for group, size in sizes.items() if size > max(1, LARGE_SHARE * total)}
    chosen, held = set(), 0
    for group in sorted(draws, key=lambda group: (large.get(group, 0), draws[group], group)):
        drawn = draws[group] <= HELD_OUT_SHARE and group not in large
        needed = held < LEAST_SHARE * total and group in sizes
        if (drawn or needed) and held + sizes[group] <= MOST_SHARE * total:
            chosen.add(group)
            held += sizes[group]
    return chosen if held and held >= LEAST_SHARE * total else set()


def _last_stretch(
    records: Sequence[Record], groups: Sequence[int], originals: Sequence[int]
) -> set[str]:
    """The paths in the last tenth of the largest group. A copy goes where its original does."""
    sizes = _labelled_sizes(records, groups)
    largest = max(sizes, key=sizes.__getitem__, default=None)
    members = [place for place, group in enumerate(groups) if group == largest]
    labelled = sorted({originals[place] for place in members if _is_labelled(records[place])})
    if len(labelled) < 2:
        return set()
    start = labelled[-max(1, round(HELD_OUT_SHARE * len(labelled)))]
    return {records[place].path for place in members if originals[place] >= start}


def hold_out_by_name(records: Sequence[Record], source: object) -> Split:
    """The split of releases before 0.5.0, for their runs that did not list it."""
    labelled = sorted({_draw(record) for record in records if _is_labelled(record)})
    if len(labelled) < 2:
        raise _too_few(source)
    limit = min(max(HELD_OUT_SHARE, labelled[0]), labelled[-2])
    return partition(records, {record.path for record in records if _draw(record) <= limit})
