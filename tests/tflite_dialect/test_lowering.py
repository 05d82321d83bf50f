"""Hub ops in all their forms, lowered and run in LiteRT, against TensorFlow."""

import numpy as np
import pytest
from support import assert_close, evaluate, run_in
from tflite_dialect.making import inputs_for

import surgery
from surgery.dialects.tflite import lower
from surgery.errors import Decline
from surgery.ir import Builder
from surgery.testing import boolean, f32, i32, i64, one_op, u8, weights

X, IMAGE, PLANES = f32(2, 3, 4), f32(2, 7, 6, 4), f32(2, 4, 7, 6)
ONES, EDGES = [1, 1, 1, 1], [0, 0, 1, 2, 0, 1, 0, 0]


def longs(*values):
    return np.array(values, np.int64)


def convolution(op, *operands, strides=ONES, padding="SAME", **attrs):
    return one_op(f"tf.{op}", *operands, strides=strides, padding=padding, **attrs)


CASES = [
    convolution("Conv2D", IMAGE, weights(3, 2, 4, 5), strides=[1, 2, 3, 1]),
    convolution("Conv2D", IMAGE, f32(3, 2, 4, 5), padding="VALID", dilations=[1, 2, 3, 1]),
    convolution("Conv2D", IMAGE, weights(3, 2, 4, 5), padding="EXPLICIT", explicit_paddings=EDGES),
    convolution("Conv2D", IMAGE, weights(3, 2, 2, 6)),
    convolution("Conv2D", IMAGE, weights(3, 2, 1, 8)),
    convolution("DepthwiseConv2dNative", f32(None, 7, 6, 4), weights(3, 2, 4, 3), strides=[1, 2, 2, 1]),
    convolution("DepthwiseConv2dNative", IMAGE, f32(3, 2, 4, 1), padding="EXPLICIT", explicit_paddings=EDGES),
    convolution("Conv3D", f32(1, 4, 5, 4, 2), weights(2, 3, 2, 2, 3), strides=[1, 2, 1, 2, 1]),
    convolution("Conv2DBackpropInput", [2, 13, 18, 3], weights(4, 2, 3, 4), IMAGE, strides=[1, 2, 3, 1]),
    convolution(
        "Conv2DBackpropInput", [2, 16, 7, 3], weights(3, 2, 3, 4), IMAGE, strides=[1, 2, 1, 1], padding="VALID"
    ),
    convolution(
        "Conv2DBackpropInput", [2, 6, 6, 3], weights(3, 2, 3, 4), IMAGE, padding="EXPLICIT", explicit_paddings=EDGES
    ),
    convolution("MaxPool", IMAGE, ksize=[1, 3, 2, 1], padding="EXPLICIT", explicit_paddings=EDGES),
    convolution("AvgPool", IMAGE, ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1]),
    one_op("tf.MatMul", f32(4, 3), f32(5, 4), transpose_a=True, transpose_b=True),
    one_op("tf.MatMul", f32(None, 3), f32(3, 5)),
    one_op("tf.BatchMatMulV2", X, weights(4, 5)),
    one_op("tf.BatchMatMulV2", X, f32(1, 3, 5), adj_x=True),
    one_op("tf.BiasAdd", PLANES, weights(4), data_format="NCHW"),
    one_op("tf.StridedSlice", X, longs(0, 1), longs(2**62, -(2**62)), longs(1, -1)),
    one_op("tf.StridedSlice", X, [1, -1], [2, 0], [1, 1], begin_mask=3, end_mask=3, shrink_axis_mask=3),
    one_op("tf.StridedSlice", f32(None, None, 4), [0, 0, -1], [0, 0, 0], [1, 1, 1], new_axis_mask=1, ellipsis_mask=2,
           shrink_axis_mask=4),
    one_op("tf.StridedSlice", X, [1, 2], [1, 9], [1, 1]),
    one_op("tf.Slice", X, longs(1, 0, 1), longs(1, -1, 2)),
    one_op("tf.GatherV2", X, longs([2, 0], [1, 1]), -1, batch_dims=-1),
    one_op("tf.ReverseV2", X, [0, -1]),
    one_op("tf.ConcatV2", X, np.zeros((2, 0, 4), np.float32), X, -2),
    one_op("tf.Mean", X, longs(-1, 0)),
    one_op("tf.Sum", X, np.zeros(0, np.int32)),
    one_op("tf.ArgMax", X, np.array(-2, np.int64), output_type="int32"),
    one_op("tf.Select", boolean(2), X, X),
    one_op("tf.OneHot", u8(4), 200, np.array(1, np.float32), np.array(0, np.float32)),
    one_op("tf.PadV2", X, longs([0, 1], [0, 0], [2, 0]), 0.0),
    one_op("tf.TruncateDiv", i32(9), 4),
    one_op("tf.FloorMod", i64(9), -4),
    one_op("tf.ResizeBilinear", u8(1, 3, 4, 2), [5, 7]),
    one_op("tf.LRN", IMAGE),
    one_op("tf.LeakyRelu", X),
    one_op("tf.Squeeze", f32(1, 3, 1)),
    one_op("tf.AddN", X),
]  # fmt: skip

# TensorFlow has no CPU kernel for these, so the hub's own kernels are the witness.
WITHOUT_KERNELS = [
    convolution("Conv2D", PLANES, weights(3, 2, 4, 5), strides=[1, 1, 2, 1], padding="EXPLICIT", data_format="NCHW",
                explicit_paddings=[0, 0, 0, 0, 1, 2, 0, 1]),
    convolution("DepthwiseConv2dNative", PLANES, weights(3, 2, 4, 2), dilations=[1, 1, 2, 1], data_format="NCHW"),
    convolution("Conv2DBackpropInput", [2, 3, 14, 6], weights(3, 2, 3, 4), PLANES, strides=[1, 1, 2, 1],
                data_format="NCHW"),
    convolution("Conv2DBackpropInput", [2, 7, 6, 3], weights(3, 2, 3, 4), IMAGE, dilations=[1, 2, 3, 1]),
    convolution("MaxPool", PLANES, ksize=[1, 1, 3, 2], data_format="NCHW"),
    one_op("tf.DepthToSpace", PLANES, block_size=2, data_format="NCHW"),
]  # fmt: skip


def in_litert(model, inputs):
    return run_in("litert", surgery.fix(model, target="tflite", verify="off").to_bytes(), inputs)


@pytest.mark.parametrize("model", CASES + WITHOUT_KERNELS, ids=lambda model: model.graph.outputs[0].node.op)
def test_lowered_op_gives_the_same_numbers(model):
    inputs = inputs_for(model)
    expected = run_in("tensorflow", model, inputs) if model in CASES else evaluate(model, inputs)
    assert_close(in_litert(model, inputs), expected)


def test_round_goes_to_even():
    halves = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5], np.float32)
    assert_close(in_litert(one_op("tf.Rint", f32(6)), [halves]), [np.rint(halves)])


def test_steps_share_a_view_of_their_weights():
    matrix, b = weights(300, 200), Builder()
    first, second = (lower(one_op("tf.MatMul", f32(1, 300), matrix).graph.outputs[0].node, b) for _ in range(2))
    assert first.node.inputs[1].const is second.node.inputs[1].const
    assert np.shares_memory(first.node.inputs[1].const, matrix)


def test_pooling_across_channels_is_declined():
    model = convolution("MaxPool", IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2])
    with pytest.raises(Decline, match="channels"):
        lower(model.graph.outputs[0].node, Builder())
