"""Quantising to int8 with NNCF. The first blocks and the heads stay in float."""

import contextlib
import logging
import sys
from collections.abc import Sequence
from typing import Any

from yolo_ghost.core.privacy import import_quietly
from yolo_ghost.core.spec import INPUT, ModelSpec
from yolo_ghost.media.images import read_image
from yolo_ghost.media.preprocess import Placement
from yolo_ghost.models.graph.decoding import SCOPE

CALIBRATION_IMAGES = 200
KEPT_IN_FLOAT = (
    f"{SCOPE}/.*",
    "normalise/.*",
    # The first blocks have too few channels to average rounding out, and cost six points of AP.
    r"backbone\.stem.*",
    r"backbone\.stages\.0\.[01]\..*",
    # Converting for these takes longer than int8 saves.
    ".*excite/(Mul|GlobalAveragePool|Slice|Concat|HardSigmoid)_.*",
    ".*/Add_.*",
)


def quantise(model: Any, paths: Sequence[str], spec: ModelSpec) -> Any:
    """`model` is an ONNX or an OpenVINO model, and the result is of the same kind."""
    import_quietly("onnxruntime")
    nncf = import_quietly("nncf")
    nncf.set_log_level(logging.ERROR)

    def feed(path: str) -> dict[str, Any]:
        picture = read_image(path, spec.size, spec.resize == "stretch")
        placement = Placement.of(picture.width, picture.height, spec)
        return {INPUT: placement.place(picture.pixels)[None]}

    chosen = paths[:: max(1, len(paths) // CALIBRATION_IMAGES)][:CALIBRATION_IMAGES]
    # Without VNNI, a CPU's 8-bit products saturate unless the weights have 7 bits.
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    with contextlib.redirect_stdout(sys.stderr):
        return nncf.quantize(
            model,
            nncf.Dataset(chosen, feed),
            subset_size=len(chosen),
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.Scope(patterns=list(KEPT_IN_FLOAT), validate=False),
            advanced_parameters=advanced,
        )
