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
def windows(x: Any, size: int, stride: int, out: Any) -> None:
    """im2col. `out` is colour x place in the window x row x column x image."""
    colours, height, width, images = x.shape
    _, places, out_height, out_width, _ = out.shape
    for row in prange(out_height):
        for colour in range(colours):
            for place in range(places):
                y = np.intp(row) * stride + place // size - size // 2
                for column in range(out_width):
                    left = column * stride + place % size - size // 2
                    target = start(out[colour, place, row]) + column * images
                    if 0 <= y < height and 0 <= left < width:
                        copy_short(start(x[colour, y]) + left * images, target, images)
                    else:
                        clear(target, images)
