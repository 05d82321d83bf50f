"""The rules that no built-in target reaches, each on a target that lacks just enough."""

import numpy as np
import pytest
from decompose.checking import assert_runs
from decompose.repairing import FIRST_SAMPLES, repair, variant
from decompose.samples import SAMPLES, Sample, Within

from surgery.testing import f32, i16, i32, one_op

# An op, all that the target has, and the rule that must take part.
LITE = [
    ("Add", "SUB", "add-to-sub"),
    ("Neg", "SUB", "neg-to-sub"),
    ("Reciprocal", "POW", "root-to-power"),
    ("Sqrt", "POW", "root-to-power"),
    ("Rsqrt", "POW", "root-to-power"),
    ("Sqrt", "RSQRT ADD MUL", "exchange-roots"),
    ("RealDiv", "RSQRT ADD MUL", "div-to-mul"),
    ("Floor", "CEIL NEG", "exchange-rounding"),
    ("Floor", "ROUND ADD MUL", "exchange-rounding"),
    ("Minimum", "MAXIMUM NEG", "extremum-to-opposite"),
    ("Maximum", "SELECT_V2 LESS", "extremum-to-select"),
    ("Relu6", "MINIMUM MAXIMUM", "relu-to-clip"),
    ("Sigmoid", "TANH ADD MUL", "exchange-sigmoids"),
    ("Sigmoid", "EXP DIV ADD NEG", "exchange-sigmoids"),
    ("Tanh", "LOGISTIC ADD MUL", "exchange-sigmoids"),
    ("Softmax", "EXP DIV SUB SUM REDUCE_MAX", "expand-softmax"),
    ("GreaterEqual", "GREATER LOGICAL_NOT", "exchange-comparisons"),
    ("NotEqual", "LESS_EQUAL LOGICAL_AND LOGICAL_NOT", "exchange-comparisons"),
    ("LogicalAnd", "LOGICAL_OR EQUAL", "exchange-logic"),
    ("LogicalOr", "LOGICAL_AND LOGICAL_NOT", "exchange-logic"),
    ("LogicalOr", "CAST ADD MUL GREATER", "logic-to-arithmetic"),
    ("Mean", "SUM MUL", "exchange-reductions"),
    ("ArgMin", "ARG_MAX NEG", "exchange-reductions"),
    ("ArgMax", "REDUCE_MAX GREATER CAST ADD MUL", "position-by-comparing"),
    ("Slice", "SPLIT_V", "slice-to-split"),
    ("Unpack", "SPLIT_V RESHAPE", "unpack-to-split"),
    ("Unpack", "GATHER RESHAPE", "unpack-to-split"),
    ("Unpack", "CONV_2D RESHAPE", "unpack-to-split"),
    ("Unpack", "DEPTHWISE_CONV_2D RESHAPE", "unpack-to-split"),
    ("Unpack", "FULLY_CONNECTED RESHAPE", "unpack-to-split"),
    ("StridedSlice", "CONV_2D RESHAPE", "move-by-gather"),
    ("ConcatV2", "PAD ADD", "concat-to-sum"),
    ("Pad", "PADV2", "exchange-pads"),
    ("Pad", "GATHER MUL", "pad-by-masking"),
    ("PadV2", "PAD ADD", "exchange-pads"),
    ("Tile", "GATHER", "move-by-gather"),
    ("GatherV2", "CAST EQUAL FULLY_CONNECTED RESHAPE TRANSPOSE", "gather-to-product"),
    ("MatMul", "MUL SUM RESHAPE", "matmul-to-sum"),
    ("BatchMatMulV2", "CONV_2D RESHAPE SLICE CONCATENATION TRANSPOSE", "unbatch-matmul"),
    ("AvgPool", "DEPTHWISE_CONV_2D MUL", "pool-to-convolution"),
    ("DepthwiseConv2dNative", "CONV_2D", "depthwise-to-dense"),
    ("Conv2DBackpropInput", "CONV_2D PAD DEPTH_TO_SPACE SLICE", "transposed-to-convolution"),
]
TENSORFLOW = [
    ("Sub", "Add Neg", "sub-to-add"),
    ("Relu", "Abs Add Mul", "exchange-relus"),
    ("Relu", "Relu6 Mul", "exchange-relus"),
    ("Tanh", "Softmax Mul Add MatMul Reshape", "exchange-sigmoids"),
    ("Relu6", "Relu Sub", "exchange-relus"),
    ("LeakyRelu", "Maximum RealDiv", "exchange-relus"),
    ("Selu", "Relu Tanh Add Mul RealDiv", "elu-to-tanh"),
    ("Erf", "BiasAdd Mul Tanh", "erf-to-tanh"),
    ("MatMul", "Conv2D Reshape", "matmul-to-convolution"),
]


