"""Teaching a backbone to give a pretrained network's features, from unlabelled images."""

import itertools
import json
import logging
import math
from collections import deque
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.outputs import DISTILLED, Output
from yolo_ghost.core.results import DistillResult
from yolo_ghost.core.spec import Architecture, BackboneSpec
from yolo_ghost.core.storage import claim, write_outputs
from yolo_ghost.media.images import read_header
from yolo_ghost.media.preprocess import resize
from yolo_ghost.models.devices import (
    autocast,
    choose_device,
    enough_memory,
    mixed_precision,
    network_to_device,
    to_device,
)
from yolo_ghost.models.network import Normalise, build_backbone
from yolo_ghost.models.weights.file import (
    TRAINING,
    load_state,
    prefixed,
    read_metadata,
    read_state,
    under,
    weights_bytes,
    write_weights,
)
from yolo_ghost.training import data_loader
from yolo_ghost.training.checkpoint import TrainingState
from yolo_ghost.training.colour import jitter_colour
from yolo_ghost.training.distill.adapters import Adapters
from yolo_ghost.training.distill.teacher import Teacher
from yolo_ghost.training.distributed import DistributedContext
from yolo_ghost.training.image_store import ImageStore
from yolo_ghost.training.lock import locked
from yolo_ghost.training.loop import StepLoop
from yolo_ghost.training.optimiser import Optimiser
from yolo_ghost.training.schedule import Schedule
from yolo_ghost.training.trainer import prepare_module, suits_kernels

log = logging.getLogger(__name__)

BATCH = 32
LEARNING_RATE = 1e-2
WEIGHT_DECAY = 0.02
# From this progress on, crops have this side. Small ones teach more in a second.
CROPS = ((0.0, 128), (0.75, 192), (0.92, 256))
SOURCE_SIZE = (416, 416)
CLOSING_SECONDS = 2.0


class Student(nn.Module):
    def __init__(self, spec: BackboneSpec, teacher_channels: list[int]) -> None:
        super().__init__()
        self.normalise = Normalise(spec)
        self.backbone = build_backbone(spec.architecture)
        self.adapters = Adapters(self.backbone.channels, teacher_channels)

    def forward(self, pixels: Tensor, targets: list[Tensor]) -> Tensor:
        return self.adapters(self.backbone(self.normalise(pixels)), targets)


class CropDataset(torch.utils.data.Dataset[Tensor]):
    """A whole batch for each step and side."""

    def __init__(self, images: ImageStore) -> None:
        self.images = images
        self.most_bytes = 3 * BATCH * CROPS[-1][1] ** 2

    def __getitem__(self, key: tuple[int, int]) -> Tensor:
        step, side = key
        random = np.random.default_rng(step)
        return torch.from_numpy(np.stack([self._crop(random, side) for _ in range(BATCH)]))

    def _crop(self, random: np.random.Generator, side: int) -> Any:
        pixels = self.images[int(random.integers(len(self.images)))]
        rows, columns = pixels.shape[:2]
        extent = min(rows, columns) * random.uniform(min(side / 400, 0.7), 1)
        stretch = math.exp(random.uniform(-0.15, 0.15))
        width, height = (
            min(columns, math.ceil(extent * stretch)),
            min(rows, math.ceil(extent / stretch)),
        )
        left, top = random.integers(columns - width + 1), random.integers(rows - height + 1)
        crop: Any = resize(pixels[top : top + height, left : left + width], side, side)
        return jitter_colour(
            cv2.flip(crop, 1) if random.random() < 0.5 else crop, random, 0.03, 0.4, 0.3
        )


