"""The network's input, in the kernels' layout, and its windows for the first convolution."""

from typing import Any

import numpy as np
from numba import prange

from yolo_ghost.training.kernels.simd import clear, copy_short, kernel, start


@kernel
def normalise(pixels: Any, mean: Any, std: Any, out: Any) -> None:
    """From image x row x column x colour to colour x row x column x image."""
    images, height, width, colours = pixels.shape
    for row in prange(height):
        for colour in range(colours):
            centre, scale = mean[colour], np.float32(1) / std[colour]
            target = start(out[colour, row])
            for column in range(width):
                for image in range(images):
                    value = np.float32(pixels[image, row, column, colour])
                    target[column * images + image] = (value - centre) * scale


@kernel
def windows(x: Any, stride: int, out: Any) -> None:
    """im2col. `out` is colour x window's row x window's column x row x column x image."""
    colours, height, width, images = x.shape
    _, size, _, out_height, out_width, _ = out.shape
    for row in prange(out_height):
        for colour, down, across in np.ndindex(colours, size, size):
            y, target = (
                np.intp(row) * stride + down - size // 2,
                start(out[colour, down, across, row]),
            )
            for column in range(out_width):
                left = column * stride + across - size // 2
                if 0 <= y < height and 0 <= left < width:
                    source = start(x) + ((colour * height + y) * width + left) * images
                    copy_short(source, target + column * images, images)
                else:
                    clear(target + column * images, images)
