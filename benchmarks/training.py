"""The whole training loop, with mosaic, beside the peers' default training."""

import argparse
import csv
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import harness, inputs
from benchmarks.harness import ROOT, SIZE, apart, print_table, take_turns, watch
from benchmarks.peers import PEERS, peer_training_rate

OURS = {"ours": {"freeze": 0}, "ours, frozen backbone": {"freeze": 1}}


def our_training_rate(
    sample: Path, batch: int, device: str, cfg: str, settings: dict[str, Any], checkout: Path = ROOT
) -> float:
    """Images a second in the second epoch, from metrics.csv."""
    with TemporaryDirectory() as out:
        command = ["--data", sample, "--cfg", cfg, "--out", out, "--init", "scratch", "--epochs", 2]
        command += ["--size", SIZE, "--batch", batch, "--device", device]
        command += ["--set", "augment.calm_ending=0", *(f"{k}={v}" for k, v in settings.items())]
        watch(checkout / "train.py", *command)
        row = list(csv.DictReader(Path(out, "metrics.csv").read_text().splitlines()))[-1]
    return int(row["images"]) / float(row["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--images", type=int, default=96)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--before", type=Path, help="a checkout of an earlier version, to compare")
    options = parser.parse_args()
    harness.keep_peers_offline()
    harness.print_machine()
    rows = []
    for data in options.data:
        sample = inputs.yolo_sample(data, options.images)
        ours = partial(our_training_rate, sample, options.batch, "cpu", "ghostnet")
        measures = {name: partial(ours, settings) for name, settings in OURS.items()}
        if options.before:
            measures["ours, before"] = partial(ours, OURS["ours"], options.before.absolute())
        measures |= {
            peer: partial(apart, peer_training_rate, peer, sample, options.batch, "cpu")
            for peer in PEERS
        }
        rates = take_turns(measures, options.rounds)
        rows += [
            (f"{data.name}: {name}", rate, *(f"{rate / rates[peer]:.1f}x" for peer in PEERS))
            for name, rate in rates.items()
        ]
    print_table(["Training", "images a second", *(f"against {peer}" for peer in PEERS)], rows)


if __name__ == "__main__":
    main()
