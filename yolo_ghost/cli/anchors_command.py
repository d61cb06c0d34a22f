from argparse import ArgumentParser, Namespace

from yolo_ghost.cli import shared
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.data.anchors import box_shapes, fit_anchors, format_anchors, measure_fit
from yolo_ghost.data.dataset import open_dataset, require_boxes


def add_arguments(parser: ArgumentParser) -> None:
    shared.add(parser, "data", "size", "classes")


def run(options: Namespace) -> int:
    dataset = open_dataset(options.data, options.classes, lambda present: list(present)[:1])
    dataset.report()
    spec = ModelSpec(names=dataset.names).resized(options.size)
    records = next(iter(dataset.splits.values()))
    require_boxes(records, "train", options.data)
    shapes = box_shapes(records, spec.size)
    fitted = fit_anchors(shapes)
    default = measure_fit(shapes, spec.anchors)
    header = "anchors", "mean best IoU", "boxes within reach"
    table = shared.table([header, ("default", *default), ("fitted", *measure_fit(shapes, fitted))])
    verdict = "Training fits its own by itself." if default.poor else "The defaults suit this data."
    shared.say(options, format_anchors(fitted), table, verdict)
    return 1 if dataset.skipped else 0
