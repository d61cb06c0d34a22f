"""What the Python API returns."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class TrainResult:
    """`ap` and `ap50` are those of `best` on the validation images."""

    out: Path
    best: Path
    last: Path
    epochs: int
    ap: float
    ap50: float
    skipped_files: int
    best_epoch: int
    onnx: Path
    data: Path
    classes: Path | None
    # Whether `on_epoch` ended the run early, so that it can be resumed.
    stopped: bool = False


@dataclass(frozen=True)
class ClassScore:
    """Precision and recall are at the confidence threshold with the best F1."""

    objects: int
    AP: float
    AP50: float
    all_point: float
    eleven_point: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Evaluation:
    images: int
    # pycocotools' twelve numbers, in its order.
    stats: list[float]
    all_point: float
    eleven_point: float
    per_class: dict[str, ClassScore]
    best_conf: float
    best_f1: float
    settings: dict[str, Any]
    skipped_files: int = 0

    @property
    def ap(self) -> float:
        return self.stats[0]

    @property
    def ap50(self) -> float:
        return self.stats[1]

    def to_json(self) -> dict[str, Any]:
        return {
            "images": self.images,
            "coco": {"AP": self.ap, "AP50": self.ap50, "AP75": self.stats[2], "stats": self.stats},
            "voc": {"all_point": self.all_point, "eleven_point": self.eleven_point},
            "best_f1": {"conf": self.best_conf, "f1": self.best_f1},
            "per_class": {name: asdict(score) for name, score in self.per_class.items()},
            "settings": self.settings,
        }


@dataclass(frozen=True)
class Measurement:
    ap: float
    ap50: float
    milliseconds: float


@dataclass(frozen=True)
class ExportResult:
    """The errors are the largest against torch, before any quantising."""

    path: Path
    box_error: float
    score_error: float
    before_int8: Measurement | None = None
    after_int8: Measurement | None = None


@dataclass(frozen=True)
class DistillResult:
    path: Path
    crops: int
    loss: float


@dataclass(frozen=True)
class LabelResult:
    out: Path
    names: tuple[str, ...]
    images: int
    boxes: int
    skipped_files: int
