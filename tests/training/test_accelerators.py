"""What CUDA and MPS need, on stand-ins and the meta device."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from yolo_ghost.core.spec import Architecture, ModelSpec
from yolo_ghost.models.devices import network_to_device, to_device
from yolo_ghost.models.network import Network
from yolo_ghost.training.assign import uncontested
from yolo_ghost.training.optimiser import Muon, Optimiser, orthogonalise


class Operations(TorchDispatchMode):
    """Those that compute, each of which launches a kernel on a GPU."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if not operation.is_view:
            self.seen.append((str(operation), arguments))
        return operation(*arguments, **keywords or {})


@pytest.mark.parametrize("backbone", ["ghostnet", "g-ghostnet"])
def test_muon_and_the_clipping_launch_few_kernels(backbone):
    with torch.device("meta"):
        network = Network(ModelSpec(names=["a"], architecture=Architecture(backbone=backbone)))
    network_to_device(network, torch.device("meta"))
    optimiser = Optimiser(network, 0.01, 0.05, True, False)
    for parameter in network.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimiser.parts[1].step()
    with Operations() as operations:
        optimiser._clip([parameter.grad for parameter in network.parameters()])
        optimiser.parts[1].step()
    assert len(operations.seen) < 300


@pytest.mark.parametrize("padded", [True, False])
def test_muon_steps_each_matrix_as_if_it_were_alone(padded, monkeypatch):
    if padded:
        monkeypatch.setattr("yolo_ghost.training.optimiser._batch_key", lambda *_: 0)
    torch.manual_seed(0)
    shapes = (8, 4, 3, 3), (40, 6, 1, 1), (40, 6, 1, 1), (6, 40, 1, 1), (12, 12, 1, 1)
    weights = [torch.zeros(shape).to(memory_format=torch.channels_last) for shape in shapes]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    Muon([{"params": weights, "lr": 1.0}]).step()
    for weight in weights:
        matrix = weight.grad.flatten(1)
        wanted = -0.2 * max(matrix.shape) ** 0.5 * orthogonalise(matrix[None])[0]
        torch.testing.assert_close(weight.flatten(1), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_only_cuda_gets_channels_last_and_copies_that_do_not_block(device):
    calls = []
    stand_in = SimpleNamespace(to=lambda _, **keywords: calls.append(keywords))
    network_to_device(stand_in, torch.device(device))
    to_device(stand_in, torch.device(device))
    assert ("memory_format" in calls[0]) == calls[1]["non_blocking"] == (device == "cuda")


def test_the_input_is_not_channels_last_on_mps(monkeypatch):
    normalise = Network(ModelSpec(names=["a"])).normalise
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    assert normalise(torch.zeros(2, 8, 8, 3)).is_contiguous()


def test_assignment_scatters_no_integers():
    with Operations() as operations:
        uncontested(
            torch.ones(2, 3, dtype=torch.bool), torch.rand(2, 3), torch.ones(2, 3).long(), 4
        )
    scattered = [arguments[0].dtype for name, arguments in operations.seen if "scatter" in name]
    assert scattered == [torch.float32]