class DistillLoop(StepLoop):
    def __init__(
        self,
        spec: BackboneSpec,
        teacher_name: str,
        checkpoint: Path,
        deadline: float,
        ranks: DistributedContext,
    ) -> None:
        super().__init__(Schedule(None, deadline), ranks)
        self.schedule.reserve = CLOSING_SECONDS
        self.spec, self.checkpoint = spec, checkpoint
        kernels = suits_kernels(spec.architecture, ranks.device)
        precision = mixed_precision(ranks.device)
        self.precision = None if kernels else precision
        self.teacher = Teacher(teacher_name, precision)
        self.student = Student(spec, self.teacher.channels)
        network_to_device(self.teacher, ranks.device)
        prepare_module(self.student, ranks.device, kernels)
        scale_loss = precision == torch.float16
        self.optimiser = Optimiser(self.student, LEARNING_RATE, WEIGHT_DECAY, True, scale_loss)
        self.state = TrainingState({"student": self.student}, self.optimiser)
        self._recent: deque[Tensor] = deque(maxlen=50)

    @property
    def loss(self) -> float:
        return torch.stack(list(self._recent)).mean().item()

    def run(self, crops: CropDataset, workers: int, resume: bool) -> None:
        student, schedule, device = self.student, self.schedule, self.ranks.device
        samples = [crops[step, 192].to(device) for step in range(4)]
        self.teacher.calibrate(student.normalise, student.backbone, student.adapters, samples)
        if resume:
            saved = json.loads(read_metadata(self.checkpoint)[TRAINING])
            schedule.step, schedule.progress = saved["step"], saved["progress"]
            self.state.restore(self.checkpoint)
        keys = (
            (step, max(side for begin, side in CROPS if begin <= schedule.progress))
            for step in itertools.count(schedule.step)
        )
        self.run_steps(data_loader.load_batches(crops, keys, workers, device))

    def step(self, batch: Tensor) -> None:
        pixels = to_device(batch, self.ranks.device)
        targets = self.teacher(pixels)
        with autocast(self.ranks.device, self.precision):
            loss = self.student(pixels, targets)
        self.optimiser.step(loss, self.schedule.rate())
        self._recent.append(loss.detach())

    def status(self) -> str:
        return f"{self.schedule.step * BATCH} crops"

    def write_checkpoint(self) -> None:
        progress = json.dumps({"step": self.schedule.step, "progress": self.schedule.progress})
        write_weights(self.checkpoint, self.spec, self.state.tensors(), progress)
        log.info("%d crops, loss %.4f", self.schedule.step * BATCH, self.loss)


def distill_backbone(
    paths: list[Path],
    out: Path,
    shape: Architecture,
    teacher_name: str,
    deadline: float,
    resume: bool,
    device_name: str | None,
    init: Path | None,
) -> DistillResult:
    checkpoint = out.with_suffix(".resume.safetensors")
    with locked(out.with_name(f".{out.name}.lock"), out), enough_memory("choose a smaller teacher"):
        if resume and not checkpoint.exists():
            raise InputError(f"{checkpoint}: there is nothing to resume")
        if not resume and (out.exists() or checkpoint.exists()):
            raise InputError(f"{out}: holds another run; choose another --out, or add --resume")
        claim([Output(out, DISTILLED)])
        for path in paths:
            read_header(path)
        data_loader.keep_freed_memory()
        torch.manual_seed(0)
        spec, device = BackboneSpec(architecture=shape), choose_device(device_name)
        loop = DistillLoop(spec, teacher_name, checkpoint, deadline, DistributedContext(device))
        if init:
            load_state(loop.student.backbone, under("backbone", read_state(init)), init)
        workers = data_loader.loader_workers(device)
        images = ImageStore(paths, SOURCE_SIZE, data_loader.image_cache_bytes(workers))
        loop.run(CropDataset(images), workers, resume)
        backbone = prefixed("backbone", loop.student.backbone.state_dict())
        write_outputs({Output(out, DISTILLED): weights_bytes(out, spec, backbone)})
        checkpoint.unlink(missing_ok=True)
    return DistillResult(out, loop.schedule.step * BATCH, loop.loss)
