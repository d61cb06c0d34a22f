"""A YOLOv4 object detector on a GhostNet backbone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolo_ghost.api import evaluate, export, train
    from yolo_ghost.detector import Detector
    from yolo_ghost.errors import InputError
    from yolo_ghost.structures import Detections

__all__ = ["Detections", "Detector", "InputError", "evaluate", "export", "train"]
__version__ = "0.4.0"

_HOMES = {"Detections": "structures", "Detector": "detector", "InputError": "errors"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
