"""The network being trained, with its optimiser and its running average."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from yolo_ghost.config import Recipe
from yolo_ghost.devices import autocast, lay_out, mixed_precision, suits_kernels
from yolo_ghost.models.layers import fold_norms
from yolo_ghost.models.network import Network
from yolo_ghost.training.loss import DetectionLoss, Targets
from yolo_ghost.training.optimiser import Optimiser
from yolo_ghost.training.team import Team
from yolo_ghost.weights.file import TRAINING, State, load_state, prefixed, under

# The average looks back over this share of the steps so far, and never over more than this many.
AVERAGED_SHARE = 0.05
MOST_AVERAGED_STEPS = 5000


class _OnFrozenBackbone(nn.Module):
    """The neck and heads of a network, on a folded copy of its backbone."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.normalise, self.neck, self.heads = network.normalise, network.neck, network.heads
        self.backbone = copy.deepcopy(network.backbone).eval()
        fold_norms(self.backbone)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        with torch.no_grad():
            taps = self.backbone(self.normalise(pixels))[1:]
        return [head(x) for head, x in zip(self.heads, self.neck(taps), strict=True)]


class Learner:
    def __init__(self, network: Network, recipe: Recipe, team: Team) -> None:
        kernels = recipe.kernels and suits_kernels(network.spec.architecture, team.device)
        lay_out(network, team.device, kernels)
        self.network, self.recipe, self.team = network.train(), recipe, team
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.precision = (
            mixed_precision(team.device) if recipe.mixed_precision and not kernels else None
        )
        self.loss = DetectionLoss(network.spec, recipe.assignment == "dynamic").to(team.device)
        self.optimiser = Optimiser(
            network,
            recipe.learning_rate,
            recipe.weight_decay,
            recipe.optimiser == "muon",
            self.precision == torch.float16,
            slower=(
                network.backbone,
                1.0 if recipe.backbone_rate is None else recipe.backbone_rate,
            ),
        )
        self._frozen: bool | None = None
        self._model: Any = None
        self._ours, self._averaged = (
            [v for v in n.state_dict().values() if v.is_floating_point()]
            for n in (network, self.average)
        )

    def step(
        self, pixels: Tensor, targets: Targets, step: int, rate: float, frozen: bool
    ) -> Tensor:
        """Returns the three terms of the loss, still on the device."""
        device = self.team.device
        if frozen != self._frozen:
            self._frozen = frozen
            self._model = self.team.parallel(
                _OnFrozenBackbone(self.network) if frozen else self.network
            )
            if self.recipe.compile:
                self._model = torch.compile(self._model, mode="reduce-overhead")
        with autocast(device, self.precision):
            heads = self._model(pixels.to(device, non_blocking=True))
        losses = torch.stack(
            self.loss(heads, Targets(*(column.to(device, non_blocking=True) for column in targets)))
        )
        self.optimiser.step(losses.sum(), rate)
        if self.precision == torch.float16:
            self._mend_statistics()
        torch._foreach_lerp_(
            self._averaged, self._ours, 1 / min(1 + AVERAGED_SHARE * step, MOST_AVERAGED_STEPS)
        )
        return losses.detach()

    def _mend_statistics(self) -> None:
        """An overflow in fp16 would stay in the norms' statistics, so the average's replace it."""
        ours, averaged = (
            [b for b in n.buffers() if b.ndim == 1] for n in (self.network, self.average)
        )
        flat = torch.cat(ours)
        mended = torch.where(flat.isfinite(), flat, torch.cat(averaged))
        torch._foreach_copy_(ours, list(mended.split([len(buffer) for buffer in ours])))

    def agree_on_statistics(self) -> None:
        """Each process has norm statistics of its own batches; all take the leader's."""
        for network in (self.network, self.average) if self.team.size > 1 else ():
            for buffer in network.buffers():
                torch.distributed.broadcast(buffer, 0)

    def state(self) -> State:
        """The average as an ordinary model, and beside it what resuming needs."""
        resumed = prefixed("network", self.network.state_dict()) | prefixed(
            "optimiser", self.optimiser.state()
        )
        return self.average.state_dict() | prefixed(TRAINING, resumed)

    def restore(self, state: Mapping[str, Tensor], source: object) -> None:
        load_state(
            self.average,
            {key: value for key, value in state.items() if not key.startswith(TRAINING)},
            source,
        )
        load_state(self.network, under(f"{TRAINING}.network", state), source)
        self.optimiser.restore(under(f"{TRAINING}.optimiser", state))
