from argparse import ArgumentParser, Namespace

from yolo_ghost import api
from yolo_ghost.cli import shared
from yolo_ghost.cli.only import split_only
from yolo_ghost.data.writers import WRITERS
from yolo_ghost.inference.detector import Detector


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="*",
        help="an image, folder, glob, video, camera index or stream URL",
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="a new or empty folder")
    parser.add_argument("--format", choices=WRITERS, default="yolo", help="default: yolo")
    parser.add_argument(
        "--every", metavar="N", type=int, default=1, help="take every Nth frame of a video"
    )
    shared.add(parser, "model", "conf", "iou", "only", "max-detections", "size")
    shared.add(parser, "tile", "tile-size", "runtime", "device", "threads", "precision")


def run(options: Namespace) -> int:
    if options.only and options.only[1:]:
        names = Detector(
            options.model, options.runtime, options.device, threads=options.threads
        ).names
        options.only, further = split_only(options.only, names)
        options.sources += further
    result = api.label(**shared.keywords(options, "started"))
    shared.say(
        options,
        f"{result.boxes} model-labelled boxes in {result.images} images: {result.out}",
        "Correct them in a labelling tool: training takes what was missed for background.",
        shared.next_command("check", "--data", result.out, "--out", "runs/check"),
    )
    return 1 if result.skipped_files else 0
