from argparse import ArgumentParser, Namespace
from pathlib import Path

from yolo_ghost.api import deadline_after
from yolo_ghost.cli import shared
from yolo_ghost.core.errors import InputError, importing_extra
from yolo_ghost.media.images import find_images
from yolo_ghost.training.recipe import load_recipe, parse_settings

DEFAULT_TEACHER = "timm/mobilenetv3_large_100.ra_in1k"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--images",
        metavar="PATH",
        type=Path,
        required=True,
        help="a folder of images, or a split's list such as ImageSets/Main/trainval.txt",
    )
    shared.add_weights_out(parser)
    parser.add_argument(
        "--teacher",
        metavar="NAME",
        default=DEFAULT_TEACHER,
        help=f"a timm network (default: {DEFAULT_TEACHER})",
    )
    parser.add_argument("--minutes", metavar="M", type=float, default=60, help="default: 60")
    parser.add_argument(
        "--init", metavar="FILE", type=Path, help="go on from the backbone in one of our files"
    )
    shared.add(parser, "cfg", "set", "device", "resume")


def _paths(images: Path) -> list[Path]:
    if images.is_file():
        from yolo_ghost.data.dataset import open_dataset

        splits = open_dataset(images, choose=lambda present: list(present)[:1]).splits
        return [Path(record.path) for records in splits.values() for record in records]
    return find_images(images)


def run(options: Namespace) -> None:
    deadline = deadline_after(options.minutes, options.started)
    shape = load_recipe(options.cfg, parse_settings(options.set)).model
    if not (paths := _paths(options.images)):
        raise InputError(f"{options.images}: has no images")
    with importing_extra():
        from yolo_ghost.training.distill.backbone import distill_backbone
    keywords = {"resume": options.resume, "device_name": options.device, "init": options.init}
    result = distill_backbone(paths, options.out, shape, options.teacher, deadline, **keywords)
    recipe = ["--cfg", options.cfg] if options.cfg else []
    shared.say(
        options,
        f"Wrote {result.path}: {result.crops} crops, loss {result.loss:.3f} (1 is no better "
        "than a constant)",
        shared.next_command("train", "--data", "YOUR_DATA", *recipe, "--init", result.path),
    )
