"""An op that TensorFlow lacks stays whole for a target that has it."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import surgery
from surgery.testing import weights

CASES = {
    "Gelu": ({}, [], "GELU"),
    "HardSwish": ({}, [], "HARD_SWISH"),
    "PRelu": ({}, [weights(6)], "PRELU"),
    "LpNormalization": ({"p": 2}, [], "L2_NORMALIZATION"),
    "LayerNormalization": ({}, [weights(6), weights(6, seed=1)], None),
}


def model_of(op):
    attrs, constants, _ = CASES[op]
    stored = [numpy_helper.from_array(np.asarray(array), f"c{at}") for at, array in enumerate(constants)]
    node = helper.make_node(op, ["x", *(tensor.name for tensor in stored)], ["y"], **attrs)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 6]) for name in "xy")
    graph = helper.make_graph([node], "main", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


@pytest.mark.parametrize("op", [op for op, case in CASES.items() if case[2]])
def test_it_becomes_one_builtin(op):
    assert surgery.fix(model_of(op), target="tflite", verify="require").ops_after == {CASES[op][2]: 1}


@pytest.mark.parametrize("target", ["tflite-2.7", "tflite-micro", "tf-mobile"])
@pytest.mark.parametrize("op", CASES)
def test_it_is_spelt_out_where_it_is_missing(op, target):
    assert surgery.fix(model_of(op), target=target, verify="require").verdict.error < 1e-5
