"""Defines the activations and normalizations that stay builtins until a target refuses them."""

from __future__ import annotations

from ...ir import Builder, Node, Shape, Value
from ...ops.sizes import broadcast_shapes
from .describe import clip, computes
from .table import FUSES, HUB_OPS


def _broadcast(node: Node) -> list[Shape | None]:
    return [broadcast_shapes(*[value.shape for value in node.inputs])]


@computes("tfl.RELU_N1_TO_1", "x", shapes=_broadcast, elementwise=True)
def _relu_n1_to_1(node: Node, b: Builder) -> Value:
    return clip(b, node.inputs[0], -1, 1)


@computes("tfl.RELU_0_TO_1", "x", shapes=_broadcast, elementwise=True)
def _relu_0_to_1(node: Node, b: Builder) -> Value:
    return clip(b, node.inputs[0], 0, 1)


@computes("tfl.HARD_SWISH", "x", shapes=_broadcast, elementwise=True)
@computes("tfl.PRELU", "x alpha", shapes=_broadcast, elementwise=True)
@computes("tfl.L2_NORMALIZATION", "x", FUSES, shapes=_broadcast)
def _as_hub_op(node: Node, b: Builder) -> Value:
    return b.op(HUB_OPS[node.op], *node.inputs)


@computes("tfl.GELU", "x", {"approximate": False}, shapes=_broadcast, elementwise=True)
def _gelu(node: Node, b: Builder) -> Value:
    return b.op("nn.Gelu", *node.inputs, approximate=node["approximate"])
