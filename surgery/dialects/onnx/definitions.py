"""Registers ONNX's ops: those defined in hub ops, then all the others with what `onnx` itself knows of them."""

from __future__ import annotations

from onnx import defs

from ...ir import Array, Node, OpSpec, Type
from ...ir.opspec import register
from . import (  # noqa: F401
    activations,
    convolution,
    elementwise,
    indexing,
    loops,
    matrices,
    normalization,
    pooling,
    recurrent,
    reductions,
    resizing,
    shapes,
)  # fmt: skip
from .declare import DEFINED
from .names import op_name
from .reference import reference_types, reference_values

# Runtimes recognise quantized layers by the ops around each of them, so those are neither folded nor merged.
_KEPT = ("QuantizeLinear", "DequantizeLinear")
_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def _infer(node: Node) -> list[Type]:
    return loops.infer_around_subgraphs(node) if node.graphs else reference_types(node)


def _evaluate(node: Node, *arrays: Array | None) -> list[Array]:
    return reference_values(node, arrays)


for _name, _op_type in {op_name(schema.domain, schema.name): schema.name for schema in defs.get_all_schemas()}.items():
    if _name not in DEFINED:
        register(OpSpec(_name, infer=_infer, kernel=_evaluate, pure=_op_type not in (*_KEPT, *_RANDOM)))
