"""A YOLOv4 object detector on a GhostNet backbone."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolo_ghost.api import evaluate, export, label, load_network, train
    from yolo_ghost.core.errors import InputError
    from yolo_ghost.core.structures import Detections
    from yolo_ghost.inference.detector import Detector
    from yolo_ghost.inference.result import Result
    from yolo_ghost.inference.tracking import Tracker

__all__ = [
    "Detections",
    "Detector",
    "InputError",
    "Result",
    "Tracker",
    "evaluate",
    "export",
    "label",
    "load_network",
    "train",
]
__version__ = "0.6.0"


def __getattr__(name: str) -> Any:
    """Each name is imported on first use, so that a command loads only what it needs."""
    module: Any
    if name in ("Detections", "Detector", "InputError", "Result", "Tracker"):
        from yolo_ghost.inference import detector as module
    elif name in __all__:
        from yolo_ghost import api as module
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(module, name)
