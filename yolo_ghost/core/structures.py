"""What is known about an image, and what was found in it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from yolo_ghost.core.boxes import Flags, Floats, Integers, areas

Identifier = int | str
UNCONFIRMED = -1


@dataclass(frozen=True, slots=True)
class Annotations:
    xyxy: Floats
    labels: Integers
    difficult: Flags
    crowd: Flags
    area: Floats
    # The boxes as they were labelled, where some had to be clipped or dropped.
    unrepaired: Annotations | None = None

    @classmethod
    def of(cls, xyxy: Floats, labels: Integers) -> Self:
        """Boxes of which none is difficult or a crowd."""
        unflagged = np.zeros(len(labels), bool)
        return cls(xyxy, labels, unflagged, unflagged, areas(xyxy))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counted(self) -> Flags:
        """The objects that a detector has to find."""
        return ~(self.difficult | self.crowd)

    @property
    def as_labelled(self) -> Annotations:
        """What scores are measured against, so that they equal those of other tools."""
        return self if self.unrepaired is None else self.unrepaired


@dataclass(frozen=True, slots=True)
class Record:
    """A labelled image, without its pixels. The size is the upright one."""

    path: str
    id: Identifier
    width: int
    height: int
    annotations: Annotations


class Candidates(NamedTuple):
    """A network's output: boxes in input pixels, objectness, and a probability for each class."""

    xyxy: Floats
    objectness: Floats
    classes: Floats


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """Sorted by score. `labels` are class indices, and `names[label]` is a class's name."""

    xyxy: Floats
    scores: Floats
    labels: Integers
    names: tuple[str, ...]
    # None without tracking. A detection whose track is not yet confirmed has UNCONFIRMED.
    tracks: Integers | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: Flags | Integers | slice | int) -> Self:
        rows = [chosen] if isinstance(chosen, int | np.integer) else chosen
        return replace(
            self,
            xyxy=self.xyxy[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
            tracks=None if self.tracks is None else self.tracks[rows],
        )

    def track_ids(self) -> list[int | None]:
        """None for each detection without a confirmed track."""
        tracks = [UNCONFIRMED] * len(self) if self.tracks is None else self.tracks.tolist()
        return [None if track == UNCONFIRMED else track for track in tracks]

    def to_json(self) -> list[dict[str, Any]]:
        boxes, scores = self.xyxy.astype(float).round(2), self.scores.astype(float).round(4)
        rows = zip(self.labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)
        entries = [
            {"label": self.names[label], "class_id": label, "score": score, "box": box}
            for label, score, box in rows
        ]
        if self.tracks is not None:
            for entry, track in zip(entries, self.track_ids(), strict=True):
                entry["track"] = track
        return entries
