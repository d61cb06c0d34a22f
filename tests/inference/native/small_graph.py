"""A graph with one step of each kind and awkward widths, which is quick to compile."""

import numpy as np
from onnx import helper

from yolo_ghost.core.spec import METADATA_KEY, ModelSpec
from yolo_ghost.models.graph.decoding import lower_heads
from yolo_ghost.models.graph.to_onnx import IR_VERSION, OPSET, OnnxBuilder


def small_graph(faintness=50, loudness=1):
    """One channel is smaller by `faintness`, and one whole map larger by `loudness`."""
    random, builder, spec = np.random.default_rng(0), OnnxBuilder(False), ModelSpec(names=[*"abc"])

    def weights(outputs, inputs, size=1):
        weight = random.normal(size=(outputs, inputs, size, size)) / (size * inputs**0.5)
        return np.float32(weight), np.float32(random.normal(0, 0.3, outputs))

    def conv(x, inputs, outputs, function=None):
        x = builder.conv(x, *weights(outputs, inputs))
        return builder.apply(function, x) if function else x

    def depthwise(x, channels, size, stride=1):
        return builder.conv(x, *weights(channels, 1, size), stride, channels)

    x = builder.affine(builder.pixels(), np.full(3, 1 / 58), np.full(3, -2))
    stem = builder.apply("relu", builder.conv(x, *weights(16, 3, 3), 2))
    (weight, bias), (taps, shift) = weights(8, 16), weights(8, 1, 3)
    weight[0], bias[0], taps[0] = weight[0] / faintness, bias[0] / faintness, taps[0] * faintness
    primary = builder.conv(stem, weight, bias)
    x = builder.add(builder.concatenate([primary, builder.conv(primary, taps, shift, 1, 8)]), stem)
    x = depthwise(depthwise(conv(x, 16, 24, "relu6"), 24, 3, 2), 24, 5, 2)

    primary = conv(x, 24, 56, "relu")
    halves = primary, builder.apply("relu", depthwise(primary, 56, 3))
    means = builder.concatenate([builder.mean(half) for half in halves])
    gate = conv(conv(means, 112, 40, "relu"), 40, 112, "hard_sigmoid")
    gated = [
        builder.multiply(half, builder.channels(gate, start, start + 56))
        for half, start in zip(halves, (0, 56), strict=True)
    ]
    fine = builder.add(*(conv(half, 56, 72) for half in gated))

    middle = conv(depthwise(fine, 72, 3, 2), 72, 88, "relu")
    weight, bias = weights(24, 88)
    coarse = builder.conv(depthwise(middle, 88, 3, 2), weight * loudness, bias * loudness)
    coarse = builder.apply("relu", coarse)
    weight, bias = weights(88, 48)
    pooled = builder.concatenate([coarse, builder.max_pool(coarse, 3)])
    coarse = builder.conv(pooled, weight / loudness, bias)
    middle = builder.add(builder.upsample(coarse), middle)
    levels = (fine, 72), (middle, 88), (coarse, 88)
    lower_heads([(x, *weights(24, width)) for x, width in levels], spec, builder)

    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(builder.graph(), opset_imports=opsets, ir_version=IR_VERSION)
    helper.set_model_props(model, {METADATA_KEY: spec.model_dump_json()})
    return model.SerializeToString()
