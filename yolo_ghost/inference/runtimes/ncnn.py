"""ncnn on the CPU, as phones and small boards run it."""

from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import INPUT, METADATA_KEY, OUTPUTS, ModelSpec, parse_spec
from yolo_ghost.core.structures import Candidates
from yolo_ghost.core.text import read_text
from yolo_ghost.media.pixels import Pixels


class NcnnRuntime:
    name = "ncnn"
    streams = batch = 1

    def __init__(self, path: Path, cores: int) -> None:
        layers, _, spec = read_text(path).partition(f"\n{METADATA_KEY} ")
        self.spec = parse_spec(ModelSpec, spec, path)
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads = cores
        # Half precision would round a coordinate above 1024 to a whole pixel.
        options.use_fp16_storage = options.use_fp16_arithmetic = options.use_fp16_packed = False
        options.use_bf16_storage = options.use_bf16_packed = False
        weights = path.with_suffix(".bin")
        net = self._net
        if not weights.is_file() or net.load_param_mem(layers) or net.load_model(str(weights)):
            raise InputError(f"{path}: ncnn cannot read it, or {weights.name} beside it")

    def __call__(
        self, images: list[Pixels], side_by_side: bool = False, conf: float | None = None
    ) -> list[Candidates]:
        return [self._run(np.ascontiguousarray(image)) for image in images]

    def _run(self, image: Any) -> Candidates:
        with self._net.create_extractor() as extractor:
            pixels = ncnn.Mat.from_pixels(image, ncnn.Mat.PixelType.PIXEL_RGB, *image.shape[1::-1])
            extractor.input(INPUT, pixels)
            boxes, objectness, classes = (np.array(extractor.extract(name)[1]) for name in OUTPUTS)
        return Candidates(boxes, objectness.reshape(-1), classes)
