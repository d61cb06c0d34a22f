from argparse import ArgumentParser, Namespace
from pathlib import Path

from yolo_ghost.cli import shared
from yolo_ghost.errors import InputError, import_extra


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="FILE.pth", type=Path)
    parser.add_argument(
        "--classes",
        metavar="FILE",
        type=Path,
        required=True,
        help="the class names that it was trained with",
    )
    parser.add_argument(
        "--anchors",
        metavar="FILE",
        type=Path,
        help="the anchors that it was trained with, if not the usual ones",
    )
    parser.add_argument(
        "--out", metavar="FILE", type=Path, required=True, help="the .safetensors file to write"
    )
    shared.add(parser, "size")


def run(options: Namespace) -> None:
    if options.out.suffix != ".safetensors" or options.out.exists():
        raise InputError(f"{options.out}: --out must be a new file whose name ends in .safetensors")
    spec = import_extra("yolo_ghost.weights.foreign").import_reference(
        **shared.keywords(options, "started")
    )
    shared.say(
        options,
        f"Wrote {options.out}, with {len(spec.names)} classes",
        shared.next_command("predict", "YOUR_IMAGES", "--model", options.out),
    )
