"""This version beside an earlier checkout, on that checkout's own 20-class model."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import ROOT, SIZE, WORK, print_table, take_turns, watch

# It runs in the checkout's folder, and so imports that checkout's code.
ONE_THREAD = """
import sys, time, cv2, yolo_ghost
runtime = yolo_ghost.Detector(sys.argv[1], "native", "cpu").runtime
image = cv2.resize(cv2.imread(sys.argv[2], cv2.IMREAD_COLOR_RGB), ({size}, {size}))
times = []
for _ in range(40):
    started = time.thread_time()
    runtime([image], True, **{options})
    times.append(time.thread_time() - started)
print(1000 * min(times))
"""


def _network(checkout: Path, model: Path, photo: Path, conf: float | None) -> float:
    """Up to 0.5.0, native computes every candidate, and 0.4.0's takes no `conf`."""
    options = {"conf": conf} if checkout == ROOT else {}
    command = [sys.executable, "-c", ONE_THREAD.format(size=SIZE, options=options), model, photo]
    return float(subprocess.check_output(command, cwd=checkout))


def _cold_start(checkout: Path, photo: Path, *options: object) -> float:
    return 1000 * watch(checkout / "predict.py", photo, "--out", WORK / "drawings", *options)[0]


def compare_versions(before: Path, photo: Path, rounds: int) -> None:
    model = before / "model_data/ghostnet_voc.safetensors"
    measures = {
        "network, one thread, `conf` 0.25": partial(_network, model=model, photo=photo, conf=0.25),
        "the same, every candidate": partial(_network, model=model, photo=photo, conf=None),
        "cold start": lambda checkout: _cold_start(checkout, photo, "--model", model),
        "cold start, each one's default model": partial(_cold_start, photo=photo),
    }
    rows = []
    for title, measure in measures.items():
        turns = {"before": partial(measure, before), "now": partial(measure, ROOT)}
        take_turns(turns, 1)
        times = take_turns(turns, rounds if "start" not in title else 3 * rounds)
        rows.append([title, *times.values(), f"{times['before'] / times['now']:.2f}x"])
    print_table(["ms", "before", "now", "faster by"], rows)
