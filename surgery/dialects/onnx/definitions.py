"""Registers ONNX's ops: those defined in hub ops, then all the others with what `onnx` itself knows of them."""

from __future__ import annotations

from onnx import defs

from ...ir import Array, Node, OpSpec, Type
from ...ir.opspec import register
from . import (  # noqa: F401
    activations,
    attention,
    convolution,
    elementwise,
    indexing,
    loops,
    matrices,
    normalization,
    optimized,
    optimized_attention,
    pooling,
    quantized,
    quantized_contrib,
    recurrent,
    reductions,
    resizing,
    sampling,
    scans,
    selection,
    shapes,
    signals,
    traits,
    unfolding,
)  # fmt: skip
from .declare import DEFINED
from .reference import reference_types, reference_values

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def _infer(node: Node) -> list[Type]:
    return loops.infer_around_subgraphs(node) if node.graphs else reference_types(node)


def _evaluate(node: Node, *arrays: Array | None) -> list[Array]:
    return reference_values(node, arrays)


for _op_type in {schema.name for schema in defs.get_all_schemas() if not schema.domain}:
    if f"onnx.{_op_type}" not in DEFINED:
        register(OpSpec(f"onnx.{_op_type}", infer=_infer, kernel=_evaluate, pure=_op_type not in _RANDOM))
