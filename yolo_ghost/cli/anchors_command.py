from argparse import ArgumentParser, Namespace

from yolo_ghost.anchors import box_shapes, fit_anchors, format_anchors, measure_fit
from yolo_ghost.cli import shared
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.spec import ModelSpec


def add_arguments(parser: ArgumentParser) -> None:
    shared.add(parser, "data", "size", "classes")


def run(options: Namespace) -> int:
    dataset = open_dataset(options.data, options.classes, lambda present: list(present)[:1])
    dataset.report()
    spec = ModelSpec(names=dataset.names).resized(options.size)
    shapes = box_shapes(next(iter(dataset.splits.values())), spec.size)
    fitted = fit_anchors(shapes)
    rows = [
        (name, *measure_fit(shapes, anchors))
        for name, anchors in (("default", spec.anchors), ("fitted", fitted))
    ]
    verdict = (
        "Training fits its own by itself."
        if measure_fit(shapes, spec.anchors).poor
        else "The defaults suit this data."
    )
    shared.say(
        options,
        format_anchors(fitted),
        shared.table([("anchors", "mean best IoU", "boxes within reach"), *rows]),
        verdict,
    )
    return 1 if dataset.skipped else 0
