"""A frozen timm network, as the source of the features that a backbone learns to give."""

import logging
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.privacy import import_quietly
from yolo_ghost.core.spec import BackboneSpec
from yolo_ghost.models.devices import autocast
from yolo_ghost.models.layers import Backbone
from yolo_ghost.models.network import Normalise
from yolo_ghost.training.distill.adapters import Adapters

STAGE_STRIDES = [4, 8, 16, 32]
# A CPU is half as fast again on parts of a batch that are this small.
PIXELS_IN_CACHE = 400_000


def _joined(batches: list[list[Tensor]]) -> list[Tensor]:
    """For each stage, the cells of batches of any shape as one image, one cell wide."""
    return [
        torch.cat([x.transpose(0, 1).flatten(1) for x in stage], 1)[None, ..., None]
        for stage in zip(*batches, strict=True)
    ]


def _pretrained(name: str, **options: bool) -> Any:
    timm = import_quietly("timm")
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        return timm.create_model(name.removeprefix("timm/"), pretrained=True, **options)
    except Exception as error:  # timm passes on the errors of whichever client it used.
        raise InputError(
            f"teacher {name!r} cannot be loaded: {str(error).splitlines()[0]}"
        ) from None


class _ConvolutionalStages(nn.Module):
    """All four stages."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = _pretrained(name, features_only=True)
        if self.model.feature_info.reduction()[-4:] != STAGE_STRIDES:
            raise InputError(f"teacher {name!r} has no stages at strides {STAGE_STRIDES}")
        stages = getattr(self.model, "blocks", [()])
        if len(stages[-1]) == 1 and type(stages[-1][0]).__name__ == "ConvBnAct":
            # MobileNet's last layer only widens the features for its classifier.
            stages[-1] = nn.Identity()

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.model(x)[-4:]


class _TransformerStages(nn.Module):
    """The two coarse stages: the patches at three quarters of the depth, and the last, pooled."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = _pretrained(name, dynamic_img_size=True)

    def forward(self, x: Tensor) -> list[Tensor]:
        patch, depth = self.model.patch_embed.patch_size[0], len(self.model.blocks)
        one_patch_a_cell = [side // STAGE_STRIDES[2] * patch for side in x.shape[2:]]
        middle, last = self.model.forward_intermediates(
            functional.interpolate(x, one_patch_a_cell, mode="bilinear"),
            [depth * 3 // 4 - 1, depth - 1],
            norm=True,
            intermediates_only=True,
        )
        return [middle, functional.avg_pool2d(last, 2)]


class Teacher(nn.Module):
    """Pixels in; the last stages' features out, each channel at mean 0 and variance 1."""

    def __init__(self, name: str, precision: torch.dtype | None = None) -> None:
        super().__init__()
        self.precision = precision
        transformer = name.removeprefix("timm/").startswith("vit_")
        self.network = (_TransformerStages if transformer else _ConvolutionalStages)(name)
        settings = self.network.model.pretrained_cfg
        mean, std = ([255 * value for value in settings[key]] for key in ("mean", "std"))
        self.normalise = Normalise(BackboneSpec.model_validate({"mean": mean, "std": std}))
        self.eval().requires_grad_(False)
        self.channels = [x.shape[1] for x in self._features(torch.zeros(1, 64, 64, 3))]
        self.standardise = nn.ModuleList(
            nn.BatchNorm2d(width, affine=False).eval() for width in self.channels
        )

    def _features(self, pixels: Tensor) -> list[Tensor]:
        images = len(pixels)
        if pixels.is_cpu:
            images = max(1, PIXELS_IN_CACHE // pixels[0, ..., 0].numel())
        with torch.no_grad(), autocast(pixels.device, self.precision):
            parts = [self.network(self.normalise(part)) for part in pixels.split(images)]
        return [torch.cat(stage).float() for stage in zip(*parts, strict=True)]

    def calibrate(
        self, normalise: Normalise, backbone: Backbone, adapters: Adapters, batches: list[Tensor]
    ) -> None:
        """Measure each channel's mean and variance, and fit the adapters to a backbone."""
        theirs = _joined([self._features(pixels) for pixels in batches])
        for norm, x in zip(self.standardise, theirs, strict=True):
            norm.running_var, norm.running_mean = torch.var_mean(x, (0, 2, 3))
        with torch.no_grad():
            ours = _joined([backbone(normalise(pixels)) for pixels in batches])
        adapters.fit(ours, self._standardised(theirs))

    def _standardised(self, features: list[Tensor]) -> list[Tensor]:
        return [norm(x) for norm, x in zip(self.standardise, features, strict=True)]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self._standardised(self._features(pixels))
