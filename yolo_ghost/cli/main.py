"""Choosing the command, and turning what goes wrong into a message and an exit status."""

import argparse
import io
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from types import ModuleType
from typing import Any, TextIO

from yolo_ghost import __version__
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.progress import AboveBars
from yolo_ghost.core.signals import stop_on_signals

COMMANDS = {
    "train": "train a detector on labelled images",
    "predict": "find objects in images, video, a camera or a stream",
    "eval": "score a model by mAP",
    "check": "count a data set's labels and list its problems",
    "label": "make a model-labelled data set of photos or video",
    "anchors": "fit anchors to a data set",
    "export": "write a model as ONNX, OpenVINO or ncnn",
    "import": "convert a .pth of mobilenet-yolov4-pytorch",
    "distill": "teach a backbone from a timm network, without labels",
    "bench": "time a model on each runtime",
}
UNUSABLE, INTERRUPTED = 2, 130


class _StandardOutput:
    """Wraps stdout, so that a failed write, as on a full disk, becomes an InputError."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Python would try to write the rest when it exits, and complain again.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise
            raise InputError(f"standard output: cannot be written: {error.strerror}") from None

    def write(self, text: str) -> int:
        with self._writing():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._writing():
            self._stream.flush()


def _command_module(name: str) -> ModuleType:
    """Only the chosen command is imported, so that each starts as fast as it can."""
    module: ModuleType
    match name:
        case "train":
            import yolo_ghost.cli.train_command as module
        case "predict":
            import yolo_ghost.cli.predict_command as module
        case "eval":
            import yolo_ghost.cli.eval_command as module
        case "check":
            import yolo_ghost.cli.check_command as module
        case "label":
            import yolo_ghost.cli.label_command as module
        case "anchors":
            import yolo_ghost.cli.anchors_command as module
        case "export":
            import yolo_ghost.cli.export_command as module
        case "import":
            import yolo_ghost.cli.import_command as module
        case "distill":
            import yolo_ghost.cli.distill_command as module
        case "bench":
            import yolo_ghost.cli.bench_command as module
    return module


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(
        "yolo-ghost", description="A YOLOv4 object detector on a GhostNet backbone."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description)
        if name in arguments[:1]:
            module = _command_module(name)
            module.add_arguments(command)
            command.set_defaults(run=module.run, started=started)
    options = parser.parse_args(arguments)

    log = logging.getLogger("yolo_ghost")
    log.handlers, log.propagate = [AboveBars()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    output: Any = sys.stdout and _StandardOutput(sys.stdout)
    try:
        with stop_on_signals(), redirect_stdout(output):
            status = options.run(options) or 0
            print(end="", flush=True)
            return status
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return UNUSABLE
    except KeyboardInterrupt:
        # After SIGHUP the terminal is gone.
        with suppress(OSError):
            print("stopped", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as after `| head`.
        return 0