@pytest.mark.parametrize(
    ("base", "op", "ops", "name"), [("tflite", *row) for row in LITE] + [("tf-mobile", *row) for row in TENSORFLOW]
)
def test_op_is_made_of_what_the_target_has(base, op, ops, name):
    sample = SAMPLES[FIRST_SAMPLES[f"tf.{op}"]]
    target = variant(base, "ops", ops if base == "tflite" else f"{ops} Const Placeholder Identity")
    context, _ = assert_runs(sample.model(), target, sample.inputs())
    assert name in context.changes


def lite(ops):
    return variant("tflite", "ops", ops)


WIDE = f32(1, 70, 70, 2)
SCATTERED = np.random.default_rng(0).permutation(70)[:67].tolist()
FORMS = [
    (("tf.Cast", i16(5)), {"DstT": "bool"}, lite("CAST NOT_EQUAL")),
    (("tf.TruncateDiv", i32(9), np.array(-2, np.int32)), {}, lite("FLOOR_DIV ABS SIGN MUL")),
    (("tf.OnesLike", f32(None, 3)), {}, "opencv"),
    (("tf.Slice", f32(5, 6), Within(i32(2), 0, 2), [2, 3]), {}, lite("GATHER STRIDED_SLICE RESHAPE ADD")),
    (("tf.StridedSlice", f32(1, 6), [0], [1], [1]), {"shrink_axis_mask": 1}, lite("RESHAPE")),
    (("tf.Sum", f32(2, 1, 3), [1]), {}, lite("RESHAPE")),
    (("tf.Mean", f32(3, 4), [0]), {}, lite("SLICE ADD MUL RESHAPE")),
    (("tf.Transpose", WIDE, [0, 2, 1, 3]), {}, "nnapi-1.0"),
    (("tf.GatherV2", WIDE, SCATTERED, 2), {}, "nnapi-1.0"),
    (("tf.GatherV2", WIDE, SCATTERED, 2), {}, lite("EMBEDDING_LOOKUP TRANSPOSE RESHAPE")),
    (("tf.GatherV2", f32(2, 70), SCATTERED, 1), {}, lite("FULLY_CONNECTED RESHAPE")),
    (("tf.BatchMatMulV2", f32(2, 1, 2, 1, 2, 3), f32(1, 2, 1, 2, 3, 2)), {}, "tflite-micro"),
    (("tf.AvgPool", WIDE), {"ksize": [1, 70, 70, 1], "strides": [1] * 4, "padding": "VALID"}, lite("MEAN")),
]


@pytest.mark.parametrize(("call", "attrs", "target"), FORMS, ids=[call[0] for call, _, _ in FORMS])
def test_rare_form_is_made_of_what_the_target_has(call, attrs, target):
    sample = Sample(call[0], call[1:], attrs)
    assert_runs(sample.model(), target, sample.inputs())


def test_integers_are_not_bounded_by_scaled_floats():
    target = variant("tf-mobile", "ops", "Cast Relu Relu6 Mul Sub Add Const Placeholder Identity")
    assert repair(one_op("tf.Minimum", i32(9), 7), target).refusal
