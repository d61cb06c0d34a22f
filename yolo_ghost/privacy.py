"""Importing the libraries that would otherwise send telemetry. Nothing else imports them first."""

import importlib
import os
import sys
from typing import Any

from yolo_ghost.errors import import_extra

_OPT_OUTS = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}
# OpenVINO reports its import from its model converter, and does without it if it is absent.
_REPORTERS = ("openvino_telemetry", "openvino.tools.ovc")


def import_quietly(name: str) -> Any:
    """Import openvino, onnxruntime, nncf, timm or huggingface_hub with its telemetry off."""
    if name in sys.modules:
        return importlib.import_module(name)
    os.environ.update(_OPT_OUTS)
    blocked = [reporter for reporter in _REPORTERS if reporter not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked))  # type: ignore[arg-type]
    try:
        return import_extra(name)
    finally:
        for reporter in blocked:
            del sys.modules[reporter]
