"""The bodies by which ONNX itself defines some of its ops in terms of others."""

from __future__ import annotations

from onnx import FunctionProto, TypeProto, defs

from ...dialects.onnx.names import OPSET
from ...dialects.onnx.protos import type_proto
from ...dialects.onnx.reference import find_schema, node_proto
from ...errors import Decline
from ...ir import Graph, Node
from ...limits import Limits
from .reader import opsets_of, read_call


def standard_body(node: Node, limits: Limits) -> Graph | None:
    """What a node computes, as a graph with an input for each operand; None if its op is no function."""
    schema = find_schema(node.op, node[OPSET])
    if schema is None:
        return None
    call = node_proto(node)
    call.attribute.extend(
        attribute.default_value
        for name, attribute in schema.attributes.items()
        if attribute.default_value.name and name not in node.attrs
    )
    if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        types = [TypeProto() if value.is_absent else type_proto(value.type) for value in node.inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                min(versions), call.SerializeToString(), [type.SerializeToString() for type in types]
            )
        except (RuntimeError, ValueError) as error:
            raise Decline(f"onnx cannot spell it out: {error}") from error
    elif versions := schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(min(versions))  # type: ignore[attr-defined]
    else:
        return None
    function = FunctionProto.FromString(body)
    # The versions of an op in another domain say nothing of the standard ops in its body.
    opset = opsets_of(function.opset_import).get("", defs.onnx_opset_version()) if schema.domain else min(versions)
    return read_call(function, call, opset, limits) if function.node else None
