"""What takes more than one op to show: composition, masks, merged ranks, scalars and narrowed types."""

import numpy as np
import pytest
from decompose.checking import assert_runs
from decompose.repairing import HANDFUL, repair, variant

from surgery.testing import assert_repairs, build_model, f32, f64, i32, i64, one_op, weights

IMAGE = f32(1, 6, 6, 4)
ONES = [1, 1, 1, 1]


class Ops:
    """`t.Add(x, y)` for `b.op("tf.Add", x, y)`."""

    def __init__(self, b):
        self.b = b

    def __getattr__(self, name):
        return lambda *operands, **attrs: self.b.op(f"tf.{name}", *operands, **attrs)


def model_of(body, *types):
    return build_model(types, lambda b, *inputs: body(Ops(b), *inputs))


def run(body, target, *types, tolerance=1e-5):
    inputs = [(weights(*type.shape, seed=seed) * 4).astype(type.dtype) for seed, type in enumerate(types)]
    return assert_runs(model_of(body, *types), target, inputs, tolerance)


def softmax(t, x, axis=-1):
    e = t.Exp(t.Sub(x, t.Max(x, [axis], keep_dims=True)))
    return t.RealDiv(e, t.Sum(e, [axis], keep_dims=True))


def softmax_by_reciprocal(t, x):
    e = t.Exp(x)
    return t.Mul(t.Reciprocal(t.ExpandDims(t.Sum(e, [3]), 3)), e)


def l2_pool(t, x):
    pooled = t.AvgPool(t.Mul(x, x), ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="SAME")
    return t.Sqrt(t.Mul(9.0, pooled))


def dilated(t, x, pads, crops):
    batched = t.SpaceToBatchND(x, [2, 2], pads)
    return t.BatchToSpaceND(t.Conv2D(batched, weights(3, 3, 4, 2), strides=ONES, padding="VALID"), [2, 2], crops)


def squares(t, x):
    return t.Sum(t.Square(x), [-1], keep_dims=True)


COMPOSED = [
    ("compose-softmax", softmax, "SOFTMAX"),
    ("compose-softmax", lambda t, x: softmax(t, x, 1), "SOFTMAX"),
    ("compose-softmax", softmax_by_reciprocal, "SOFTMAX"),
    ("compose-sigmoid", lambda t, x: t.RealDiv(1.0, t.Add(1.0, t.Exp(t.Neg(x)))), "LOGISTIC"),
    ("compose-sigmoid", lambda t, x: t.RealDiv(x, t.Add(t.Exp(t.Mul(x, -1.7)), 1.0)), "LOGISTIC"),
    ("compose-sigmoid", lambda t, x: t.RealDiv(e := t.Exp(x), t.Add(e, 1.0)), "LOGISTIC"),
    ("compose-l2-normalization", lambda t, x: t.Mul(t.Rsqrt(t.Maximum(squares(t, x), 1e-12)), x), "L2_NORMALIZATION"),
    ("compose-l2-normalization", lambda t, x: t.RealDiv(x, t.Sqrt(squares(t, x))), "L2_NORMALIZATION"),
    ("compose-l2-pool", l2_pool, "L2_POOL_2D"),
    ("compose-clip", lambda t, x: t.Minimum(20.0, t.Relu(t.Mul(x, 9.0))), "MUL"),
    ("compose-clip", lambda t, x: t.Maximum(t.Minimum(x, 1.0), 0.0), "MUL"),
    ("compose-clip", lambda t, x: t.ClipByValue(x, -2.0, 2.0), "MUL"),
    ("compose-leaky-relu", lambda t, x: t.Maximum(t.Mul(0.1, x), x), "RELU"),
    ("compose-leaky-relu", lambda t, x: t.SelectV2(t.Less(x, 0.0), t.Mul(x, 0.2), x), "RELU"),
    ("compose-dilation", lambda t, x: dilated(t, x, [[2, 2], [2, 2]], [[0, 0], [0, 0]]), "CONV_2D"),
    ("compose-dilation", lambda t, x: dilated(t, x, [[1, 1], [0, 2]], [[2, 0], [0, 1]]), "CONV_2D"),
]


