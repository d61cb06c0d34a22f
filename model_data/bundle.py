"""Make a model the bundled detector: `python model_data/bundle.py best.safetensors`."""

import sys
from pathlib import Path

import yolo_ghost
from yolo_ghost.storage import bundled_model
from yolo_ghost.weights.file import read_spec, read_state, write_weights

if __name__ == "__main__":
    source = Path(sys.argv[1])
    halved = {key: value.half() for key, value in read_state(source).items()}
    write_weights(bundled_model(), read_spec(source), halved)
    yolo_ghost.export(format="onnx", out=bundled_model().with_suffix(".onnx"), half=True)
