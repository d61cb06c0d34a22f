"""Bundle a detector, or a distilled G-GhostNet: `python model_data/bundle.py FILE.safetensors`."""

import sys
from pathlib import Path

import yolo_ghost
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.storage import bundled_backbone, bundled_model
from yolo_ghost.models.weights.file import read_spec, read_state, write_weights

if __name__ == "__main__":
    source = Path(sys.argv[1])
    spec = read_spec(source)
    halved = {key: value.half() for key, value in read_state(source).items()}
    if isinstance(spec, ModelSpec):
        write_weights(bundled_model(), spec, halved)
        yolo_ghost.export(format="onnx", out=bundled_model().with_suffix(".onnx"), half=True)
    elif spec.architecture.backbone == "g-ghostnet":
        write_weights(bundled_backbone(), spec, halved)
    else:
        sys.exit(f"{source}: neither a detector nor a G-GhostNet")
