"""Bundle weights: `python model_data/bundle.py coco|voc|g-ghostnet FILE.safetensors`."""

import sys
from pathlib import Path

import yolo_ghost
from yolo_ghost.core.storage import BUNDLED_MODELS, bundled_backbone, bundled_model
from yolo_ghost.models.weights.file import read_spec, read_state, write_weights

if __name__ == "__main__":
    name, source = sys.argv[1], Path(sys.argv[2])
    if name not in (*BUNDLED_MODELS, "g-ghostnet"):
        sys.exit(__doc__)
    target = bundled_model(name) if name in BUNDLED_MODELS else bundled_backbone()
    halved = {key: value.half() for key, value in read_state(source).items()}
    write_weights(target, read_spec(source), halved)
    if name in BUNDLED_MODELS:
        target.with_suffix(".onnx").unlink(missing_ok=True)
        yolo_ghost.export(target, format="onnx", out=target.with_suffix(".onnx"), half=True)
