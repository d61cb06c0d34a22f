from argparse import ArgumentParser, Namespace
from dataclasses import astuple

from yolo_ghost import api
from yolo_ghost.cli import shared
from yolo_ghost.evaluation.metrics.caps import STANDARD
from yolo_ghost.evaluation.metrics.coco import stat_names
from yolo_ghost.inference.detector import TILED_DETECTIONS

HEADER = "class", "objects", "AP", "AP50", "VOC all-point", "VOC 11-point", "precision", "recall"
UNMATCHED_CAPTIONS = {
    "only_in_model": "Only in the model (not scored)",
    "only_in_data": "Only in the data (scored 0)",
}


def add_arguments(parser: ArgumentParser) -> None:
    shared.add(parser, "data")
    parser.add_argument(
        "--split", metavar="NAME", help="train, val, trainval or test (default: val, or else test)"
    )
    shared.add(parser, "model")
    parser.add_argument(
        "--detections", metavar="FILE", help="score this COCO results JSON instead of a model"
    )
    parser.add_argument(
        "--out", metavar="DIR", help="write COCO results, plots and the worst images here"
    )
    parser.add_argument("--conf", metavar="X", type=float, help="least score (default: 0.001)")
    parser.add_argument("--iou", metavar="X", type=float, help="NMS threshold (default: 0.6)")
    parser.add_argument(
        "--max-detections",
        metavar="N",
        type=int,
        help="for each image (default: 300, and COCO's 100 of a class; more for denser data)",
    )
    shared.add(parser, "tile", "tile-size")
    shared.add(
        parser, "json", "nms", "size", "runtime", "device", "threads", "precision", "classes"
    )


def run(options: Namespace) -> int:
    result = api.evaluate(**shared.keywords(options, "started"))
    rows = [(name, *astuple(row)) for name, row in result.per_class.items()]
    objects = sum(row.objects for row in result.per_class.values())
    means = result.ap, result.ap50, result.all_point, result.eleven_point
    cap = result.settings["coco_max_detections"]
    stats = [
        f"{name} {value:.3f}" if value >= 0 else f"{name} n/a"
        for name, value in zip(stat_names(cap), result.stats, strict=True)
    ]
    lines = [
        shared.table([HEADER, *rows, ("all", objects, *means, "", "")]),
        "",
        f"{result.images} images of {result.settings['split']}",
        f"COCO: {', '.join(stats[:6])}",
        f"      {', '.join(stats[6:])}",
        f"Best F1: {result.best_f1:.3f} at confidence {result.best_conf:g}",
    ]
    if cap != STANDARD.per_class:
        lines.append(
            f"COCO's figures count up to {cap} detections for each image and class, "
            f"where the standard is {STANDARD.per_class}"
        )
    for key, caption in UNMATCHED_CAPTIONS.items():
        if result.settings.get(key):
            lines.append(f"{caption}: {', '.join(result.settings[key])}")
    if options.out:
        lines.append(f"Plots and mistakes: {options.out}")
    if options.model:
        model = ["--model", options.model, "--conf", result.best_conf]
        if options.tile is not None or options.tile_size:
            tile = result.settings["tile"]
            model += ["--tile-size", tile] if tile else ["--no-tile"]
        usual = TILED_DETECTIONS if result.settings["tile"] else STANDARD.per_image
        if result.settings["max_detections"] > usual:
            model += ["--max-detections", result.settings["max_detections"]]
        lines.append(shared.next_command("predict", "YOUR_IMAGES", *model))
    shared.say(options, *lines)
    return 1 if result.skipped_files else 0
