import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import get_args

import cv2

from yolo_ghost.cli import shared
from yolo_ghost.cli.only import split_only
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import validated
from yolo_ghost.core.storage import json_output, unused
from yolo_ghost.inference.detector import Detector
from yolo_ghost.inference.prediction import PredictionRun
from yolo_ghost.media.drawing import Labels, Style
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.sources import expand_all

log = logging.getLogger(__name__)

DEFAULT_OUT = Path("runs/predict")
QUIT_KEYS = (ord("q"), 27)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="*",
        help="an image, folder, glob, video, camera index or stream URL",
    )
    shared.add(parser, "model")
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="for the drawings (default: runs/predict, then runs/predict-2, ...)",
    )
    parser.add_argument("--no-draw", action="store_true", help="write no drawings")
    parser.add_argument(
        "--crops", action="store_true", help="save each object, under DIR/crops/CLASS"
    )
    parser.add_argument(
        "--line-width", metavar="N", type=int, help="in pixels (default: by the object's size)"
    )
    parser.add_argument(
        "--labels",
        choices=get_args(Labels),
        default="auto",
        help="auto shrinks or leaves out those that would hide an object (default: auto)",
    )
    shared.add(parser, "conf", "iou", "max-detections", "only")
    parser.add_argument(
        "--show", action="store_true", help="show the drawings in a window; q quits"
    )
    parser.add_argument(
        "--track", action="store_true", help="give each object an id that lasts between frames"
    )
    shared.add(parser, "tile", "tile-size")
    shared.add(parser, "json", "nms", "size", "runtime", "device", "threads", "precision")


def _viewer() -> Callable[[Pixels, bool], bool]:
    if not cv2.currentUIFramework():
        raise InputError(
            "--show needs the opencv-python build and a screen: "
            "pip uninstall opencv-python-headless && pip install opencv-python"
        )

    def show(pixels: Pixels, still: bool) -> bool:
        cv2.imshow("yolo-ghost", pixels[..., ::-1])
        return cv2.waitKey(0 if still else 1) & 0xFF not in QUIT_KEYS

    return show


def run(options: Namespace) -> int:
    # A headless Linux aborts inside Qt instead of raising.
    has_display = os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if options.show and sys.platform == "linux" and not has_display:
        raise InputError("--show needs a screen, and the opencv-python build")
    how = options.runtime, options.device, options.size, options.threads, options.precision
    load = cache(lambda: Detector(options.model, *how, options.tile, options.tile_size))
    only, further = split_only(options.only, load().names) if options.only else (None, [])
    sources, missing = expand_all([*options.sources, *further])
    show = _viewer() if options.show else None
    detector = load()
    selection = detector.selection(
        only,
        conf=options.conf,
        iou=options.iou,
        nms=options.nms,
        max_detections=options.max_detections,
    )
    look = {"line_width": options.line_width, "labels": options.labels}
    style, folder = validated(Style, look, "options"), options.out or unused(DEFAULT_OUT)
    out, crops = None if options.no_draw else folder, folder / "crops" if options.crops else None
    with ExitStack() as stack:
        file = stack.enter_context(json_output(options.json)) if options.json else None
        write_line = partial(print, end="", file=file, flush=True) if file else None
        outputs = out, write_line, show, style, crops
        prediction = PredictionRun(detector, selection, *outputs, track=options.track)
        for failure in missing:
            prediction.fail(failure)
        prediction.run(sources)
    if not prediction.frames:
        return 2
    places = {"drawings": out, "crops": crops}
    written = "".join(f"; {kind} in {place}" for kind, place in places.items() if place)
    counts = f"{prediction.detections} detections in {prediction.frames} images or frames"
    log.info("%s, by %s%s", counts, detector.runtime.name, written)
    return 1 if prediction.failures else 0
