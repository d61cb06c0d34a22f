"""Arguments and output that several commands have in common."""

import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_ARGUMENTS: dict[str, dict[str, Any]] = {
    "data": {
        "metavar": "PATH",
        "required": True,
        "help": "a data set's folder, YAML, COCO JSON, CVAT XML, obj.data or annotation lines",
    },
    "classes": {
        "metavar": "FILE",
        "help": "class names, one on each line, where the labels carry none",
    },
    "model": {
        "metavar": "FILE",
        "help": "a model file, an export, or a bundled detector: voc (default) or coco",
    },
    "cfg": {
        "metavar": "NAME_OR_FILE",
        "help": (
            "a recipe: ghostnet (default), g-ghostnet, ghostnet-classic, voc, coco or a YAML file"
        ),
    },
    "set": {
        "metavar": "KEY=VALUE",
        "nargs": "+",
        "action": "extend",
        "help": "change a setting of the recipe",
    },
    "size": {"metavar": "N", "help": "input size as N or WIDTHxHEIGHT, in multiples of 32"},
    "tile": {
        "action": BooleanOptionalAction,
        "help": "look at large images in overlapping tiles (default: if the model was trained so)",
    },
    "tile-size": {
        "metavar": "N",
        "type": int,
        "help": "a tile's side in the image's pixels (default: the model's, or 1.5 x --size)",
    },
    "device": {"metavar": "D", "help": "cpu, cuda, cuda:N or mps (default: cuda if there is one)"},
    "runtime": {
        "metavar": "R",
        "default": "auto",
        "help": "auto, native, openvino, onnxruntime, ncnn or torch",
    },
    "threads": {"metavar": "N", "type": int, "help": "use at most this many cores (default: all)"},
    "precision": {
        "choices": ("auto", "float32"),
        "default": "auto",
        "help": "auto takes narrower numbers where they are faster; float32 is exact",
    },
    "conf": {"metavar": "X", "type": float, "help": "least score (default: 0.25)"},
    "iou": {"metavar": "X", "type": float, "help": "NMS threshold (default: 0.5)"},
    "max-detections": {"metavar": "N", "type": int, "help": "for each image (default: 300)"},
    "only": {
        "metavar": "CLASS",
        "nargs": "+",
        "action": "extend",
        "help": "keep only these classes",
    },
    "nms": {"choices": ("iou", "diou"), "help": "how NMS measures overlap (default: iou)"},
    "json": {"metavar": "FILE", "help": "write JSON to this file, or to standard output for -"},
    "resume": {"action": "store_true", "help": "go on with the run in --out"},
}


def add(parser: ArgumentParser, *names: str, **changes: Any) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **_ARGUMENTS[name] | changes)


def _weights_path(name: str) -> Path:
    if Path(name).suffix != ".safetensors":
        raise ArgumentTypeError(f"{name}: the name must end in .safetensors")
    return Path(name)


def add_weights_out(parser: ArgumentParser) -> None:
    what = "the .safetensors file to write"
    parser.add_argument("--out", metavar="FILE", type=_weights_path, required=True, help=what)


def keywords(options: Namespace, *left_out: str) -> dict[str, Any]:
    return {key: value for key, value in vars(options).items() if key not in ("run", *left_out)}


def say(options: Namespace, *lines: str) -> None:
    """Results go to standard output, unless the JSON does."""
    stream = sys.stderr if getattr(options, "json", None) == "-" else sys.stdout
    print(*lines, sep="\n", file=stream)


def table(rows: Sequence[Sequence[Any]]) -> str:
    """The first column is text, and the others are numbers."""
    cells = [
        [f"{cell:.3f}" if isinstance(cell, float) else " ".join(str(cell).split()) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in cells
    )


def next_command(*words: object) -> str:
    return f"Next: yolo-ghost {shlex.join(map(str, words))}"


def data_arguments(data: object, classes: object) -> list[object]:
    return ["--data", data, *(["--classes", classes] if classes else [])]
