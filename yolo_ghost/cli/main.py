"""Choosing the command, and turning what goes wrong into a message and an exit status."""

import argparse
import io
import logging
import os
import sys
import time
from collections.abc import Sequence
from importlib import import_module

from tqdm.contrib.logging import logging_redirect_tqdm

from yolo_ghost import __version__
from yolo_ghost.errors import InputError
from yolo_ghost.signals import stop_on_signals

COMMANDS = {
    "train": "train a detector on labelled images",
    "predict": "find objects in images, video, a camera or a stream",
    "eval": "score a model by mAP",
    "check": "count a data set's labels and list its problems",
    "anchors": "fit anchors to a data set",
    "export": "write a model as ONNX, OpenVINO or ncnn",
    "import": "convert a .pth of mobilenet-yolov4-pytorch",
    "distill": "teach a backbone from a timm network, without labels",
    "bench": "time a model on each runtime",
}
UNUSABLE, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(
        "yolo-ghost", description="A YOLOv4 object detector on a GhostNet backbone."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        # Only the chosen command is imported, so that each starts as fast as it can.
        if name in arguments[:1]:
            module = import_module(f"yolo_ghost.cli.{name}_command")
            module.add_arguments(command)
            command.set_defaults(run=module.run, started=started)
    options = parser.parse_args(arguments)

    log = logging.getLogger("yolo_ghost")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stop_on_signals(), logging_redirect_tqdm([log]):
            return options.run(options) or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return UNUSABLE
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as after `| head`; Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
