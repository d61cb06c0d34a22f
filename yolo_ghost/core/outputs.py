"""The kinds of file that commands write, and how each is recognised by its content."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

Recogniser = Callable[[Path], bool]
SEARCHED_BYTES = 2**23


class OutputKind(NamedTuple):
    """`recognises` decides only where `storage` has no record of the file."""

    name: str
    recognises: Recogniser = lambda path: False


class Output(NamedTuple):
    path: Path
    kind: OutputKind


def _starts(pattern: bytes) -> Recogniser:
    def recognises(path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(SEARCHED_BYTES), re.DOTALL))

    return recognises


def _beside(witnesses: Mapping[str, Recogniser], pattern: bytes) -> Recogniser:
    """For content that other programs write too: it is ours only if our other files are there."""

    def recognises(path: Path) -> bool:
        vouched = all(witness(path.with_name(name)) for name, witness in witnesses.items())
        return vouched and _starts(pattern)(path)

    return recognises


def _weights_of(suffix: str, model: OutputKind) -> OutputKind:
    return OutputKind(
        f"the weights of {model.name}", lambda path: model.recognises(path.with_suffix(suffix))
    )


_SCORES = rb'{\r?\n  "images": \d+,\s+"coco": {\s+"AP": .*"best_f1": '
_CHART = rb"\x89PNG.{,64}Software\0Matplotlib"
_COCO_RESULTS = rb'\[(\]|{"image_id": )'
_BOM = b"\xef\xbb\xbf"

PREDICTIONS = OutputKind(
    "predict's JSON", _starts(rb'{"source": "[^\n]*?", "frame": [^\n]*"width": ')
)
CHECK_REPORT = OutputKind(
    "check's JSON", _starts(rb'{\r?\n  "format": "[\w+]*",\s+"classes": .*"splits"')
)

SCORES = OutputKind("eval's JSON", _starts(_SCORES))
CLASS_TABLE = OutputKind(
    "eval's table", _starts(_BOM + rb"class,objects,AP,AP50,all_point,\S*recall\n")
)
MISTAKES = OutputKind(
    "eval's list of mistakes", _starts(_BOM + b"image,missed,false(,confidence)?\n")
)
_EVAL_FOLDER = {"mistakes.csv": MISTAKES.recognises}
_OF_A_MODEL = {"scores.json": _starts(_SCORES + b'.*"runtime": ')}
EVAL_CHART = OutputKind("eval's chart", _beside(_EVAL_FOLDER, _CHART))
DETECTIONS = OutputKind("eval's detections", _beside(_EVAL_FOLDER | _OF_A_MODEL, _COCO_RESULTS))

ONNX = OutputKind("an ONNX export", _starts(rb"\x08.\x12\nyolo-ghost"))
OPENVINO = OutputKind("an OpenVINO export", _starts(rb"<\?xml[^>]*>\s*<net .*<yolo_ghost value="))
NCNN = OutputKind("an ncnn export", _starts(rb"7767517\n.*\nyolo_ghost {"))
OPENVINO_WEIGHTS, NCNN_WEIGHTS = _weights_of(".xml", OPENVINO), _weights_of(".param", NCNN)

_RUN_FOLDER = {"config.yaml": Path.is_file}
TRAINING_CHART = OutputKind("train's chart", _beside(_RUN_FOLDER, _CHART))
TRAINING_BATCH = OutputKind("train's picture of a batch", _beside(_RUN_FOLDER, b"\xff\xd8"))
HELD_OUT = OutputKind("train's held-out list", _beside(_RUN_FOLDER, rb"/|.:\\|\\\\"))
TRAINED_ON = OutputKind("train's list of images", _beside(_RUN_FOLDER, rb"[0-9a-f]{8} \d+ "))
# No recogniser: by content, these look like a model that took days to train.
IMPORTED = OutputKind("an imported model")
DISTILLED = OutputKind("a distilled backbone")
