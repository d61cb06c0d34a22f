"""A stand-in for a network whose answers are known: it finds red and green rectangles."""

import cv2
import numpy as np

from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.structures import Candidates


class BlobRuntime:
    """A blob's score is its brightness. Like a network, it misses those that are too small."""

    name, streams, batch = "blobs", 2, 2

    def __init__(self, **spec):
        self.spec = ModelSpec(**{"names": ("red", "green"), "size": 128} | spec)
        self.shapes = set()

    def __call__(self, images, side_by_side=False, conf=None):
        self.shapes |= {image.shape[:2] for image in images}
        return list(map(self._blobs, images))

    def _blobs(self, image):
        rows = []
        for label in (0, 1):
            excess = cv2.subtract(image[..., label].copy(), image[..., 2].copy())
            mask = (excess > 0.45 * cv2.dilate(excess, None)) & (excess > 20)
            for x, y, w, h, _ in cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]:
                if min(w, h) >= 4:
                    score = np.median(excess[y : y + h, x : x + w]) / 255
                    rows.append([x, y, x + w, y + h, score, label == 0, label == 1])
        table = np.array(rows, np.float32).reshape(-1, 7)
        return Candidates(table[:, :4], table[:, 4], table[:, 5:])


def painted(width, height, boxes, labels=None, scores=None):
    pixels = np.zeros((height, width, 3), np.uint8)
    for row, (left, top, right, bottom) in enumerate(np.array(boxes, int)):
        label, score = 0 if labels is None else labels[row], 0.9 if scores is None else scores[row]
        pixels[top:bottom, left:right, label] = round(255 * score)
    return pixels
