"""The network's input, moved into the kernels' layout as it is normalised."""

from typing import Any

import numpy as np
from numba import prange

from yolo_ghost.training.kernels.simd import kernel


@kernel
def normalise(pixels: Any, mean: Any, std: Any, out: Any) -> None:
    """From image x row x column x colour to colour x row x column x image."""
    images, height, width, colours = pixels.shape
    for row in prange(height):
        for colour in range(colours):
            centre, scale = mean[colour], np.float32(1) / std[colour]
            for image in range(images):
                for column in range(width):
                    value = np.float32(pixels[image, row, column, colour])
                    out[colour, row, column, image] = (value - centre) * scale
