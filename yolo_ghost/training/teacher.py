"""A frozen timm network, as the source of the features that a backbone learns to give."""

import logging

import torch
from torch import Tensor, nn

from yolo_ghost.errors import InputError
from yolo_ghost.models.network import Normalise
from yolo_ghost.privacy import import_quietly
from yolo_ghost.spec import BackboneSpec

STAGE_STRIDES = [4, 8, 16, 32]


class Teacher(nn.Module):
    """Pixels in; the four stages' features out, each channel at mean 0 and variance 1."""

    def __init__(self, name: str) -> None:
        super().__init__()
        timm = import_quietly("timm")
        logging.getLogger("timm").setLevel(logging.ERROR)
        try:
            self.network = timm.create_model(
                name.removeprefix("timm/"), pretrained=True, features_only=True
            )
        except Exception as error:  # timm passes on the errors of whichever client it used.
            raise InputError(
                f"teacher {name!r} cannot be loaded: {str(error).splitlines()[0]}"
            ) from None
        if self.network.feature_info.reduction()[-4:] != STAGE_STRIDES:
            raise InputError(f"teacher {name!r} has no stages at strides {STAGE_STRIDES}")
        stages = getattr(self.network, "blocks", [()])
        if len(stages[-1]) == 1 and type(stages[-1][0]).__name__ == "ConvBnAct":
            # MobileNet's last layer only widens the features for its classifier.
            stages[-1] = nn.Identity()
        settings = self.network.pretrained_cfg
        mean, std = ([255 * value for value in settings[key]] for key in ("mean", "std"))
        self.normalise = Normalise(BackboneSpec.model_validate({"mean": mean, "std": std}))
        self.eval().requires_grad_(False)
        self.channels = [x.shape[1] for x in self._features(torch.zeros(1, 64, 64, 3))]
        self.standardise = nn.ModuleList(
            nn.BatchNorm2d(width, affine=False, momentum=None).eval() for width in self.channels
        )

    def _features(self, pixels: Tensor) -> list[Tensor]:
        return self.network(self.normalise(pixels))[-4:]

    def calibrate(self, batches: list[Tensor]) -> None:
        """Measure each channel's mean and variance."""
        self.standardise.train()
        for pixels in batches:
            self(pixels)
        self.standardise.eval()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [norm(x) for norm, x in zip(self.standardise, self._features(pixels), strict=True)]
