"""Small ONNX models, and comparing what surgery makes of them with ONNX Runtime."""

from __future__ import annotations

from collections import Counter

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper
from support import run_in

import surgery
from surgery.formats import load
from surgery.rewrite import Context, pipeline
from surgery.rewrite.passes import installed_passes
from surgery.runtimes.evaluator import Evaluator
from surgery.targets import format_target


class Fed:
    """An operand that is an input of the model. The sizes on the `free` axes are left open."""

    def __init__(self, array, free=()):
        self.array, self.free = np.asarray(array), free

    def declaration(self, name):
        shape = [f"{name}_{axis}" if axis in self.free else size for axis, size in enumerate(self.array.shape)]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.array.dtype), shape)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def fed(*shape, free=(), seed=1):
    return Fed(noise(*shape, seed=seed), free)


def case(op, *operands, **attrs):
    return pytest.param(op, operands, attrs, id="-".join([op, *map(str, attrs.values())]))


def one_node(op, *operands, opset=17, results=1, domain="", **attrs):
    """A model of one node, and its inputs. Operands that are not `Fed` are constants, or left out if None."""
    names = ["" if operand is None else f"x{slot}" for slot, operand in enumerate(operands)]
    inputs = {name: operand for name, operand in zip(names, operands) if isinstance(operand, Fed)}
    constants = [
        numpy_helper.from_array(np.asarray(operand), name)
        for name, operand in zip(names, operands)
        if name and name not in inputs
    ]
    outputs = [f"y{slot}" for slot in range(results)]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attrs)],
        op,
        [operand.declaration(name) for name, operand in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    if domain:
        model.opset_import.add(domain=domain, version=1)
    return model, [operand.array for operand in inputs.values()]


def parsed(text, opset=17, **weights):
    """A model from the text of its graph and functions."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "local" : 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def raised(proto):
    """The model in hub ops."""
    context = Context(load(proto), format_target("pb"), installed_passes())
    pipeline.bind(context)
    assert [(failure.node.op, failure.reasons) for failure in pipeline.repair(context)] == []
    assert not [node for node in context.model.walk() if node.op.startswith("onnx.")]
    return context.model


def assert_same(got, wanted):
    assert [(array.dtype, array.shape) for array in got] == [(array.dtype, array.shape) for array in wanted]
    for first, second in zip(got, wanted):
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=2e-5)


def assert_converts(proto, inputs, target="tflite", runtime="litert", **options):
    result = surgery.fix(proto, target=target, verify="off", **options)
    assert_same(run_in(runtime, result.to_bytes(), inputs), run_in("onnxruntime", proto, inputs))


def assert_raises_exactly(proto, *runs):
    model = raised(proto)
    for inputs in runs:
        wanted = run_in("onnxruntime", proto, inputs)
        assert_same(Evaluator(model).run(inputs), wanted)
        for value, array in zip(model.graph.outputs, wanted):
            assert all(size in (None, real) for size, real in zip(value.shape or (), array.shape))
    return model


def fixed(source, **options):
    """The ModelProto that surgery writes."""
    return onnx.load_model_from_string(surgery.fix(source, format="onnx", verify="off", **options).to_bytes())


def op_types(proto):
    nodes = list(proto.graph.node)
    for node in nodes:
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
    return Counter(node.op_type for node in nodes if node.op_type != "Constant")
