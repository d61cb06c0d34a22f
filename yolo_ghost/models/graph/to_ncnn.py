"""ncnn's two files: a text list of layers, and their weights one after another."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.spec import INPUT, METADATA_KEY
from yolo_ghost.core.storage import write_whole
from yolo_ghost.models.graph.builder import Function
from yolo_ghost.models.graph.lowering import lower
from yolo_ghost.models.network import Network

MAGIC = 7767517
FLOAT32_TAG, FLOAT16_TAG = 0, 0x01306B47
# A convolution's own activation: its type, and its parameters as an array.
FUSED: dict[Function, dict[int, Any]] = {
    "relu": {9: 1},
    "relu6": {9: 3, -23310: "2,0.0,6.0"},
    "sigmoid": {9: 4},
}
LAYERS: dict[Function, tuple[str, dict[int, Any]]] = {
    "relu": ("ReLU", {}),
    "relu6": ("Clip", {0: 0.0, 1: 6.0}),
    "hard_sigmoid": ("HardSigmoid", {0: f"{1 / 6:e}", 1: 0.5}),
    "exp": ("UnaryOp", {0: 7}),
}


class Layer(NamedTuple):
    kind: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    settings: dict[int, Any]

    def __str__(self) -> str:
        settings = (f"{key}={value}" for key, value in self.settings.items())
        counts = len(self.inputs), len(self.outputs)
        words = self.kind, self.outputs[0], *counts, *self.inputs, *self.outputs, *settings
        return " ".join(map(str, words))


class NcnnBuilder:
    def __init__(self, half: bool) -> None:
        self.half = half
        self.scope = ""
        self.layers: dict[str, Layer] = {}
        self.weights = bytearray()

    def _layer(
        self, kind: str, inputs: Sequence[str], settings: dict[int, Any], name: str = ""
    ) -> str:
        name = name or f"{self.scope}/{len(self.layers)}"
        self.layers[name] = Layer(kind, inputs, [name], settings)
        return name

    def pixels(self) -> str:
        return self._layer("Input", [], {}, INPUT)

    def conv(self, x: str, weight: Floats, bias: Floats, stride: int = 1, groups: int = 1) -> str:
        self.weights += (FLOAT16_TAG if self.half else FLOAT32_TAG).to_bytes(4, "little")
        self.weights += weight.astype("<f2" if self.half else "<f4").tobytes()
        self.weights += bytes(-len(self.weights) % 4) + bias.astype("<f4").tobytes()
        size = weight.shape[-1]
        settings = {0: len(weight), 1: size, 3: stride, 4: size // 2, 5: 1, 6: weight.size}
        if groups > 1:
            return self._layer("ConvolutionDepthWise", [x], settings | {7: groups})
        return self._layer("Convolution", [x], settings)

    def apply(self, function: Function, x: str) -> str:
        """The lowering never uses a convolution both before and after its activation."""
        producer = self.layers[x]
        can_fuse = producer.kind.startswith("Convolution") and 9 not in producer.settings
        if function in FUSED and can_fuse:
            producer.settings.update(FUSED[function])
            return x
        kind, settings = LAYERS[function]
        return self._layer(kind, [x], settings)

    def add(self, x: str, y: str) -> str:
        return self._layer("BinaryOp", [x, y], {0: 0})

    def multiply(self, x: str, y: str) -> str:
        return self._layer("BinaryOp", [x, y], {0: 2})

    def affine(self, x: str, scale: Floats, shift: Floats | None) -> str:
        self.weights += b"".join(
            values.astype("<f4").tobytes() for values in (scale, shift) if values is not None
        )
        return self._layer("Scale", [x], {0: len(scale), 1: int(shift is not None)})

    def concatenate(self, maps: Sequence[str]) -> str:
        return self._layer("Concat", maps, {0: 0})

    def channels(self, x: str, begin: int, end: int) -> str:
        return self._layer("Crop", [x], {-23309: f"1,{begin}", -23310: f"1,{end}", -23311: "1,0"})

    def mean(self, x: str) -> str:
        pooled = self._layer("Pooling", [x], {0: 1, 4: 1})
        return self._layer("Reshape", [pooled], {0: 1, 1: 1, 2: -1})

    def max_pool(self, x: str, size: int) -> str:
        return self._layer("Pooling", [x], {0: 0, 1: size, 2: 1, 3: size // 2, 5: 1})

    def upsample(self, x: str) -> str:
        return self._layer("Interp", [x], {0: 1, 1: 2.0, 2: 2.0})

    def positions(self, like: str, axis: Literal["x", "y"], stride: int) -> str:
        ones = self._layer("Clip", [like], {0: 1.0, 1: 1.0})
        return self._layer("CumulativeSum", [ones], {0: 2 if axis == "x" else 1})

    def output(self, name: str, maps: Sequence[str], fields: int) -> None:
        rows = [
            self._layer("Reshape", [self._layer("Permute", [x], {0: 3})], {0: fields, 1: -1})
            for x in maps
        ]
        self._layer("Concat", rows, {0: 0}, name)

    def text(self) -> str:
        """A blob feeds one layer only, so each that is used more often is split first."""
        uses = Counter(name for layer in self.layers.values() for name in layer.inputs)
        copies = {
            name: [f"{name}:{copy}" for copy in range(count)]
            for name, count in uses.items()
            if count > 1
        }
        layers = []
        for name, layer in self.layers.items():
            inputs = [copies[x].pop() if x in copies else x for x in layer.inputs]
            layers.append(layer._replace(inputs=inputs))
            if name in copies:
                layers.append(Layer("Split", [name], list(copies[name]), {}))
        blobs = sum(len(layer.outputs) for layer in layers)
        return "".join(f"{line}\n" for line in [MAGIC, f"{len(layers)} {blobs}", *layers])


def write_ncnn(network: Network, path: Path, half: bool = False) -> None:
    """The spec follows the last layer, where ncnn has stopped reading."""
    builder = NcnnBuilder(half)
    lower(network, builder)
    write_whole(path.with_suffix(".bin"), bytes(builder.weights))
    write_whole(path, f"{builder.text()}{METADATA_KEY} {network.spec.model_dump_json()}\n")