@pytest.mark.parametrize(("name", "body", "op"), COMPOSED, ids=[row[0] for row in COMPOSED])
def test_spelt_out_forms_are_composed(name, body, op):
    context, ops = run(body, "nnapi-1.0", IMAGE)
    assert name in context.changes
    assert op in ops
    assert "LOCAL_RESPONSE_NORMALIZATION" not in ops


def test_a_clip_may_begin_in_a_fused_activation():
    def body(t, x, y):
        return t.Minimum(t.b.op("tfl.ADD", x, y, fused_activation_function="RELU"), 2.0)

    assert "compose-clip" in run(body, "nnapi-1.0", IMAGE, IMAGE)[0].changes


@pytest.mark.parametrize(
    ("ops", "body"),
    [
        ("HARD_SWISH", lambda t, x: t.RealDiv(t.Mul(t.Relu6(t.Add(3.0, x)), x), 6.0)),
        ("HARD_SWISH", lambda t, x: t.Mul(x, t.Mul(t.Relu6(t.Add(x, 3.0)), 1 / 6))),
        ("MEAN", lambda t, x: t.RealDiv(t.Sum(x, [1, 2]), 36.0)),
        ("LEAKY_RELU", lambda t, x: t.Maximum(x, t.Mul(x, 0.25))),
        ("PRELU", lambda t, x: t.SelectV2(t.Greater(x, 0.0), x, t.Mul(weights(4), x))),
        ("RELU6", lambda t, x: t.Minimum(t.Maximum(x, 0.0), 6.0)),
        ("SOFTMAX", softmax),
    ],
)
def test_firmware_with_only_the_whole_op_runs_its_parts(ops, body):
    assert run(body, variant("tflite-micro", "ops", ops), IMAGE)[1] == {ops: 1}


@pytest.mark.parametrize(
    "body",
    [
        lambda t, x: t.RealDiv(t.Exp(x), t.Sum(t.Exp(t.Mul(x, 0.5)), [-1], keep_dims=True)),
        lambda t, x: t.Mul(x, t.Rsqrt(t.Add(squares(t, x), 0.1))),
        lambda t, x: t.RealDiv(1.0, t.Add(2.0, t.Exp(x))),
        lambda t, x: t.Maximum(t.Mul(x, 1.5), x),
    ],
)
def test_look_alikes_are_not_composed(body):
    context, _ = run(body, "nnapi-1.1", IMAGE)
    assert not [name for name in context.changes if name.startswith("compose")]


def test_a_target_with_the_parts_keeps_them():
    assert "SOFTMAX" not in run(softmax, "tflite-micro", IMAGE)[1]


def masked(t, x, y):
    seen = t.Any(t.NotEqual(t.Relu(x), 0.0), [3], keep_dims=True)
    keep = t.LogicalOr(t.LogicalAnd(seen, t.LessEqual(x, y)), t.LogicalNot(t.Greater(y, -1.0)))
    return t.Add(t.SelectV2(t.Transpose(keep, [0, 2, 1, 3]), x, y), t.Cast(t.Equal(t.Floor(x), 1.0), DstT="float32"))


@pytest.mark.parametrize("target", ["nnapi-1.0", "armnn-parser", "armnn", "nnapi-1.2"])
def test_conditions_inside_a_model_become_masks(target):
    run(masked, target, IMAGE, IMAGE)


def shuffle(t, x):
    return t.Reshape(t.Transpose(t.Reshape(x, [1, 6, 6, 2, 2]), [0, 1, 2, 4, 3]), [1, 6, 6, 4])


