"""Each builtin's definition, inference and way back from the hub, against LiteRT."""

import struct

import numpy as np
import pytest
from support import assert_close, evaluate, run_in, run_many
from tflite_dialect.builtin_cases import NEED_POSITIVE, exact_cases, recurrent_cases, rounding_cases
from tflite_dialect.making import builtin, inputs_for, quantized

from surgery.ir import Model, build_graph, infer_graph
from surgery.rewrite import Context, pipeline
from surgery.rewrite.passes import installed_passes
from surgery.runtimes import Evaluator
from surgery.targets import load_target
from surgery.testing import f32, i8, i32, op_counts, weights

EXACT, ROUNDING = list(exact_cases()), list(rounding_cases())


def node_of(model):
    return model.graph.outputs[0].node


def name_of(model):
    return node_of(model).op


def inputs_of(model):
    return inputs_for(model, positive=name_of(model) in NEED_POSITIVE)


def repaired(model):
    context = Context(model.copy(), load_target("tflite"), installed_passes())
    assert not pipeline.repair(context)
    return context.model


def spelt_out(model):
    """The model with its node replaced by the definition, and lowered again."""
    node = node_of(model)

    def body(b, *inputs):
        given = dict(zip(model.graph.inputs, inputs))
        operands = [given.get(value) or b.copy(value.node, ())[0] for value in node.inputs]
        return node.spec.definition(node.clone(operands), b)

    return repaired(Model("tflite", [build_graph([value.type for value in model.graph.inputs], body)]))


def assert_roughly(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        if want.dtype.kind in "iu":
            assert got.dtype == want.dtype and np.abs(got.astype(int) - want).max() <= 2
        else:
            assert_close(got, want, 0.03)


@pytest.mark.parametrize("model", EXACT + ROUNDING, ids=name_of)
def test_agrees_with_litert(model):
    inputs, agree = inputs_of(model), assert_roughly if model in ROUNDING else assert_close
    expected = run_in("litert", model, inputs)
    agree(evaluate(model, inputs), expected)
    for type, array in zip(infer_graph(model.graph.copy(), strict=True), expected, strict=True):
        assert type.dtype == array.dtype.name
        assert all(size in (None, real) for size, real in zip(type.shape, array.shape, strict=True))
    if name_of(model) != "const" and node_of(model).spec.definition:
        agree(run_in("litert", spelt_out(model), inputs), expected)


def is_respelled(model):
    respelling = name_of(model) != "const" and node_of(model).spec.respelling
    return respelling(node_of(model)) if callable(respelling) else respelling


@pytest.mark.parametrize("model", [model for model in EXACT if is_respelled(model)], ids=name_of)
def test_respelled_op_lowers_back(model):
    assert name_of(model) in op_counts(repaired(model))


@pytest.mark.parametrize("model", list(recurrent_cases()), ids=name_of)
def test_evaluator_carries_variable_tensors(model):
    runs, evaluator = [inputs_for(model, seed) for seed in range(3)], Evaluator(model)
    assert_close([evaluator.run(inputs) for inputs in runs], run_many("litert", model, runs))


def test_inference_leaves_weights_alone():
    taps, type = quantized(weights(1, 1, 1, 1))
    huge = np.broadcast_to(taps, (1 << 20, 3, 3, 1 << 20))
    model = builtin("CONV_2D", f32(None, 9, None, 1 << 20), (huge, type), None, stride_h=2)
    assert infer_graph(model.graph) == [f32(None, 5, None, 1 << 20)]


def test_reshape_with_other_parameters_copies_bytes():
    model = builtin("RESHAPE", i8(2, 3, scale=0.5), [6], types=[i8(6, scale=0.1, zero_point=4)])
    inputs = inputs_for(model)
    assert_close(evaluate(model, inputs), [inputs[0].reshape(6)])
    assert repaired(model).graph.outputs[0].type == i8(6, scale=0.1, zero_point=4)


@pytest.mark.parametrize("axis", [None, 0])
def test_hybrid_embedding_lookup(axis):
    model = builtin("EMBEDDING_LOOKUP", i32(3), quantized(weights(5, 4), axis=axis), types=[f32(3, 4)])
    rows = [np.array([4, 0, 4], np.int32)]
    assert_close(run_in("litert", spelt_out(model), rows), run_in("litert", model, rows))


@pytest.mark.parametrize(("size", "taps", "padding", "grown"), [(4, 2, 1, 8), (5, 2, 1, 9), (4, 4, 1, 8), (3, 3, 2, 7)])
def test_mediapipe_transposed_convolution(size, taps, padding, grown):
    filters, bias = weights(3, taps, taps, 2), weights(3)
    options = struct.pack("<3i", padding, 2, 2)
    model = builtin("custom.Convolution2DTransposeBias", f32(None, size, size, 2), filters, bias, options=options)
    (x,) = inputs_for(model)
    whole = np.zeros((len(x), *[2 * (size - 1) + taps] * 2, 3), np.float32)
    for row, column in np.ndindex(size, size):
        whole[:, 2 * row :, 2 * column :][:, :taps, :taps] += np.einsum("bi,ohwi->bhwo", x[:, row, column], filters)
    start = (whole.shape[1] - grown) // 2
    assert_close(run_in("litert", repaired(model), [x]), [whole[:, start:, start:][:, :grown, :grown] + bias])


def test_composite_is_inlined():
    decomposition = build_graph([f32(3)], lambda b, x: b.op("tfl.MUL", b.op("tfl.TANH", x), x))
    model = builtin("STABLEHLO_COMPOSITE", f32(3), graphs=[decomposition], name="scaled_tanh")
    (x,) = inputs_for(model)
    assert set(op_counts(repaired(model))) == {"tfl.TANH", "tfl.MUL"}
    assert_close(evaluate(model, [x]), [np.tanh(x) * x])
