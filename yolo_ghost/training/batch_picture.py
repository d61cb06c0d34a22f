"""A picture of a batch as the network sees it."""

from collections.abc import Sequence

import numpy as np

from yolo_ghost.core.structures import Annotations
from yolo_ghost.evaluation.reports import SHEET_COLUMNS, SHEET_ROWS, contact_sheet
from yolo_ghost.media.drawing import draw_annotations
from yolo_ghost.media.signature import SIGNATURE
from yolo_ghost.training.batches import Batch


def batch_picture(batch: Batch, names: Sequence[str]) -> bytes:
    """Signed, so that a run in its data set's folder does not train on it."""
    owners, xyxy, labels = (column.numpy(force=True) for column in batch.targets)
    images = batch.pixels[: SHEET_COLUMNS * SHEET_ROWS].numpy(force=True)
    cells = []
    for index, pixels in enumerate(images):
        own = np.flatnonzero(owners == index)
        drawn = draw_annotations(pixels, Annotations.of(xyxy[own], labels[own]), names)
        cells.append((drawn, f"boxes: {len(own)}"))
    return contact_sheet(cells, images.shape[2]) + SIGNATURE
