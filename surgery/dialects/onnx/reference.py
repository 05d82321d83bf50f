"""What `onnx` itself knows of a node: the types of its results, and their values."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
from onnx import NodeProto, checker, defs, helper, shape_inference

from ...errors import Decline
from ...ir import UNKNOWN, Array, Node, Type, Value
from .names import OPSET, domain_and_type
from .protos import COMPUTABLE, attribute_protos, code_of, tensor_of, type_of, type_proto

_SIZE_OPERAND = 64  # an operand with more elements is data, on whose contents no type depends


@cache
def find_schema(op: str, opset: int) -> defs.OpSchema | None:
    domain, op_type = domain_and_type(op)
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


def node_proto(node: Node) -> NodeProto:
    domain, op_type = domain_and_type(node.op)
    inputs = ["" if value.is_absent else f"in{slot}" for slot, value in enumerate(node.inputs)]
    proto = helper.make_node(op_type, inputs, [f"out{value.index}" for value in node.outputs], domain=domain)
    proto.attribute.extend(attribute_protos(node.attrs))
    return proto


def reference_types(node: Node) -> list[Type]:
    """Whatever `onnx` cannot work out is unknown."""
    schema = find_schema(node.op, node[OPSET])
    present = {f"in{slot}": value for slot, value in enumerate(node.inputs) if not value.is_absent}
    if schema is None or not all(code_of(value.dtype) for value in present.values()):
        return [UNKNOWN] * len(node.outputs)
    types = {name: type_proto(value.type) for name, value in present.items()}
    contents = {
        name: tensor_of(value.const, value.dtype, name)
        for name, value in present.items()
        if value.const is not None and value.const.size <= _SIZE_OPERAND
    }
    proto, imports = node_proto(node), [helper.make_opsetid(schema.domain, node[OPSET])]
    try:
        found = shape_inference.infer_node_outputs(schema, proto, types, contents, opset_imports=imports)
    except (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError):
        found = {}
    return [type_of(found[name]) if name in found else UNKNOWN for name in proto.output]


def reference_values(node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    require_computable([*node.inputs, *node.outputs])
    proto = node_proto(node)
    feeds = {name: array for name, array in zip(proto.input, arrays) if name}
    inputs, outputs = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, proto.output))
    graph = helper.make_graph([proto], node.op, inputs, outputs)
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(graph, opsets={proto.domain: node[OPSET]}).run(None, feeds)
    except Exception as error:  # its kernels raise whatever their NumPy code does
        raise Decline(f"onnx's evaluator cannot run {node.op} '{node.name}': {error}") from error
    return [np.asarray(result) for result in results]


def require_computable(values: Sequence[Value]) -> None:
    for value in values:
        if value.dtype not in COMPUTABLE and not value.is_absent:
            raise Decline(f"'{value.label}' has the element type {value.dtype}, which cannot be converted")
