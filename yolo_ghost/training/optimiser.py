"""Muon for the convolutions that mix channels, and fused AdamW for everything else."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

GRADIENT_LIMIT = 10.0
MOMENTUM = 0.9
# Jordan et al. (2024): each round pushes every singular value towards 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ROUNDS = 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Set the singular values of each matrix in a batch to about 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    a, b, c = NEWTON_SCHULZ
    for _ in range(ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def _as_stored(dense: Tensor) -> Tensor:
    """The values in memory order. Unlike `flatten`, this copies no `channels_last` tensor."""
    return dense.as_strided((dense.numel(),), (1,))


def _orthogonalise_stacks(stacks: list[Tensor]) -> list[Tensor]:
    """One batch for stacks of matrices of several shapes. Padding with zeros changes no result."""
    if len(stacks) == 1:
        return [orthogonalise(stacks[0])]
    wide = [stack.mT if stack.shape[1] > stack.shape[2] else stack for stack in stacks]
    counts, rows, columns = zip(*(stack.shape for stack in wide), strict=True)
    padded = wide[0].new_zeros(sum(counts), max(rows), max(columns))
    for place, stack in zip(padded.split(counts), wide, strict=True):
        place[:, : stack.shape[1], : stack.shape[2]] = stack
    results = []
    for place, stack in zip(orthogonalise(padded).split(counts), stacks, strict=True):
        _, height, width = stack.shape
        results.append((place.mT if height > width else place)[:, :height, :width])
    return results


def _batch_key(shape: tuple[int, int], device: torch.device) -> object:
    """A CPU pays for each padded value, and a GPU for each launch."""
    return shape if device.type == "cpu" else (min(shape) - 1).bit_length() // 2


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised, and scaled so that it takes AdamW's learning rate.

    torch's own takes no convolutions, and computes in bf16, which most CPUs emulate slowly.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            self._step_group(group)

    def _step_group(self, group: dict[str, Any]) -> None:
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        if not parameters:
            return
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        nesterov = torch._foreach_lerp(gradients, momenta, MOMENTUM)

        # The order of a matrix's columns does not matter, so each is taken as it is stored.
        batches: dict[object, Any] = defaultdict(lambda: defaultdict(list))
        for parameter, direction in zip(parameters, nesterov, strict=True):
            shape = len(parameter), parameter.numel() // len(parameter)
            pair = _as_stored(parameter).view(shape), _as_stored(direction).view(shape)
            batches[_batch_key(shape, parameter.device)][shape].append(pair)
        for by_shape in batches.values():
            stacks = [torch.stack([pair[1] for pair in pairs]) for pairs in by_shape.values()]
            updates = _orthogonalise_stacks(stacks)
            for (shape, pairs), update in zip(by_shape.items(), updates, strict=True):
                rate = group["lr"] * 0.2 * math.sqrt(max(shape))
                weights = [pair[0] for pair in pairs]
                torch._foreach_add_(weights, update.contiguous().unbind(), alpha=-rate)


class Optimiser:
    """One step from a loss, with clipping and loss scaling, and no wait for the device."""

    def __init__(
        self,
        model: nn.Module,
        learning_rate: float,
        weight_decay: float,
        muon: bool,
        scale_loss: bool,
        slower: tuple[nn.Module, float] | None = None,
    ) -> None:
        """`slower` is a part of the model, and its share of the learning rate."""
        self.parameters = list(model.parameters())
        shares = dict.fromkeys(slower[0].parameters(), slower[1]) if slower else {}
        # Convolutions with a bias are heads and gates, which AdamW trains better.
        convs = [m for m in model.modules() if isinstance(m, nn.Conv2d) and m.bias is None]
        mixing = {conv.weight for conv in convs if muon and conv.weight.shape[1] > 3}

        def groups(parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
            alike = defaultdict(list)
            for parameter in parameters:
                peak = learning_rate * shares.get(parameter, 1)
                alike[peak, weight_decay * (parameter.ndim > 1)].append(parameter)
            return [
                {"params": members, "peak": peak, "weight_decay": decay}
                for (peak, decay), members in alike.items()
            ]

        rest = groups([parameter for parameter in self.parameters if parameter not in mixing])
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(rest, betas=(MOMENTUM, 0.99), fused=True)
        ]
        if mixing:
            self.parts.append(
                Muon(groups([parameter for parameter in self.parameters if parameter in mixing]))
            )
        self.scaler = torch.amp.GradScaler(enabled=scale_loss)

    def step(self, loss: Tensor, rate: float) -> None:
        self.scaler.scale(loss).backward()
        for part in self.parts:
            self.scaler.unscale_(part)
        self._clip([p.grad for p in self.parameters if p.grad is not None])
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = group["peak"] * rate
            part.step()
            part.zero_grad()
        self.scaler.update()

    @staticmethod
    def _clip(gradients: list[Tensor]) -> None:
        """A gradient that is not finite anywhere becomes zero everywhere."""
        stored = [_as_stored(gradient) for gradient in gradients]
        flat = torch.cat(stored)
        flat *= (GRADIENT_LIMIT / flat.norm()).clamp(max=1)
        torch._foreach_copy_(stored, flat.nan_to_num_(0, 0, 0).split(list(map(len, stored))))

    def state(self) -> dict[str, Tensor]:
        return {
            f"{part}.{index}.{name}": value
            for part, optimiser in enumerate(self.parts)
            for index, values in optimiser.state_dict()["state"].items()
            for name, value in values.items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        nested: list[dict[int, dict[str, Tensor]]] = [defaultdict(dict) for _ in self.parts]
        for key, value in state.items():
            part, index, name = key.split(".")
            parameters = [
                p for group in self.parts[int(part)].param_groups for p in group["params"]
            ]
            # The fused step needs each moment in its parameter's memory layout.
            like = parameters[int(index)]
            nested[int(part)][int(index)][name] = (
                torch.empty_like(like).copy_(value) if value.ndim else value
            )
        for optimiser, values in zip(self.parts, nested, strict=True):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": values})
