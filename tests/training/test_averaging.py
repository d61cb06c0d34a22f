from pathlib import Path

import torch

from tests.support import ROOT
from yolo_ghost.models.weights.file import read_spec, read_state, write_weights


def test_weights_are_averaged_and_statistics_measured_afresh(trained, shapes, python):
    spec, state = read_spec(trained.best), read_state(trained.best)
    for name, offset in (("above", 0.25), ("below", -0.25)):
        moved = {
            key: torch.full_like(value, 1000) if "running_" in key else value + offset
            for key, value in state.items()
        }
        write_weights(Path(name), spec, moved)
    python(ROOT / "model_data/average.py", shapes, "mean", "above", "below")
    mean = read_state(Path("mean"))
    for key, value in state.items():
        if "running_" not in key:
            assert torch.allclose(mean[key], value, atol=1e-5)
    variance = "backbone.stem.norm.running_var"
    assert 0.5 < (mean[variance] / state[variance]).median() < 2
