"""The tensors that resuming needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from torch import nn

from yolo_ghost.models.weights.file import TRAINING, State, load_state, prefixed, read_state, under
from yolo_ghost.training.optimiser import Optimiser


class TrainingState(NamedTuple):
    modules: Mapping[str, nn.Module]
    optimiser: Optimiser

    def tensors(self) -> State:
        state = prefixed("optimiser", self.optimiser.state())
        for name, module in self.modules.items():
            state |= prefixed(name, module.state_dict())
        return prefixed(TRAINING, state)

    def restore(self, path: Path) -> None:
        state = under(TRAINING, read_state(path, training=True))
        for name, module in self.modules.items():
            load_state(module, under(name, state), path)
        self.optimiser.restore(under("optimiser", state))
