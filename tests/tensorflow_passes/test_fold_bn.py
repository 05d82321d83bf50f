"""Batch norm goes into the weights wherever that is sound, and nowhere else."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_passes.sessions import assert_absent, assert_same, building, ops, placeholder, positive, v1

import surgery
from surgery.testing import assert_repairs, build_model, f32, op_counts, weights

IMAGE = (2, 6, 6, 3)
UNFOLDED = ("FusedBatchNormV3", "Mul", "RealDiv", "Sub", "Rsqrt")


def statistics(count):
    return (
        positive(count) * np.resize(np.float32([1, -1]), count),
        weights(count, seed=1),
        weights(count, seed=2),
        positive(count, seed=3),
    )


def fused(x, data_format="NHWC"):
    count = x.shape[1 if data_format == "NCHW" else -1]
    return v1.nn.fused_batch_norm(x, *statistics(count), data_format=data_format, is_training=False)[0]


def spelt_out(x):
    gamma, beta, mean, variance = statistics(x.shape[-1])
    return gamma * ((x - mean) / tf.sqrt(variance + 1e-3)) + beta


def conv(x, count=4, **options):
    return tf.nn.conv2d(x, weights(3, 3, x.shape[-1], count), 1, "SAME", **options)


def flat(x):
    return tf.reshape(x, [-1, 108])


FOLDABLE = {
    "fused": lambda x: fused(conv(x)),
    "spelt out": lambda x: spelt_out(conv(x)),
    "after a bias": lambda x: fused(tf.nn.bias_add(conv(x), weights(4))),
    "twice": lambda x: spelt_out(fused(conv(x))),
    "subtracted from": lambda x: weights(1, 1, 1, 4) - conv(x) * 3,
    "depth multiplier": lambda x: fused(tf.nn.depthwise_conv2d(x, weights(3, 3, 3, 2), [1] * 4, "SAME")),
    "dilated": lambda x: fused(tf.nn.atrous_conv2d(x, weights(3, 3, 3, 4), 2, "SAME")),
    "transposed": lambda x: fused(tf.nn.conv2d_transpose(x, weights(3, 3, 5, 3), [2, 12, 12, 5], 2)),
    "3-D": lambda x: spelt_out(tf.nn.conv3d(x[:, None], weights(1, 3, 3, 3, 4), [1] * 5, "SAME")),
    "1-D": lambda x: spelt_out(tf.nn.conv1d(x[:, 0], weights(3, 3, 4), 1, "SAME")),
    "dense": lambda x: spelt_out(tf.matmul(flat(x), weights(108, 5))),
    "dense, transposed": lambda x: spelt_out(tf.matmul(flat(x), weights(5, 108), transpose_b=True)),
    "dense as an image": lambda x: fused(tf.reshape(tf.matmul(flat(x), weights(108, 24)), [-1, 2, 3, 4])),
    "batched product": lambda x: spelt_out(tf.matmul(x, weights(6, 3, 4))),
    "then NCHW": lambda x: fused(tf.transpose(conv(x, 6), [0, 3, 1, 2]), "NCHW"),
}


def repaired_with(network, outputs=("y",), batch=2):
    with building() as graph:
        tf.identity(network(placeholder("x", batch, *IMAGE[1:])), "y")
    return assert_same(graph, [{"x": weights(*IMAGE)}], outputs=outputs, passes="fold-bn")


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("network", FOLDABLE)
def test_folds_into_the_layer(network, batch):
    repaired = repaired_with(FOLDABLE[network], batch=batch)
    assert_absent(repaired, UNFOLDED)
    assert ops(repaired)["BiasAdd"] + ops(repaired)["Add"] == 1


def _shared_kernel(x):
    kernel = tf.constant(weights(3, 3, 3, 3))
    return fused(tf.nn.conv2d(tf.nn.conv2d(x, kernel, 1, "SAME"), kernel, 1, "SAME"))


UNFOLDABLE = {
    "after an activation": lambda x: spelt_out(tf.nn.relu(conv(x))),
    "shared result": lambda x: tf.maximum(fused(shared := conv(x)), shared),
    "shared kernel": _shared_kernel,
    "channels regrouped": lambda x: fused(tf.reshape(conv(x, 6), [2, 6, 9, 4])),
    "another axis": lambda x: fused(conv(x, 6), "NCHW"),
    "across a transpose": lambda x: fused(tf.transpose(conv(x, 6), [0, 1, 3, 2])),
    "enlarging": lambda x: conv(x, 1) * positive(4) + weights(4),
    "after padding": lambda x: fused(tf.pad(conv(x), [[0, 0], [1, 1], [0, 0], [0, 0]])),
}


@pytest.mark.parametrize("network", UNFOLDABLE)
def test_otherwise_leaves_one_mul_and_one_add(network):
    counts = ops(repaired_with(UNFOLDABLE[network]))
    assert [counts[op] for op in (*UNFOLDED, "Add")] == [0, 1, 0, 0, 0, 1]


def test_a_result_that_is_also_an_output_is_left_alone():
    assert ops(repaired_with(lambda x: fused(conv(x, name="raw")), outputs=("raw", "y")))["Mul"] == 1


def test_a_batch_norm_whose_mean_is_read_too_folds():
    def network(x):
        y, mean, _ = v1.nn.fused_batch_norm(conv(x), *statistics(4), is_training=False)
        return tf.maximum(y, mean)

    assert_absent(repaired_with(network), UNFOLDED)


def test_a_division_by_the_result_is_no_scale():
    assert ops(repaired_with(lambda x: positive(4) / (conv(x) + 50)))["RealDiv"] == 1


@pytest.mark.parametrize("has_bias", [True, False])
def test_a_layer_in_nchw_is_scaled_along_its_channels(has_bias):
    def network(b, x):
        y = b.op("tf.Conv2D", x, weights(3, 3, 3, 6), strides=[1] * 4, padding="SAME", data_format="NCHW")
        y = b.op("tf.BiasAdd", y, weights(6), data_format="NCHW") if has_bias else y
        return b.op("tf.FusedBatchNormV3", y, *statistics(6), data_format="NCHW", is_training=False)

    assert_absent(surgery.fix(build_model([f32(1, 3, 6, 6)], network), target="tflite", verify="require"), ["tfl.MUL"])


def test_the_oldest_batch_norm_folds():
    def network(b, x):
        gamma, beta, mean, variance = statistics(4)
        y = b.op("tf.Conv2D", x, weights(3, 3, 3, 4), strides=[1] * 4, padding="SAME")
        attrs = {"variance_epsilon": 1e-3, "scale_after_normalization": False}
        return b.op("tf.BatchNormWithGlobalNormalization", y, mean, variance, beta, gamma, **attrs)

    repaired = surgery.fix(build_model([f32(*IMAGE)], network), target="tflite", verify="require")
    assert set(ops(repaired)) == {"tfl.CONV_2D"}


WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
BUILTINS = {
    "CONV_2D": lambda b, x, **more: b.op("tfl.CONV_2D", x, weights(6, 3, 3, 3), weights(6), **WINDOW, **more),
    "DEPTHWISE_CONV_2D": lambda b, x: b.op(
        "tfl.DEPTHWISE_CONV_2D", x, weights(1, 3, 3, 6), weights(6), depth_multiplier=2, **WINDOW
    ),
    "FULLY_CONNECTED": lambda b, x: b.op("tfl.FULLY_CONNECTED", x, weights(6, 108), None),
    "TRANSPOSE_CONV": lambda b, x: b.op("tfl.TRANSPOSE_CONV", [2, 6, 6, 6], weights(6, 3, 3, 3), x, **WINDOW),
}


def scaled_builtin(layer):
    return build_model(
        [f32(*IMAGE)],
        lambda b, x: b.op("tfl.ADD", b.op("tfl.MUL", layer(b, x), weights(6, seed=1)), weights(6, seed=2)),
    )


@pytest.mark.parametrize("layer", BUILTINS)
def test_folds_into_tflite_layers(layer):
    assert_repairs(scaled_builtin(BUILTINS[layer]), "fold-bn", "tflite", absent=["tfl.MUL"])


def test_does_not_fold_through_a_fused_activation():
    model = scaled_builtin(lambda b, x: BUILTINS["CONV_2D"](b, x, fused_activation_function="RELU"))
    assert op_counts(assert_repairs(model, [], "tflite"))["tfl.MUL"] == 1


@pytest.mark.parametrize("network", ["fused", "depth multiplier", "dilated", "after a bias"])
def test_a_builtin_takes_the_shift_as_its_bias(network):
    with building() as graph:
        tf.nn.relu(FOLDABLE[network](placeholder("x", *IMAGE)), "y")
    result = surgery.fix(graph.as_graph_def(), target="tflite", verify="require")
    assert list(result.ops_after.elements()) in (["CONV_2D"], ["DEPTHWISE_CONV_2D"])


def test_a_layer_that_was_trained_quantized_stays_in_integers():
    fake = tf.quantization.fake_quant_with_min_max_args
    with building() as graph:
        kernel = fake(weights(3, 3, 3, 4), -1, 1, narrow_range=True)
        y = fused(tf.nn.conv2d(fake(placeholder("x", *IMAGE), -3, 3), kernel, 1, "SAME"))
        fake(tf.nn.relu(y), 0, 6, name="y")
    result = surgery.fix(graph.as_graph_def(), target="tflite", verify="require")
    (layer,) = [node for node in result.model.walk() if node.op == "tfl.CONV_2D"]
    assert layer.output.is_quantized and result.ops_after.keys() == {"QUANTIZE", "CONV_2D", "DEQUANTIZE"}
