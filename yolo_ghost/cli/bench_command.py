import logging
from argparse import ArgumentParser, Namespace

from yolo_ghost.cli import shared
from yolo_ghost.core.errors import InputError
from yolo_ghost.inference.detector import Detector
from yolo_ghost.inference.runtimes.choice import model_file, runtimes_for
from yolo_ghost.inference.timing import measure_speeds

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    shared.add(parser, "model", "size", "threads", "precision")


def run(options: Namespace) -> None:
    path = model_file(options.model)
    detectors, failures = [], []
    for runtime in runtimes_for(path) or ["auto"]:
        try:
            detectors.append(
                Detector(path, runtime, **shared.keywords(options, "model", "started"))
            )
        except InputError as error:
            failures.append((runtime, error))
    if not detectors:
        raise failures[0][1]
    for runtime, failure in failures:
        log.warning("%s is left out: %s", runtime, failure)
    names = [detector.runtime.name for detector in detectors]
    ranked = sorted(zip(measure_speeds(detectors), names, strict=True))
    rows = [
        (name, f"{speed.milliseconds:.1f}", f"{speed.frames_a_second:.0f}")
        for speed, name in ranked
    ]
    table = shared.table([("runtime", "ms for one frame", "frames a second"), *rows])
    shared.say(options, table, f"Fastest here: --runtime {ranked[0][1]}")
