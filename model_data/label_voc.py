"""VOC's training images in COCO's classes: `python model_data/label_voc.py MODEL VOC OUT`.

VOC's 20 classes keep their true boxes. The other 60 are model-labelled, or training would take
their objects for background.
"""

import sys
from pathlib import Path

import numpy as np

from yolo_ghost import Detector
from yolo_ghost.core.names import match_names
from yolo_ghost.data.dataset import open_dataset, without_test

LEAST_SCORE = 0.25

if __name__ == "__main__":
    model, data, out = map(Path, sys.argv[1:])
    detector, dataset = Detector(model), open_dataset(data, None, without_test)
    as_coco = np.array(match_names(dataset.names, detector.names))
    for folder in ("images", "labels"):
        (out / folder).mkdir(parents=True)
    (out / "classes.txt").write_text("".join(f"{name}\n" for name in detector.names))
    for record in (record for records in dataset.splits.values() for record in records):
        image, truth = Path(record.path).absolute(), record.annotations
        found = detector(image, LEAST_SCORE)
        found = found[~np.isin(found.labels, as_coco)]
        labels = [*as_coco[truth.labels], *found.labels]
        corners = np.vstack([truth.xyxy, found.xyxy]) / ((record.width, record.height) * 2)
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        rows = np.column_stack([labels, boxes])
        np.savetxt(out / "labels" / f"{image.stem}.txt", rows, "%d" + " %.6f" * 4)
        (out / "images" / image.name).symlink_to(image)
