"""Importing the libraries that would otherwise send telemetry. Nothing else imports them first."""

import importlib
import os
import sys
from typing import Any

from yolo_ghost.core.errors import importing_extra

_OPT_OUTS = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}
# OpenVINO and NNCF report through this package, and use a stub when it cannot be imported.
_REPORTER = "openvino_telemetry"


def import_quietly(name: str) -> Any:
    """Import openvino, onnxruntime, nncf, timm or huggingface_hub with its telemetry off."""
    if name in sys.modules:
        return importlib.import_module(name)
    os.environ.update(_OPT_OUTS)
    reporter = sys.modules.get(_REPORTER)
    sys.modules[_REPORTER] = None  # type: ignore[assignment]
    try:
        with importing_extra():
            return importlib.import_module(name)
    finally:
        del sys.modules[_REPORTER]
        if reporter:
            sys.modules[_REPORTER] = reporter
