"""Teaching a backbone to give a pretrained network's features, from unlabelled images."""

import itertools
import json
import logging
import math
import time
from collections import deque
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from yolo_ghost.data.colour import jitter_colour
from yolo_ghost.devices import (
    autocast,
    choose_device,
    enough_memory,
    lay_out,
    mixed_precision,
    suits_kernels,
)
from yolo_ghost.errors import InputError
from yolo_ghost.media.images import read_header
from yolo_ghost.models.network import Normalise, build_backbone
from yolo_ghost.preprocess import resize
from yolo_ghost.progress import progress_bar
from yolo_ghost.results import DistillResult
from yolo_ghost.spec import Architecture, BackboneSpec
from yolo_ghost.training import host
from yolo_ghost.training.adapters import Adapters
from yolo_ghost.training.image_store import ImageStore
from yolo_ghost.training.optimiser import Optimiser
from yolo_ghost.training.schedule import Schedule
from yolo_ghost.training.teacher import Teacher
from yolo_ghost.weights.file import (
    TRAINING,
    load_state,
    prefixed,
    read_metadata,
    read_state,
    under,
    write_weights,
)

log = logging.getLogger(__name__)

BATCH = 32
LEARNING_RATE = 1e-2
WEIGHT_DECAY = 0.02
# From this progress on, crops have this side. Small ones teach more in a second.
CROPS = ((0.0, 128), (0.75, 192), (0.92, 256))
SOURCE_SIZE = (416, 416)
CHECKPOINT_SECONDS = 120
SMALLER = "choose a smaller teacher"


class Student(nn.Module):
    def __init__(self, spec: BackboneSpec, teacher_channels: list[int]) -> None:
        super().__init__()
        self.normalise = Normalise(spec)
        self.backbone = build_backbone(spec.architecture)
        self.adapters = Adapters(self.backbone.channels, teacher_channels)

    def forward(self, pixels: Tensor, targets: list[Tensor]) -> Tensor:
        return self.adapters(self.backbone(self.normalise(pixels)), targets)


class Crops(torch.utils.data.Dataset[Tensor]):
    """A whole batch for each step and side."""

    def __init__(self, images: ImageStore) -> None:
        self.images = images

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
    if resume and not checkpoint.exists():
        raise InputError(f"{checkpoint}: there is nothing to resume")
    if not resume and (out.exists() or checkpoint.exists()):
        raise InputError(f"{out}: holds another run; choose another --out, or add --resume")
    for path in paths:
        read_header(path)
    host.keep_freed_memory()
    torch.manual_seed(0)
    device, spec = choose_device(device_name), BackboneSpec(architecture=shape)
    kernels, workers = suits_kernels(shape, device), host.loader_workers(device)
    precision = mixed_precision(device)
    teacher = Teacher(teacher_name, precision)
    student = Student(spec, teacher.channels)
    if init:
        load_state(student.backbone, under("backbone", read_state(init)), init)
    lay_out(teacher, device, False)
    lay_out(student, device, kernels)
    crops = Crops(ImageStore(paths, SOURCE_SIZE, host.image_cache_bytes(workers)))
    samples = [crops[step, 192].to(device) for step in range(4)]
    with enough_memory(SMALLER):
        teacher.meet(student.normalise, student.backbone, student.adapters, samples)
    optimiser = Optimiser(student, LEARNING_RATE, WEIGHT_DECAY, True, precision == torch.float16)

    saved = {"step": 0, "progress": 0.0}
    if resume:
        saved = json.loads(read_metadata(checkpoint)[TRAINING])
        state = read_state(checkpoint, training=True)
        load_state(student, under(f"{TRAINING}.student", state), checkpoint)
        optimiser.restore(under(f"{TRAINING}.optimiser", state))
    schedule = Schedule(None, deadline, int(saved["step"]), saved["progress"])
    schedule.reserve = 2

    def keys() -> Any:
        for step in itertools.count(schedule.step):
            yield step, max(side for begin, side in CROPS if begin <= schedule.progress)

    loader = host.load_ahead(crops, keys(), workers, device)
    recent: deque[Tensor] = deque(maxlen=50)
    last_saved = time.monotonic()
    with progress_bar(schedule.progress) as bar, enough_memory(SMALLER):
        for batch in loader:
            pixels = batch.to(device, non_blocking=True)
            targets = teacher(pixels)
            with autocast(device, None if kernels else precision):
                loss = student(pixels, targets)
            optimiser.step(loss, schedule.rate())
            recent.append(loss.detach())
            schedule.advance()
            bar.update(schedule.progress - bar.n)
            if schedule.done:
                break
            if time.monotonic() - last_saved > CHECKPOINT_SECONDS:
                state = prefixed("student", student.state_dict()) | prefixed(
                    "optimiser", optimiser.state()
                )
                progress = json.dumps({"step": schedule.step, "progress": schedule.progress})
                write_weights(checkpoint, spec, prefixed(TRAINING, state), progress)
                log.info(
                    "%d crops, loss %.4f", schedule.step * BATCH, torch.stack(list(recent)).mean()
                )
                last_saved = time.monotonic()
    write_weights(out, spec, prefixed("backbone", student.backbone.state_dict()))
    checkpoint.unlink(missing_ok=True)
    return DistillResult(out, schedule.step * BATCH, torch.stack(list(recent)).mean().item())
