from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from yolo_ghost.cli import shared
from yolo_ghost.core.outputs import CHECK_REPORT
from yolo_ghost.core.storage import claim, json_file, write_json
from yolo_ghost.data.audit import audit
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.data.report import problem_lines


def add_arguments(parser: ArgumentParser) -> None:
    shared.add(parser, "data", "json", "classes")
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="write a sheet of sample images, with their boxes, for each split",
    )


def run(options: Namespace) -> int:
    report = json_file(options.json, CHECK_REPORT)
    claim(report)
    dataset = open_dataset(options.data, options.classes)
    dataset.problems.extend(audit(dataset))
    if options.out:
        from yolo_ghost.evaluation import reports

        claim([*report, *reports.sheet_files(dataset, options.out).values()])
    counts, splits = {}, {}
    for split, records in dataset.splits.items():
        labels = np.concatenate([np.empty(0, int), *(item.annotations.labels for item in records)])
        counts[split] = np.bincount(labels, minlength=len(dataset.names))
        splits[split] = {"images": len(records), "boxes": len(labels)}
    if options.json:
        problems = [problem._asdict() for problem in dataset.problems]
        found = {"format": dataset.format, "classes": dataset.names, "splits": splits}
        files = {"origins": dataset.origins, "ignored": dataset.ignored}
        write_json(options.json, CHECK_REPORT, found | files | {"problems": problems})
    rows: list[tuple[object, ...]] = [("", *splits)]
    for total in ("images", "boxes"):
        rows.append((total, *(split[total] for split in splits.values())))
    for label, name in enumerate(dataset.names):
        rows.append((f"- {name}", *(column[label] for column in counts.values())))
    shared.say(options, f"Format: {dataset.format}", *dataset.origin_lines(), shared.table(rows))
    shared.say(options, f"Problems: {len(dataset.problems) or 'none'}")
    for line in problem_lines(dataset.problems):
        shared.say(options, line)
    dataset.require_usable()
    if options.out:
        reports.write_sample_sheets(dataset, options.out)
        shared.say(options, f"Sample sheets: {options.out}")
    data = shared.data_arguments(options.data, options.classes)
    shared.say(options, shared.next_command("train", *data, "--minutes", 10))
    return 1 if dataset.skipped else 0
