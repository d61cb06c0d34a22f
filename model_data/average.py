"""Average detectors that were trained one from another: `average.py DATA OUT FILE FILE ...`."""

import sys
from pathlib import Path

import torch

from yolo_ghost.data.dataset import open_dataset, without_test
from yolo_ghost.models.devices import network_to_device
from yolo_ghost.models.network import Network
from yolo_ghost.models.weights.file import load_state, read_spec, read_state, write_weights
from yolo_ghost.training.batches import BatchDataset, BatchKey
from yolo_ghost.training.recipe import load_recipe

BATCHES = 24

if __name__ == "__main__":
    data, out, *sources = map(Path, sys.argv[1:])
    (spec,) = {read_spec(source) for source in sources}
    states = [read_state(source) for source in sources]
    mean = {key: sum(state[key] for state in states) / len(states) for key in states[0]}
    network = Network(spec)
    load_state(network, mean, out)
    network_to_device(network, torch.device("cpu"))
    # The mean of the norms' statistics is not the statistics of the mean.
    train, _ = open_dataset(data, None, without_test).train_and_val()
    recipe = load_recipe("voc2007", {"augment.aspect": 0, "augment.turn": 0})
    batches = BatchDataset(train, spec, recipe, 0)
    torch.optim.swa_utils.update_bn(
        (batches[BatchKey(step, 1.0)].pixels for step in range(BATCHES)), network
    )
    write_weights(out, spec, network.state_dict())
