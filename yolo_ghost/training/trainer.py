"""The network being trained, with its optimiser and the moving average (EMA) of its weights."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from yolo_ghost.core.spec import Architecture
from yolo_ghost.models.devices import autocast, mixed_precision, network_to_device, to_device
from yolo_ghost.models.layers import Backbone, fold_norms
from yolo_ghost.models.network import Network
from yolo_ghost.training.batches import BatchDataset, BatchKey
from yolo_ghost.training.checkpoint import TrainingState
from yolo_ghost.training.distill.adapters import STAGES, Adapters
from yolo_ghost.training.distill.teacher import Teacher
from yolo_ghost.training.distributed import DistributedContext
from yolo_ghost.training.loss import DetectionLoss, Targets
from yolo_ghost.training.optimiser import Optimiser
from yolo_ghost.training.recipe import Recipe

# The EMA looks back over this share of the steps so far, and never over more than this many.
EMA_SHARE = 0.05
MOST_EMA_STEPS = 5000
# Enough to fit the adapters: some 4,000 cells of the coarsest stage.
FITTING_PIXELS = 4_000_000


def suits_kernels(shape: Architecture, device: torch.device) -> bool:
    """G-GhostNet's dense and grouped convolutions are fast in torch already."""
    return device.type == "cpu" and shape.backbone == "ghostnet"


def prepare_module(module: nn.Module, device: torch.device, kernels: bool) -> None:
    if not kernels:
        return network_to_device(module, device)
    from yolo_ghost.training.kernels.layers import use_kernels

    use_kernels(module)


class _TrainableNetwork(nn.Module):
    """The network without its first `frozen` stages, which a copy with folded norms replaces.

    DistributedDataParallel needs a module in which every trainable parameter gets a gradient.
    """

    def __init__(self, network: Network, frozen: int, adapters: Adapters | None) -> None:
        super().__init__()
        stem, stages = network.backbone.stem, list(network.backbone.stages)
        if frozen:
            fixed = copy.deepcopy(nn.ModuleList([stem, *stages[:frozen]]))
            fold_norms(fixed.eval().requires_grad_(False))
            stem, *stages[:frozen] = fixed
        self.network, self.adapters = copy.copy(network), adapters
        backbone = Backbone(stem, stages, network.backbone.channels)
        self.network._modules = network._modules | {"backbone": backbone}

    def forward(self, pixels: Tensor, teacher_features: list[Tensor]) -> tuple[list[Tensor], Any]:
        """The neck's maps, and the distillation loss, which is 0 without a teacher."""
        stages, maps = self.network.features(self.network.normalise(pixels))
        return maps, self.adapters(stages, teacher_features) if self.adapters else 0


class Trainer:
    def __init__(self, network: Network, recipe: Recipe, ranks: DistributedContext) -> None:
        kernels = recipe.kernels and suits_kernels(network.spec.architecture, ranks.device)
        prepare_module(network, ranks.device, kernels)
        self.network, self.recipe, self.ranks = network.train(), recipe, ranks
        self.ema = copy.deepcopy(network).eval().requires_grad_(False)
        reduced = mixed_precision(ranks.device) if recipe.mixed_precision else None
        self.precision = None if kernels else reduced
        self.loss = DetectionLoss(network.spec, recipe.assignment == "dynamic").to(ranks.device)
        saved: dict[str, nn.Module] = {"network": network}
        self.teacher, self.adapters = None, None
        if recipe.teacher:
            self.teacher = Teacher(recipe.teacher, reduced)
            self.adapters = Adapters(
                network.backbone.channels, self.teacher.channels, recipe.frozen_stages or 0
            )
            network_to_device(self.teacher, ranks.device)
            if recipe.compile:
                self.teacher.compile(dynamic=False)
            prepare_module(self.adapters, ranks.device, kernels)
            saved |= {"adapters": self.adapters, "teacher": self.teacher.standardise}
        backbone_rate = 1.0 if recipe.backbone_rate is None else recipe.backbone_rate
        self.optimiser = Optimiser(
            nn.ModuleList([network, self.adapters or nn.Identity()]),
            recipe.learning_rate,
            recipe.weight_decay,
            muon=recipe.optimiser == "muon",
            scale_loss=self.precision == torch.float16,
            slower=(network.backbone, backbone_rate),
        )
        self.state = TrainingState(saved, self.optimiser)
        self._models: dict[tuple[bool, bool], Any] = {}
        self._tensors, self._ema_tensors = (
            [v for v in n.state_dict().values() if v.is_floating_point()]
            for n in (network, self.ema)
        )
        self._statistics = [[b for b in n.buffers() if b.ndim == 1] for n in (network, self.ema)]

    def fit_adapters(self, batches: BatchDataset) -> None:
        """Fit the adapters to what the backbone knows already."""
        if self.teacher and self.adapters:
            samples: list[Tensor] = []
            while sum(pixels[..., 0].numel() for pixels in samples) < FITTING_PIXELS:
                samples.append(batches[BatchKey(len(samples), 0)][0].to(self.ranks.device))
            self.teacher.calibrate(self.ema.normalise, self.ema.backbone, self.adapters, samples)
            self.ranks.broadcast_buffers(self.teacher.standardise)

    def _model(self, frozen: bool, taught: bool) -> Any:
        if (frozen, taught) not in self._models:
            stages = STAGES if frozen else self.recipe.frozen_stages or 0
            trainable = _TrainableNetwork(self.network, stages, self.adapters if taught else None)
            model: Any = self.ranks.wrap_ddp(trainable)
            if self.recipe.compile:
                model = torch.compile(model, mode="reduce-overhead", dynamic=False)
            self._models = {(frozen, taught): model}
        return self._models[frozen, taught]

    def step(
        self,
        pixels: Tensor,
        targets: Targets,
        step: int,
        rate: float,
        frozen: bool,
        taught: bool = True,
    ) -> Tensor:
        """Returns the three terms of the loss, still on the device."""
        device = self.ranks.device
        pixels = to_device(pixels, device)
        teacher_features = self.teacher(pixels) if self.teacher and taught and not frozen else []
        with autocast(device, self.precision):
            model = self._model(frozen, taught=bool(teacher_features))
            maps, distillation = model(pixels, teacher_features)
        targets = Targets(*(to_device(column, device) for column in targets))
        losses = torch.stack(self.loss(self.network.heads, maps, targets))
        self.optimiser.step(losses.sum() + self.recipe.teacher_weight * distillation, rate)
        self._repair_norm_statistics()
        window = min(1 + EMA_SHARE * step, MOST_EMA_STEPS)
        torch._foreach_lerp_(self._ema_tensors, self._tensors, 1 / window)
        return losses.detach()

    def _repair_norm_statistics(self) -> None:
        """Replace batch norm statistics that are not finite with the EMA's."""
        ours, averaged = self._statistics
        flat = torch.cat(ours)
        repaired = torch.where(flat.isfinite(), flat, torch.cat(averaged))
        torch._foreach_copy_(ours, list(repaired.split([len(buffer) for buffer in ours])))
        for buffer in self.adapters.buffers() if self.adapters else ():
            buffer.nan_to_num_(0, 0, 0)

    def sync_norm_statistics(self) -> None:
        """Copy the main process's batch norm statistics to the others, whose own differ."""
        self.ranks.broadcast_buffers(self.network)
        self.ranks.broadcast_buffers(self.ema)