def video(t, x):
    clip = t.Conv3D(t.Reshape(x, [1, 3, 4, 3, 4]), weights(2, 2, 2, 4, 2), strides=[1] * 5, padding="SAME")
    clip = t.MaxPool3D(t.Relu(t.Add(clip, weights(2))), ksize=[1, 2, 2, 1, 1], strides=[1, 1, 2, 1, 1], padding="VALID")
    return t.Mean(t.ConcatV2(clip, t.Pad(clip, [[0, 0], [1, 0], [0, 0], [0, 0], [0, 0]]), 1), [1, 3])


def group_norm(t, x):
    groups = t.Reshape(x, [1, 6, 6, 2, 2])
    centred = t.Sub(groups, t.Mean(groups, [1, 2, 4], keep_dims=True))
    return t.Reshape(t.Mul(centred, t.Rsqrt(t.Mean(t.Square(centred), [1, 2, 4], keep_dims=True))), [1, 6, 6, 4])


def upsampled(t, x):
    return t.Reshape(t.Tile(t.Reshape(x, [1, 6, 1, 6, 1, 4]), [1, 1, 2, 1, 2, 1]), [1, 12, 12, 4])


def picked(t, x):
    return t.Sum(t.GatherV2(t.Reshape(x, [1, 6, 3, 2, 4]), [2, 0, 0, 1], 2), [3])


def stacked(t, x):
    return t.Sum(t.Softmax(t.Pack(x, t.Tanh(x), axis=1)), [1])


@pytest.mark.parametrize("target", ["nnapi-1.0", "nnapi-1.3", "armnn-parser"])
@pytest.mark.parametrize("body", [shuffle, video, group_norm, upsampled, picked, stacked])
def test_high_ranks_inside_a_model_are_merged_away(body, target):
    context, _ = run(body, target, IMAGE)
    assert max(value.rank or 0 for node in context.model.walk() for value in node.outputs) <= 4


def scalars(t, x):
    first, second, third = t.b.emit("tf.Unpack", t.Sum(x, [0]), num=3)
    picked = t.GatherV2(x, t.ArgMax(t.Max(x, [1]), 0, output_type="int32"), 0)
    corner = t.StridedSlice(x, [-1, 1], [0, 2], [1, 1], shrink_axis_mask=3)
    packed = t.Pack(t.Mul(first, second), t.Tanh(third), t.Minimum(t.Mean(x, [0, 1]), corner))
    return t.Add(t.Add(packed, picked), t.Fill([2, 3], t.L2Loss(x)))


@pytest.mark.parametrize("target", ["nnapi-1.2", "nnapi-1.3"])
def test_scalars_become_vectors(target):
    context, _ = run(scalars, target, f32(2, 3))
    assert all(value.rank for node in context.model.walk() for value in node.inputs)


def test_a_scalar_output_is_refused_rather_than_reshaped():
    assert "rank-0" in repair(one_op("tf.Sum", f32(3), [0]), "nnapi-1.2").refusal


def test_int64_inside_a_model_becomes_int32():
    def body(t, x):
        best = t.Add(t.ArgMax(x, 1), t.Cast(t.Abs(t.Sum(x, [1])), DstT="int64"))
        return t.OneHot(t.Minimum(best, 4), 5, np.float32(1), np.float32(0))

    for target in ("tflite-micro", "nnapi-1.2"):
        context, _ = run(body, target, f32(4, 3))
        assert any("2,147,483,647" in note.text for note in context.notes)


def test_a_constant_beyond_int32_is_not_narrowed():
    model = model_of(lambda t, x: t.Cast(t.Add(t.Cast(x, DstT="int64"), 2**40), DstT="float32"), i32(3))
    assert repair(model, "tflite-micro").refusal


def test_wide_types_are_narrowed_through_a_loop():
    def body(b, x):
        def step(b, count, total):
            return b.op("tf.Add", count, 1), b.op("tf.Tanh", b.op("tf.Add", total, b.cast(count, "float64")))

        start = [b.cast(b.op("tf.Sum", x, [0]), "int64"), b.cast(x, "float64")]
        return b.cast(b.loop(start, lambda b, count, total: b.op("tf.Less", count, 3), step)[1], "float32")

    _, ops = assert_runs(build_model([f32(2)], body), "tflite-micro", [np.array([0.5, -2], np.float32)])
    assert "while" in ops


