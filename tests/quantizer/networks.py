"""Small float models, samples for them, and the error of their quantized forms in a real runtime."""

import numpy as np
from support import run_many

import surgery
from surgery.runtimes import Evaluator
from surgery.testing import build_model, f32, weights

RUNTIMES = {"tflite-micro": "tflite-micro"}


def conv(b, x, channels, size=3, stride=1, activation="RELU", seed=0):
    taps = weights(channels, size, size, x.shape[-1], seed=seed) / np.float32(size * x.shape[-1] ** 0.5 / 2)
    options = {"stride_h": stride, "stride_w": stride, "fused_activation_function": activation}
    return b.op("tfl.CONV_2D", x, taps, weights(channels, seed=seed) / 4, padding="SAME", **options)


def dense(b, x, units, activation="NONE", seed=0):
    matrix = weights(units, x.shape[-1], seed=seed) / np.float32(x.shape[-1] ** 0.5 / 2)
    return b.op("tfl.FULLY_CONNECTED", x, matrix, weights(units, seed=seed) / 4, fused_activation_function=activation)


def classifier(batch=1):
    def body(b, image):
        x = conv(b, conv(b, image, 8), 16, stride=2)
        return dense(b, dense(b, b.op("tfl.RESHAPE", x, [-1, 144]), 24, "RELU"), 5)

    return build_model({"image": f32(batch, 6, 6, 2)}, body)


def samples(model, count=30, seed=0, low=-2.0, high=2.0):
    random = np.random.default_rng(seed)
    return {
        value.label: np.float32(random.uniform(low, high, (count, *(size or 1 for size in value.shape))))
        for value in model.graph.inputs
    }


def quantized(model, target="tflite-micro", mode="int8", data=None, **flags):
    result = surgery.fix(model, target=target, quantize=mode, data=data or samples(model), **flags)
    assert result.verdict is None or result.verdict.status == "verified", result.verdict
    return result


def error_of(result, model, data=None):
    """The worst output's relative error over consecutive runs, on other samples than those of `quantized`."""
    runs = [list(inputs) for inputs in zip(*(data or samples(model, 12, seed=1)).values())]
    evaluator = Evaluator(model)
    wanted = [evaluator.run(inputs) for inputs in runs]
    got = run_many(RUNTIMES.get(result.target, "litert"), result.to_bytes(), runs)
    pairs = [(np.array(first), np.array(second)) for first, second in zip(zip(*wanted), zip(*got), strict=True)]
    return max(np.linalg.norm(second - first) / np.linalg.norm(first) for first, second in pairs)


def float_ops(result):
    """The ops that read or give floats, other than the conversions at the ports."""
    return [
        node.op
        for node in result.model.walk()
        if node.inputs
        and "float32" in [value.dtype for value in (*node.inputs, *node.outputs)]
        and not (node.op == "tfl.QUANTIZE" and node.inputs[0] in result.model.graph.inputs)
        and not (node.op == "tfl.DEQUANTIZE" and node.output in result.model.graph.outputs)
    ]


def types_of(result, op, position):
    return [node.inputs[position].type for node in result.model.walk() if node.op == op]
