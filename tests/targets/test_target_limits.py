"""What the built-in targets accept, held against the real runtimes."""

import numpy as np
import pytest
from support import evaluate, run_in
from support.builtin_samples import forms, sample

from surgery.ir import Quant, Type
from surgery.targets import accepted_ops, format_target, load_target, target_names
from surgery.testing import build_model, f32, i8, i32, one_op, weights


def result_node(model):
    return model.graph.outputs[0].node


def objection(target, model, final=False):
    return load_target(target).objection(result_node(model), final)


def per_channel_dense():
    def layer(b, x):
        kernel = b.const(np.ones((2, 4)), Type("int8", None, Quant((0.5, 0.25), (0, 0))))
        return b.op("tfl.FULLY_CONNECTED", x, kernel, None, types=[i8(1, 2, scale=1.0)])

    return build_model([i8(1, 4, scale=0.5)], layer)


@pytest.mark.parametrize(
    ("type_name", "rank"), [("float32", 4), ("float32", 6), ("qint8", 4), ("int32", 4), ("bool", 2)]
)
@pytest.mark.parametrize("name", ["tflite", "tflite-micro"])
def test_what_is_accepted_runs_and_is_right(name, type_name, rank):
    target, accepted = load_target(name), 0
    for form in forms(rank):
        try:
            model, inputs = sample(form, type_name, rank)
        except ValueError:
            continue  # the op means nothing for this type
        if target.objection(result_node(model), final=True) is None:
            accepted += 1
            for got, want in zip(run_in(target.runtime, model, inputs), evaluate(model, inputs), strict=True):
                steps = 3 if type_name == "qint8" else 1e-4
                np.testing.assert_allclose(got.astype(float), want.astype(float), atol=steps, err_msg=form)
    assert accepted >= 15


@pytest.mark.parametrize("name", [*target_names(), "tflite-1.15", "tflite-2.7"])
def test_every_target_describes_itself(name):
    target = load_target(name)
    assert target.description and target.tested and accepted_ops(target)


def test_a_release_has_its_own_ops_and_versions():
    gelu = one_op("tfl.GELU", f32(2))
    assert objection("tflite-2.9", gelu) is None
    assert objection("tflite-2.8", gelu) == "tflite-2.8 has no GELU"
    assert "opcode 'GELU' version '1'" in load_target("tflite-2.8").runtime_error(result_node(gelu))
    assert "up to version 1" in objection("tflite-2.11", one_op("tfl.SIGN", i32(2)))


@pytest.mark.parametrize(
    ("target", "is_refused"), [("tflite-2.7", True), ("tflite-2.11", False), ("armnn-parser", True)]
)
def test_per_channel_dense(target, is_refused):
    assert bool(objection(target, per_channel_dense())) == is_refused


def test_an_unknown_size_names_the_flag():
    assert "--shape" in objection("tflite-micro", one_op("tfl.RELU", f32(1, None)))


def test_scalars_and_reshape_ranks_wait_until_the_end():
    for model in (one_op("tfl.ADD", f32(2), 1.0), one_op("tfl.RESHAPE", f32(4), [1, 1, 1, 2, 2])):
        assert objection("nnapi-1.0", model) is None
        assert "rank" in objection("nnapi-1.0", model, final=True)


def test_a_later_level_lifts_a_limit():
    options = {"padding": "SAME", "stride_w": 1, "stride_h": 1, "dilation_w_factor": 2}
    dilated = one_op("tfl.CONV_2D", f32(1, 5, 5, 1), weights(1, 2, 2, 1), weights(1), **options)
    assert "dilation_w_factor" in objection("nnapi-1.1", dilated)
    assert objection("nnapi-1.2", dilated) is None


def test_custom_and_flex_ops():
    custom, flex = one_op("custom.Mine", f32(2), types=[f32(2)]), one_op("tf.Erf", f32(2))
    result_node(flex).source = ("FlexErf", "erf")
    assert "Mine" in objection("tflite", custom)
    assert load_target("tflite-micro").runtime_error(result_node(flex)).endswith("op code CUSTOM")
    assert format_target("tflite").objection(result_node(custom)) is None
    assert format_target("tflite").objection(result_node(flex))
    assert format_target("tflite", keeps_flex=True).objection(result_node(flex)) is None


@pytest.mark.parametrize(
    ("margins", "padding", "is_refused"),
    [
        ([[0, 0], [1, 1], [1, 1], [0, 0]], "VALID", False),
        ([[0, 0], [1, 1], [1, 1], [0, 0]], "SAME", True),
        ([[0, 0], [1, 1], [1, 1], [0, 1]], "VALID", True),
        ([[1, 0], [1, 1], [1, 1], [0, 0]], "VALID", True),
    ],
)
def test_arm_nn_folds_only_spatial_padding_into_an_unpadded_convolution(margins, padding, is_refused):
    def network(b, x):
        padded = b.op("tfl.PAD", x, margins)
        return b.op("tfl.CONV_2D", padded, weights(2, 3, 3, padded.shape[3]), weights(2), padding=padding)

    pad = result_node(build_model([f32(1, 5, 5, 2)], network)).inputs[0].node
    assert bool(load_target("armnn-parser").objection(pad)) == is_refused


@pytest.mark.parametrize(("zero_point", "is_refused"), [(0, False), (3, True)])
def test_arm_nn_pads_with_the_stored_zero(zero_point, is_refused):
    model = one_op("tfl.PAD", i8(1, 4, scale=0.5, zero_point=zero_point), [[0, 0], [1, 1]])
    assert bool(objection("armnn-parser", model)) == is_refused
