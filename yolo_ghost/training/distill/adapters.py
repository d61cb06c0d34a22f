"""The loss that draws a backbone's four stage outputs towards a teacher's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_ghost.models.layers import ConvUnit

# The coarse stages carry the meaning; the fine ones speed up the start.
STAGE_WEIGHTS = (0.25, 0.5, 1.0, 1.0)
STAGES = len(STAGE_WEIGHTS)
RIDGE = 1e-3


class Adapters(nn.ModuleList):
    """Linear maps from the backbone's channels to the teacher's, for stage `first` and later.

    A teacher may have fewer stages than the backbone, so lists are aligned at their ends.
    """

    def __init__(self, ours: list[int], theirs: list[int], first: int = 0) -> None:
        count = min(STAGES - first, len(theirs))
        super().__init__(
            ConvUnit(inputs, outputs, activation=None)
            for inputs, outputs in zip(ours[-count:], theirs[-count:], strict=True)
        )

    def forward(self, features: list[Tensor], targets: list[Tensor]) -> Tensor:
        """The squared error. The targets are standardised, so a constant would score 1."""
        count = len(self)
        weights = STAGE_WEIGHTS[-count:]
        stages = zip(self, features[-count:], targets[-count:], weights, strict=True)
        losses = [
            weight * functional.mse_loss(adapter(x).float(), target.float())
            for adapter, x, target, weight in stages
        ]
        return torch.stack(losses).sum() / sum(weights)

    @torch.no_grad()
    def fit(self, features: list[Tensor], targets: list[Tensor]) -> None:
        """Start at the least-squares maps: random ones would undo what a backbone has learnt."""
        for stage, adapter in enumerate(self, -len(self)):
            assert isinstance(adapter, ConvUnit) and adapter.norm is not None
            x, target = (side[stage].transpose(0, 1).flatten(1) for side in (features, targets))
            covariance = torch.cat([x, target]).cov().cpu().double()
            own, shared = covariance[: len(x), : len(x)], covariance[: len(x), len(x) :]
            damping = torch.diag(RIDGE * own.diagonal() + 1e-8)
            weight = torch.linalg.solve(own + damping, shared).T
            adapter.conv.weight.copy_(functional.normalize(weight)[..., None, None])
            adapter.norm.weight.copy_((weight @ own * weight).sum(1).sqrt())
            adapter.norm.bias.copy_(target.mean(1))
