import logging
from argparse import ArgumentParser, Namespace

from yolo_ghost import api
from yolo_ghost.cli import shared


def add_arguments(parser: ArgumentParser) -> None:
    shared.add(parser, "data", required=False)
    shared.add(parser, "cfg")
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="the run's folder (default: runs/train, then runs/train-2, ...)",
    )
    parser.add_argument(
        "--init",
        metavar="WEIGHTS",
        help="bundled (default), coco, voc, imagenet, scratch or a file",
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--epochs", metavar="N", type=int, help="default: by the size of the data set"
    )
    length.add_argument(
        "--minutes", metavar="M", type=float, help="fit the whole command into this time"
    )
    parser.add_argument("--batch", metavar="N", type=int, help="images a step, in each process")
    parser.add_argument("--seed", metavar="N", type=int)
    shared.add(parser, "size", "device", "resume", "classes", "set")


def run(options: Namespace) -> int:
    result = api.train(**shared.keywords(options))
    # Under torchrun, only the main process still logs.
    if logging.getLogger("yolo_ghost").isEnabledFor(logging.INFO):
        scores = f"AP50 {result.ap50:.3f}, AP {result.ap:.3f}"
        data = shared.data_arguments(result.data, result.classes)
        model = ["--model", result.best, "--out", result.out / "eval"]
        shared.say(
            options,
            f"Best on validation: {scores} (epoch {result.best_epoch} of {result.epochs})",
            f"Model: {result.best}, or {result.onnx} where there is no torch",
            shared.next_command("eval", *data, "--split", "val", *model),
        )
    return 1 if result.skipped_files else 0
