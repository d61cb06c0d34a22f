"""The data set's class list, from what its lists declare and its labels use."""

from collections import Counter
from collections.abc import Sequence

from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.names import checked_names, spelling_key
from yolo_ghost.core.structures import Identifier
from yolo_ghost.data.context import Names, ReadContext
from yolo_ghost.data.samples import Sample


def _names(used: Counter[str], reading: ReadContext, source: object) -> Names:
    if reading.names:
        renamed = tuple(dict.fromkeys(filter(None, map(reading.renamed, reading.names))))
        if not renamed:
            raise InputError(f"{source}: every class is dropped")
        return renamed
    spellings: dict[str, str] = {}
    for name in reading.declared:
        spellings.setdefault(spelling_key(name), name)
    commonest = {spelling_key(name): name for name, _ in reversed(used.most_common())}
    undeclared = sorted(name for key, name in commonest.items() if key not in spellings)
    return (*spellings.values(), *undeclared)


def settle_classes(
    samples: Sequence[Sample], reading: ReadContext, source: object
) -> tuple[Names, dict[str, int]]:
    """The class list, and the index of each spelling in the labels."""
    used = Counter(box.name for sample in samples for box in sample.boxes)
    if not (names := _names(used, reading, source)):
        return (), {}
    labels = {name: label for label, name in enumerate(checked_names(names, source))}
    by_key = {spelling_key(name): label for name, label in labels.items()}
    strange = used.keys() - labels.keys()
    for sample in samples if strange else ():
        for name in sorted(strange.intersection(box.name for box in sample.boxes)):
            strange.remove(name)
            if spelling_key(name) in by_key:
                labels[name] = by_key[spelling_key(name)]
                label = f"the label {name!r} ({used[name]} boxes in all)"
                reading.note(sample.label_file, f"{label} is read as {names[labels[name]]!r}")
            else:
                cause = f"the label {name!r} is not in the class list; {suggest(name, names)}"
                listed_in = next(iter(reading.class_files), source)
                reading.fail(sample.label_file, f"{cause} (the list is {listed_in})", "fatal")
    return names, labels


def category_ids(names: Names, formats: set[str], reading: ReadContext) -> tuple[Identifier, ...]:
    """A COCO file's own, so that results can be scored against it. Otherwise the labels."""
    known = (reading.declared.get(name) for name in names)
    ids = tuple(name if id_ is None else id_ for name, id_ in zip(names, known, strict=True))
    return ids if formats == {"coco"} and len(set(ids)) == len(names) else tuple(range(len(names)))
