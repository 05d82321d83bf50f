"""Small TFLite networks, in float and quantized as a converter would."""

import numpy as np

from surgery.ir import CONST, Quant, Type
from surgery.ops.traits import Layer
from surgery.runtimes import Evaluator
from surgery.testing import build_model, f32, weights


def convolution(b, x, depth, seed, stride=1, activation="RELU6"):
    kernel = weights(depth, 3, 3, x.shape[-1], seed=seed) / np.float32(np.sqrt(x.shape[-1]))
    options = {"padding": "SAME", "stride_h": stride, "stride_w": stride, "fused_activation_function": activation}
    return b.op("tfl.CONV_2D", x, kernel, weights(depth, seed=seed), **options)


def dense(b, x, units, seed, activation="NONE", gain=2):
    matrix = weights(units, x.shape[-1], seed=seed) * np.float32(gain / np.sqrt(x.shape[-1]))
    return b.op("tfl.FULLY_CONNECTED", x, matrix, weights(units, seed=seed), fused_activation_function=activation)


def classifier():
    def body(b, x):
        first = convolution(b, x, 6, seed=1, stride=2)
        summed = b.op("tfl.ADD", first, convolution(b, first, 6, seed=2, activation="NONE"))
        pooled = b.op("tfl.MEAN", summed, np.int32([1]), keep_dims=False)
        hidden = dense(b, b.op("tfl.RESHAPE", pooled, np.int32([1, 24])), 16, seed=3, activation="RELU")
        return dense(b, hidden, 10, seed=4)

    return build_model({"x": f32(1, 8, 8, 3)}, body)


def detector():
    """One output holds boxes in pixels and their scores."""

    def body(b, x):
        rows = b.op("tfl.RESHAPE", convolution(b, x, 8, seed=5, stride=2), np.int32([16, 8]))
        boxes = b.op("tfl.MUL", b.op("tfl.LOGISTIC", dense(b, rows, 4, seed=6)), np.float32([640, 480, 640, 480]))
        scores = b.op("tfl.LOGISTIC", b.op("tfl.LEAKY_RELU", dense(b, rows, 2, seed=7), alpha=0.2))
        return b.op("tfl.CONCATENATION", boxes, scores, axis=1)

    return build_model({"x": f32(1, 8, 8, 3)}, body)


def _type_for(array, dtype):
    low, high = min(float(array.min()), 0), max(float(array.max()), 0)
    scale = float(np.float32((high - low) / 255))
    return Type(dtype, None, Quant((scale,), (int(np.iinfo(dtype).min - round(low / scale)),)))


def _symmetric_type(array):
    return Type("int8", None, Quant((float(np.float32(np.abs(array).max() / 127)),), (0,)))


def _store(value, type):
    value.node.attrs["value"] = type.quant.quantize(value.const, type.dtype)
    value.type = type.with_shape(value.shape)


def _layers(model):
    return [node for node in model.walk() if node.trait(Layer)]


def hybrid(model):
    """With int8 weights, and all else in float."""
    model = model.copy()
    for node in _layers(model):
        _store(node.inputs[1], _symmetric_type(node.inputs[1].const))
    return model


def integer(model, dtype="int8"):
    """With every tensor in `dtype`. As old converters did, it gives uint8 weights a zero point."""
    model, seen = model.copy(), {}
    evaluator, (x,) = Evaluator(model), model.graph.inputs
    evaluator.observer = lambda value, array: seen.setdefault(value, []).append(array)
    for sample in np.random.default_rng(0).uniform(-2, 2, (8, *x.shape)).astype(np.float32):
        seen.setdefault(x, []).append(sample)
        evaluator.run([sample])
    for value in (node.output for node in model.graph.ordered() if node.op != CONST):
        is_moved = value.node.op == "tfl.RESHAPE"
        type = value.node.inputs[0].type if is_moved else _type_for(np.stack(seen[value]), dtype)
        value.type = type.with_shape(value.shape)
    for data, matrix, bias in (node.inputs for node in _layers(model)):
        _store(matrix, _symmetric_type(matrix.const) if dtype == "int8" else _type_for(matrix.const, dtype))
        scale = float(np.float32(data.type.quant.scale[0]) * np.float32(matrix.type.quant.scale[0]))
        _store(bias, Type("int32", None, Quant((scale,), (0,))))
    return model
