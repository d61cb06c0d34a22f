from argparse import ArgumentParser, Namespace
from pathlib import Path

from yolo_ghost.cli import shared
from yolo_ghost.core.errors import importing_extra
from yolo_ghost.core.outputs import IMPORTED, Output
from yolo_ghost.core.storage import claim, write_outputs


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
    shared.add_weights_out(parser)
    shared.add(parser, "size")


def run(options: Namespace) -> None:
    output = Output(options.out, IMPORTED)
    claim([output])
    with importing_extra():
        from yolo_ghost.models.weights.importers import import_reference
    spec, content = import_reference(**shared.keywords(options, "started"))
    write_outputs({output: content})
    shared.say(options, f"Wrote {options.out}, with {len(spec.names)} classes")
    shared.say(options, shared.next_command("predict", "YOUR_IMAGES", "--model", options.out))
