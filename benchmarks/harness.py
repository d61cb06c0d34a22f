"""What the benchmarks share: a process for each contender, turns, and tables."""

import multiprocessing
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from yolo_ghost.core.concurrency import usable_cores

ROOT = Path(__file__).parent.parent
SIZE = 416
WORK = Path("runs/benchmarks").absolute()


def keep_peers_offline() -> None:
    (WORK / "settings").mkdir(parents=True, exist_ok=True)
    os.environ.update(
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_VERBOSE="false",
        YOLO_CONFIG_DIR=str(WORK / "settings"),
        ORT_DISABLE_TELEMETRY="1",
    )


def _prepare_process() -> None:
    sys.modules["openvino_telemetry"] = None
    os.dup2(2, 1)


def own_process() -> ProcessPoolExecutor:
    """So that no contender inherits another's thread pools or allocator settings."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_process)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with own_process() as process:
        return process.submit(function, *arguments).result()


def take_turns(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of each measure, with one of each in every round."""
    results: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            results[name].append(measure())
    return {name: statistics.median(values) for name, values in results.items()}


def median_milliseconds(call: Callable[[], object], times: int) -> float:
    durations = []
    for _ in range(times):
        started = time.perf_counter()
        call()
        durations.append(time.perf_counter() - started)
    return 1000 * statistics.median(durations)


def watch(*words: object) -> tuple[float, float]:
    """Seconds and peak resident MB of a fresh Python process."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen(
        [sys.executable, *map(str, words)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=ROOT,
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"exit status {process.returncode} from {words}")
    return time.perf_counter() - started, peak / 1e6


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.{0 if value >= 100 else 1 if value >= 3 else 2}f}"
        return "" if value is None else str(value)

    print("\n| " + " | ".join(header) + " |\n|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)


def print_machine() -> None:
    from yolo_ghost.core.privacy import import_quietly

    name = import_quietly("openvino").Core().get_property("CPU", "FULL_DEVICE_NAME")
    print(f"{name.strip()}, {usable_cores()} cores, {platform.system()} {platform.machine()}")
