"""The CUDA code, on stand-ins for the card and on the CPU."""

import numpy as np
import pytest
import torch

from tests.inference.runtimes.comparing import FASTEST
from tests.support import PORTRAIT
from yolo_ghost import Detector
from yolo_ghost.core import cuda, limits
from yolo_ghost.inference.runtimes.choice import open_runtime
from yolo_ghost.inference.runtimes.torch import TorchRuntime


@pytest.fixture
def card(monkeypatch):
    """Takes what the card makes of a kernel."""

    def insert(launch):
        monkeypatch.setattr(cuda, "_driver_answers", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch, "ones", lambda *_, **__: launch())

    return insert


def test_auto_takes_a_card_that_works(card, monkeypatch):
    card(lambda: torch.zeros(1))
    monkeypatch.setattr(TorchRuntime, "load", lambda *_: "torch")
    assert open_runtime(None) == "torch"


def test_auto_passes_over_a_card_that_torch_has_no_kernels_for(card, caplog):
    def launch():
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nMore advice")

    card(launch)
    assert open_runtime(None).name == FASTEST
    assert "no kernel image" in caplog.text and "More advice" not in caplog.text


@pytest.mark.parametrize("runtime", [FASTEST, "onnxruntime"])
def test_the_card_is_not_asked_for_when_a_runtime_is_named(runtime, monkeypatch):
    monkeypatch.setattr(cuda, "_driver_answers", lambda: pytest.fail("torch would be imported"))
    assert open_runtime(None, runtime).name == runtime


@pytest.fixture(scope="module")
def runtime():
    return open_runtime(None, "torch", "cpu")


@pytest.mark.parametrize("conf", [0, 0.01, 0.25, 1])
def test_only_what_can_be_selected_leaves_the_device(runtime, conf, monkeypatch):
    monkeypatch.setattr(limits, "CANDIDATES", 300)
    detector, copied = Detector(runtime, size=160), []
    call = TorchRuntime.__call__

    def watched(self, images, side_by_side, conf):
        (everything,), (kept,) = call(self, images), call(self, images, side_by_side, conf)
        assert len(kept.xyxy) == min((everything.objectness >= conf).sum(), 300)
        copied.append(kept)
        return [everything if len(copied) == 1 else kept]

    monkeypatch.setattr(TorchRuntime, "__call__", watched)
    assert detector(PORTRAIT, conf).to_json() == detector(PORTRAIT, conf).to_json()


def test_each_image_of_a_batch_keeps_its_own_candidates(runtime, random):
    images = list(random.integers(0, 256, (3, 64, 64, 3), np.uint8))
    everything = runtime(images)
    conf = float(np.median(everything[0].objectness))
    for whole, kept in zip(everything, runtime(images, conf=conf), strict=True):
        for ours, theirs in zip(kept, whole, strict=True):
            assert np.array_equal(ours[kept.objectness >= conf], theirs[whole.objectness >= conf])


@pytest.mark.parametrize(("half", "used"), [(True, torch.float16), (False, None)])
def test_half_decides_what_cuda_computes_in(runtime, half, used, monkeypatch):
    class Stop(Exception):
        pass

    def autocast(device, precision):
        raise Stop(device.type, precision)

    on_card = type("Parameter", (), {"device": torch.device("cuda")})
    monkeypatch.setattr(runtime.network, "parameters", lambda: iter([on_card]))
    monkeypatch.setattr("yolo_ghost.inference.runtimes.torch.autocast", autocast)
    with pytest.raises(Stop) as stop:
        TorchRuntime(runtime.network, half)([np.zeros((32, 32, 3), np.uint8)])
    assert stop.value.args == ("cuda", used)
