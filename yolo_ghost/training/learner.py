"""The network being trained, with its optimiser and its running average."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from yolo_ghost.config import Recipe
from yolo_ghost.devices import autocast, lay_out, mixed_precision, suits_kernels, to_device
from yolo_ghost.models.layers import Backbone, fold_norms
from yolo_ghost.models.network import Network
from yolo_ghost.training.adapters import STAGES, Adapters
from yolo_ghost.training.batches import Batches, BatchKey
from yolo_ghost.training.checkpoint import TrainingState
from yolo_ghost.training.loss import DetectionLoss, Targets
from yolo_ghost.training.optimiser import Optimiser
from yolo_ghost.training.teacher import Teacher
from yolo_ghost.training.team import Team

# The average looks back over this share of the steps so far, and never over more than this many.
AVERAGED_SHARE = 0.05
MOST_AVERAGED_STEPS = 5000
# Enough to fit the adapters: some 4,000 cells of the coarsest stage.
MEETING_PIXELS = 4_000_000


class _Trainee(nn.Module):
    """A network whose first `frozen` stages are replaced by a folded copy that does not learn.

    It holds only what learns, as DistributedDataParallel needs.
    """

    def __init__(self, network: Network, frozen: int, adapters: Adapters | None) -> None:
        super().__init__()
        stem, stages = network.backbone.stem, list(network.backbone.stages)
        if frozen:
            fixed = copy.deepcopy(nn.ModuleList([stem, *stages[:frozen]]))
            fold_norms(fixed.eval().requires_grad_(False))
            stem, *stages[:frozen] = fixed
        self.backbone = Backbone(stem, stages, network.backbone.channels)
        self.normalise, self.neck, self.heads = network.normalise, network.neck, network.heads
        self.adapters = adapters

    def forward(self, pixels: Tensor, lessons: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        """The neck's maps, and the backbone's distance from a teacher's `lessons`."""
        features = self.backbone(self.normalise(pixels))
        return self.neck(features[1:]), self.adapters(features, lessons) if self.adapters else None


class Learner:
    def __init__(self, network: Network, recipe: Recipe, team: Team) -> None:
        kernels = recipe.kernels and suits_kernels(network.spec.architecture, team.device)
        lay_out(network, team.device, kernels)
        self.network, self.recipe, self.team = network.train(), recipe, team
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        reduced = mixed_precision(team.device) if recipe.mixed_precision else None
        self.precision = None if kernels else reduced
        self.loss = DetectionLoss(network.spec, recipe.assignment == "dynamic").to(team.device)
        saved: dict[str, nn.Module] = {"network": network}
        self.teacher, self.adapters = None, None
        if recipe.teacher:
            self.teacher = Teacher(recipe.teacher, reduced)
            self.adapters = Adapters(
                network.backbone.channels, self.teacher.channels, recipe.frozen_stages or 0
            )
            lay_out(self.teacher, team.device, False)
            lay_out(self.adapters, team.device, kernels)
            saved |= {"adapters": self.adapters, "teacher": self.teacher.standardise}
        self.optimiser = Optimiser(
            nn.ModuleList([network, self.adapters or nn.Identity()]),
            recipe.learning_rate,
            recipe.weight_decay,
            recipe.optimiser == "muon",
            self.precision == torch.float16,
            slower=(
                network.backbone,
                1.0 if recipe.backbone_rate is None else recipe.backbone_rate,
            ),
        )
        self.state = TrainingState(saved, self.optimiser)
        self._frozen: bool | None = None
        self._model: Any = None
        self._ours, self._averaged = (
            [v for v in n.state_dict().values() if v.is_floating_point()]
            for n in (network, self.average)
        )

    def meet_teacher(self, batches: Batches) -> None:
        """Fit the adapters to what the backbone knows already."""
        if self.teacher and self.adapters:
            samples: list[Tensor] = []
            while sum(pixels[..., 0].numel() for pixels in samples) < MEETING_PIXELS:
                samples.append(batches[BatchKey(len(samples), 0)][0].to(self.team.device))
            self.teacher.meet(self.average.normalise, self.average.backbone, self.adapters, samples)
            self.team.copy_leaders_buffers(self.teacher.standardise)

    def step(
        self, pixels: Tensor, targets: Targets, step: int, rate: float, frozen: bool
    ) -> Tensor:
        """Returns the three terms of the loss, still on the device."""
        device = self.team.device
        if frozen != self._frozen:
            self._frozen = frozen
            self._model = self.team.parallel(
                _Trainee(self.network, STAGES, None)
                if frozen
                else _Trainee(self.network, self.recipe.frozen_stages or 0, self.adapters)
            )
            if self.recipe.compile:
                self._model = torch.compile(self._model, mode="reduce-overhead")
        pixels = to_device(pixels, device)
        lessons = self.teacher(pixels) if self.teacher and not frozen else []
        with autocast(device, self.precision):
            maps, distance = self._model(pixels, lessons)
        targets = Targets(*(to_device(column, device) for column in targets))
        losses = torch.stack(self.loss(self.network.heads, maps, targets))
        taught = 0 if distance is None else self.recipe.teacher_weight * distance
        self.optimiser.step(losses.sum() + taught, rate)
        self._mend_statistics()
        torch._foreach_lerp_(
            self._averaged, self._ours, 1 / min(1 + AVERAGED_SHARE * step, MOST_AVERAGED_STEPS)
        )
        return losses.detach()

    def _mend_statistics(self) -> None:
        """One overflow would stay in the norms' statistics, so the average's replace it."""
        ours, averaged = (
            [b for b in n.buffers() if b.ndim == 1] for n in (self.network, self.average)
        )
        flat = torch.cat(ours)
        mended = torch.where(flat.isfinite(), flat, torch.cat(averaged))
        torch._foreach_copy_(ours, list(mended.split([len(buffer) for buffer in ours])))
        for buffer in self.adapters.buffers() if self.adapters else ():
            buffer.nan_to_num_(0, 0, 0)

    def agree_on_statistics(self) -> None:
        """Each process has norm statistics of its own batches; all take the leader's."""
        self.team.copy_leaders_buffers(self.network)
        self.team.copy_leaders_buffers(self.average)
