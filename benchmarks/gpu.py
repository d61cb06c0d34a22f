"""GhostNet against G-GhostNet and YOLO26n in torch: on a GPU, or on the CPU if there is none."""

import argparse
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks import harness, inputs
from benchmarks.harness import SIZE, apart, median_milliseconds, print_table, take_turns
from benchmarks.peers import peer_file, peer_training_rate
from benchmarks.training import our_training_rate
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.models.decode import decode
from yolo_ghost.models.devices import choose_device
from yolo_ghost.models.layers import fold_norms
from yolo_ghost.models.network import Network
from yolo_ghost.training import data_loader
from yolo_ghost.training.batches import BatchDataset, BatchKey
from yolo_ghost.training.recipe import Recipe, load_recipe

NETWORKS = ("ghostnet", "g-ghostnet", "yolo26n")


def prediction_rates(
    sample: Path, batch: int, device: torch.device, rounds: int
) -> dict[str, float]:
    """Images a second from pixels on the device to decoded boxes; in half precision on a GPU."""
    from ultralytics import YOLO

    precision = torch.float16 if device.type == "cuda" else torch.float32
    pixels = torch.randint(0, 256, (batch, SIZE, SIZE, 3), dtype=torch.uint8, device=device)
    peer = YOLO(peer_file("yolo26n", "default", (SIZE, SIZE), sample)).model.fuse().eval()
    peer.to(device, precision, memory_format=torch.channels_last)
    calls = {"yolo26n": lambda: peer(pixels.permute(0, 3, 1, 2).to(precision) / 255)}
    for cfg in NETWORKS[:2]:
        network = Network(
            ModelSpec(names=tuple(peer.names.values()), architecture=load_recipe(cfg).model)
        ).eval()
        fold_norms(network)
        network.to(device, precision, memory_format=torch.channels_last)
        calls[cfg] = lambda network=network: decode(network(pixels), network.spec)

    def rate(name: str) -> float:
        def call() -> None:
            calls[name]()
            if device.type == "cuda":
                torch.cuda.synchronize(device)

        with torch.no_grad():
            return 1000 * batch / median_milliseconds(call, 30 if device.type == "cuda" else 1)

    torch.backends.cudnn.benchmark = True
    measures = {name: partial(rate, name) for name in NETWORKS}
    take_turns(measures, 1)
    return take_turns(measures, rounds)


def loader_rate(sample: Path, batch: int, device: torch.device) -> float:
    """What the loader alone can supply. Training at this rate is starved."""
    dataset, workers = open_dataset(sample), data_loader.loader_workers(device)
    batches = BatchDataset(
        dataset.splits["train"],
        ModelSpec(names=dataset.names),
        Recipe(batch=batch),
        data_loader.image_cache_bytes(workers),
    )
    keys = [BatchKey(step, 0) for step in range(20 * (workers + 1))]
    times = [time.perf_counter() for _ in data_loader.load_batches(batches, keys, workers, device)]
    return batch * (len(times) - 1) / (times[-1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    harness.keep_peers_offline()
    device = choose_device(options.device)
    on_gpu = device.type == "cuda"
    print(torch.cuda.get_device_name(device) if on_gpu else "No GPU: these are figures of the CPU.")
    images, batch = (8192, 32) if on_gpu else (16, 4)
    sample = inputs.yolo_sample(options.data, images)

    rows = {
        f"predict, batch {size}": apart(prediction_rates, sample, size, device, options.rounds)
        for size in (1, 32)
    }
    for title, settings in {"train": {}, "train, compile=true": {"compile": True}}.items():
        if on_gpu or not settings:
            measures = {
                cfg: partial(our_training_rate, sample, batch, str(device), cfg, settings)
                for cfg in NETWORKS[:2]
            }
            if not settings:
                measures["yolo26n"] = partial(
                    apart, peer_training_rate, "yolo26n", sample, batch, str(device)
                )
            rows[f"{title}, batch {batch}"] = take_turns(measures, options.rounds)
    rows["our loader alone"] = dict.fromkeys(NETWORKS[:2], loader_rate(sample, batch, device))
    print_table(
        ["Images a second", *NETWORKS],
        [(title, *map(rates.get, NETWORKS)) for title, rates in rows.items()],
    )


if __name__ == "__main__":
    main()
