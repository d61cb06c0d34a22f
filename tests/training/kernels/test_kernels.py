"""The kernels against torch's own values and gradients, in float64."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from yolo_ghost.core.spec import Architecture, ModelSpec
from yolo_ghost.models.ghostnet import Bottleneck
from yolo_ghost.models.layers import (
    ConvUnit,
    GhostModule,
    PyramidPool,
    SqueezeExcite,
    Upsample,
    depthwise,
    fold_norms,
)
from yolo_ghost.models.network import Network, Normalise
from yolo_ghost.training.kernels import pointwise
from yolo_ghost.training.kernels.layers import use_kernels

LAYERS = {
    "pointwise": lambda: ConvUnit(7, 13),
    "narrowing": lambda: ConvUnit(7, 2, activation="relu6"),
    "head": lambda: ConvUnit(7, 9, activation=None, norm=False),
    "dense": lambda: ConvUnit(7, 4, 3, 2),
    "depthwise 3": lambda: depthwise(7, 3),
    "depthwise 5": lambda: depthwise(7, 5, activation="relu6"),
    "strided 3": lambda: depthwise(7, 3, 2, None),
    "strided 5": lambda: depthwise(7, 5, 2),
    "depthwise 1": lambda: depthwise(7, 1),
    "strided 7": lambda: depthwise(7, 7, 2),
    "three channels": lambda: nn.Sequential(ConvUnit(7, 3), ConvUnit(3, 5, 3, 2)),
    "ghost": lambda: GhostModule(7, 10),
    "linear ghost": lambda: GhostModule(7, 6, primary_kernel=3, activation=None),
    "wide ghost": lambda: GhostModule(7, 6, cheap_kernel=5, activation="relu6"),
    "uneven ghost": lambda: GhostModule(7, 11, ratio=3, primary_kernel=3),
    "excite": lambda: SqueezeExcite(7, 4),
    "pool and upsample": lambda: nn.Sequential(PyramidPool(), Upsample(), ConvUnit(28, 3)),
    "bottleneck": lambda: Bottleneck(7, 12, 8, 5, 2, True, Architecture()),
}
# The first three have rows of whole vectors on any CPU, which a Ghost module has its own code for.
SHAPES = (16, 7, 10), (4, 11, 68), (8, 1, 2), (3, 13, 13), (11, 2, 3), (9, 1, 1), (2, 41, 54)


@pytest.fixture(autouse=True)
def two_threads():
    """So that the work is shared out, however many threads the tests were started with."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)
    use_kernels(nn.Identity())


def assert_close(ours, theirs, tolerance=2e-4):
    assert (ours - theirs).abs().max() <= tolerance * max(theirs.abs().max(), 1)


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("name", LAYERS)
def test_values_gradients_and_statistics(name, training):
    for images, height, width in SHAPES:
        torch.manual_seed(height)
        fast = LAYERS[name]().train(training)
        for value in fast.state_dict().values():
            if value.ndim == 1:
                value.uniform_(0.5, 2.5)
        plain = copy.deepcopy(fast).double()
        use_kernels(fast)
        x = torch.randn(images, 7, height, width, requires_grad=True)
        exact = x.detach().double().requires_grad_()
        ours, theirs = fast(x), plain(exact)
        assert_close(ours, theirs)
        upstream = torch.randn(ours.shape)
        gradients = torch.autograd.grad(ours, [x, *fast.parameters()], upstream)
        for pair in zip(
            gradients,
            torch.autograd.grad(theirs, [exact, *plain.parameters()], upstream.double()),
            strict=True,
        ):
            assert_close(*pair, tolerance=1e-3)
        for key, value in plain.state_dict().items():
            if "running" in key:
                assert_close(fast.state_dict()[key], value)


def test_matrix_products_across_tiles_edges_and_threads():
    use_kernels(nn.Identity())
    random = np.random.default_rng(0)
    for _ in range(60):
        outputs, inputs, pixels = np.exp(random.uniform(0, np.log([200, 400, 4000]))).astype(int)
        threads = int(random.integers(1, 5))
        # Small whole numbers, so that every order of summing gives the same result.
        weights, x, upstream = (
            random.integers(-4, 5, shape).astype(np.float32)
            for shape in ((outputs, inputs), (inputs, pixels), (outputs, pixels))
        )
        out = np.full((outputs + 1, pixels), 0.5, np.float32)
        pointwise.multiply(weights, x, out[:-1], threads)
        assert np.array_equal(out[:-1], weights @ x) and (out[-1] == 0.5).all()
        assert np.array_equal(pointwise.correlation(upstream, x, threads), upstream @ x.T)


@pytest.mark.parametrize("kind", [torch.uint8, torch.float32])
def test_the_stem_from_pixels(kind):
    for images, height, width in SHAPES:
        torch.manual_seed(height)
        plain = nn.Sequential(Normalise(ModelSpec(names=["a"])), ConvUnit(3, 5, 3, 2))
        fast = copy.deepcopy(plain)
        use_kernels(fast)
        pixels = torch.randint(256, (images, width, height, 3)).to(kind).transpose(1, 2)
        assert_close(fast[0](pixels), plain[0](pixels), tolerance=1e-6)
        ours, theirs = fast(pixels), plain(pixels)
        assert_close(ours, theirs)
        upstream = torch.randn(ours.shape)
        torch.autograd.backward([ours, theirs], [upstream, upstream])
        assert_close(fast[1].conv.weight.grad, plain[1].conv.weight.grad)


def test_a_whole_network_and_its_folded_form():
    torch.manual_seed(0)
    plain = Network(ModelSpec(names=["a", "b"]))
    fast, pixels = copy.deepcopy(plain), torch.rand(4, 96, 64, 3) * 255
    use_kernels(fast)
    for _ in range(10):
        for pair in zip(fast(pixels), plain(pixels), strict=True):
            assert_close(*pair)
    fold_norms(fast.eval())
    for pair in zip(fast(pixels), plain.eval()(pixels), strict=True):
        assert_close(*pair)