def test_narrowing_keeps_the_interface():
    context, ops = run(lambda t, x: t.Erf(t.Tanh(t.Mul(x, x))), "tflite", f64(2, 3))
    assert [value.dtype for value in (*context.model.graph.inputs, *context.model.graph.outputs)] == ["float64"] * 2
    assert ops["CAST"] == 2


def test_an_int64_output_is_refused_where_nothing_can_make_one():
    assert "int64" in repair(one_op("tf.ArgMax", f32(2, 3), 1), "tflite-micro").refusal
    assert "int64" in repair(one_op("tf.Neg", i64(2)), "nnapi-1.2").refusal


def test_gates_are_split_by_their_weights():
    def body(t, x):
        gates = t.b.emit("tf.Split", t.b.const(1), t.BiasAdd(t.MatMul(x, weights(5, 12)), weights(12)), num_split=3)
        return t.Mul(t.Add(gates[0], gates[1]), t.Tanh(gates[2]))

    _, ops = run(body, "nnapi-1.0", f32(2, 5))
    assert ops["FULLY_CONNECTED"] == 3
    assert "EMBEDDING_LOOKUP" not in ops


def test_a_relu_is_fused_where_the_firmware_has_none():
    body = lambda t, x: t.Relu(t.BiasAdd(t.MatMul(x, weights(5, 3)), weights(3)))  # noqa: E731
    assert run(body, variant("tflite-micro", "ops", HANDFUL), f32(2, 5))[1] == {"FULLY_CONNECTED": 1}


def test_padding_and_unpacking_add_few_bytes():
    def body(t, x):
        return t.b.emit("tf.Unpack", t.Pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), axis=1, num=18)

    context, _ = run(body, "nnapi-1.0", f32(1, 16, 64, 128))
    assert sum(node.output.type.nbytes for node in context.model.walk() if node.op == "const") < 4096


def test_a_named_rule_acts_without_a_target():
    assert_repairs(one_op("tf.Unpack", f32(2, 3, 4), axis=1, num=3), "unpack-to-split", absent=["tf.Unpack"])


def test_a_size_that_a_rule_needs_is_asked_for():
    assert "--shape" in repair(one_op("tf.Cumprod", f32(2, None), 1), "tflite").refusal


def test_a_quotient_is_not_rounded_from_a_reciprocal():
    assert "cannot divide" in repair(one_op("tf.FloorDiv", f32(3), 49.0), "nnapi-1.0").refusal


def test_integers_computed_as_floats_are_cast_once_each_way():
    _, ops = run(lambda t, x: t.Mul(t.Add(t.Transpose(x, [1, 0]), 3), 5), "nnapi-1.2", i32(2, 3))
    assert ops["CAST"] == 2


def test_a_cast_that_truncates_is_kept():
    _, ops = run(lambda t, x: t.Cast(t.Add(t.Cast(x, DstT="int32"), 3), DstT="float32"), "nnapi-1.2", f32(2, 3))
    assert ops["CAST"] == 2


def test_axes_of_one_are_moved_without_a_reshape():
    _, ops = run(lambda t, x: t.Reshape(x, [3, 1, 2]), variant("tflite", "ops", "SQUEEZE EXPAND_DIMS"), f32(1, 3, 2))
    assert ops == {"SQUEEZE": 1, "EXPAND_DIMS": 1}


def test_an_infinite_constant_is_not_multiplied_with_zero():
    def body(t, x):
        return t.Tanh(t.SelectV2(t.Greater(x, 0.0), x, -np.inf))

    ops = "CAST GREATER EQUAL FULLY_CONNECTED TRANSPOSE CONCATENATION RESHAPE ADD MUL TANH"
    run(body, variant("tflite", "ops", ops), f32(2, 3))
