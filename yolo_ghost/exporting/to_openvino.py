"""OpenVINO's own format, from ONNX."""

from pathlib import Path
from typing import Any

from yolo_ghost.core.privacy import import_quietly


def read_onnx(content: bytes) -> Any:
    """The spec comes along, as the model's runtime information."""
    return import_quietly("openvino").Core().read_model(content)


def write_openvino(model: Any, path: Path) -> None:
    """Constants keep their types: OpenVINO's own float16 would round biases and anchors too."""
    import_quietly("openvino").save_model(model, path, compress_to_fp16=False)
