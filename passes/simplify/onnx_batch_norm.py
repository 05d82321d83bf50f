"""ONNX's batch norm as ONNX's Mul and Add, which the general fold then takes into the weights."""

from __future__ import annotations

from surgery.dialects.onnx import OPSET
from surgery.errors import Decline
from surgery.ir import Node, Value
from surgery.ops.declare import expand
from surgery.rewrite import Phase, RuleBuilder, Runs, rule

_BROADCASTING_OPSET = 7


@rule("fold-bn", "onnx.BatchNormalization", phase=Phase.FUSE, runs=Runs.CLEANUP, priority=-1)
def onnx_batch_norm_to_arithmetic(node: Node, b: RuleBuilder) -> Value:
    if node[OPSET] < _BROADCASTING_OPSET:
        raise Decline("its opset has no broadcasting; upgrade the model with onnx.version_converter")
    (defined,) = expand(node, b)
    product, shift = defined.node.inputs
    x, factor = product.node.inputs
    for op, operand in (("onnx.Mul", factor), ("onnx.Add", shift)):
        (x,) = b.like(node, op, x, operand.constant(), **{OPSET: node[OPSET]})
    return x
