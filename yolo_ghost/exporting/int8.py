"""Quantising to int8 with NNCF. The first blocks and the heads stay in float."""

import contextlib
import logging
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from yolo_ghost.core.privacy import import_quietly
from yolo_ghost.core.spec import INPUT, ModelSpec
from yolo_ghost.inference.runtimes.base import graph_input
from yolo_ghost.media.images import read_image
from yolo_ghost.media.preprocess import Placement
from yolo_ghost.media.tiles import Tile, tile_windows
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


def _quantise(model: Any, paths: Sequence[str], spec: ModelSpec, symmetric: bool) -> Any:
    import_quietly("onnxruntime")
    nncf = import_quietly("nncf")
    nncf.set_log_level(logging.ERROR)

    random = np.random.default_rng(0)

    def feed(path: str) -> dict[str, Any]:
        picture = read_image(path, None if spec.tile else spec.size, spec.resize == "stretch")
        if spec.tile:
            windows = tile_windows(picture, spec, path)
            picture = Tile(picture, windows[random.integers(len(windows))]).picture()
        placement = Placement.of(picture.width, picture.height, spec)
        return {INPUT: graph_input(placement.place(picture.pixels), spec)}

    chosen = paths[:: max(1, len(paths) // CALIBRATION_IMAGES)][:CALIBRATION_IMAGES]
    # Without VNNI, a CPU's 8-bit products saturate unless the weights have 7 bits.
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    presets = nncf.QuantizationPreset
    if symmetric:
        advanced.activations_quantization_params = (
            nncf.quantization.advanced_parameters.QuantizationParameters(per_channel=False)
        )
    with contextlib.redirect_stdout(sys.stderr):
        return nncf.quantize(
            model,
            nncf.Dataset(chosen, feed),
            subset_size=len(chosen),
            preset=presets.PERFORMANCE if symmetric else presets.MIXED,
            ignored_scope=nncf.Scope(patterns=list(KEPT_IN_FLOAT), validate=False),
            advanced_parameters=advanced,
        )


def quantise_openvino(model: Any, paths: Sequence[str], spec: ModelSpec) -> Any:
    return _quantise(model, paths, spec, symmetric=False)


def _make_signed(graph: onnx.GraphProto) -> None:
    """NNCF gives uint8 to whatever is never negative. Its range is kept, in half the steps."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "DequantizeLinear":
            continue
        scale, zero = (constants[name] for name in node.input[1:])
        if zero.data_type == TensorProto.UINT8:
            coarser = np.asarray(numpy_helper.to_array(scale) * np.float32(255 / 127))
            scale.CopyFrom(numpy_helper.from_array(coarser, scale.name))
            zero.CopyFrom(numpy_helper.from_array(np.zeros_like(coarser, np.int8), zero.name))
    # They record the earlier types.
    del graph.value_info[:]


def quantise_onnx(content: bytes, paths: Sequence[str], spec: ModelSpec) -> bytes:
    """By TensorRT's rules: signed, with a zero point of 0, and one scale for each activation."""
    model = _quantise(onnx.load_from_string(content), paths, spec, symmetric=True)
    _make_signed(model.graph)
    return model.SerializeToString()
