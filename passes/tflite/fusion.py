"""Moves biases, activations and padding into the builtins that have room for them."""

from __future__ import annotations

import numpy as np

from surgery.dialects.tflite.operands import LAYERS, optional
from surgery.dialects.tflite.table import ACTIVATION
from surgery.ir import Array, Node, Value
from surgery.ops.sizes import shape_of_rank
from surgery.ops.windows import same_padding
from surgery.rewrite import Phase, RuleBuilder, Runs, rule

from .forms import CONVOLUTIONS, dilations
from .probing import accepts, rebuilt, with_operand

_FUNCTIONS = {
    "tf.Relu": "RELU", "tf.Relu6": "RELU6", "tfl.RELU": "RELU", "tfl.RELU6": "RELU6",
    "tfl.RELU_N1_TO_1": "RELU_N1_TO_1",
}  # fmt: skip
_ACTIVATED = {
    *LAYERS,
    "tfl.CONV_3D",
    "tfl.ADD",
    "tfl.SUB",
    "tfl.MUL",
    "tfl.DIV",
    "tfl.AVERAGE_POOL_2D",
    "tfl.MAX_POOL_2D",
}
_BIAS_POSITION = {"tfl.CONV_3D": 2, **{op: positions[2] for op, positions in LAYERS.items()}}


def _linear_source(value: Value, user: Node) -> tuple[Node, Node | None] | None:
    """The float builtin without an activation that only `user` reads, and the RESHAPE between them if there is one."""
    reshape = value.node if value.node.op == "tfl.RESHAPE" else None
    source = (reshape.inputs[0] if reshape else value).node
    if source.op not in _ACTIVATED or value.dtype != "float32" or source[ACTIVATION] != "NONE":
        return None
    if value.sole_user is not user or (reshape and source.output.sole_user is not reshape):
        return None
    return source, reshape


def _kept(b: RuleBuilder, fused: Value, reshape: Node | None) -> Value | None:
    if not accepts(b.target, fused.node) or b.target.avoids(fused.node):
        return None
    return rebuilt(b, reshape, with_operand(reshape, 0, fused))[0] if reshape else fused


def _fuse_activation(node: Node, b: RuleBuilder) -> Value | None:
    found = _linear_source(node.inputs[0], node)
    if found is None:
        return None
    source, reshape = found
    return _kept(b, rebuilt(b, source, source.inputs, **{ACTIVATION: _FUNCTIONS[node.op]})[0], reshape)


def _is_bias(term: Array, x: Value, layer: Node) -> bool:
    """Whether adding `term` to `x`, which is the layer's result in some shape, adds one number to each channel."""
    if not (x.shape and layer.output.shape) or x.shape[-1] is None or x.shape[-1] != layer.output.shape[-1]:
        return False
    return term.ndim <= len(x.shape) and (term.size == 1 or term.size == term.shape[-1] == x.shape[-1])


def _fuse_bias(node: Node, b: RuleBuilder) -> Value | None:
    x, term = node.inputs if node.inputs[0].const is None else node.inputs[::-1]
    if term.const is None or node.attrs.get("data_format", "NHWC") != "NHWC":
        return None
    layer, reshape = _linear_source(x, node) or (None, None)
    if layer is None or layer.op not in _BIAS_POSITION or not _is_bias(term.const, x, layer):
        return None
    old = optional(layer, _BIAS_POSITION[layer.op])
    if old is not None and old.const is None:
        return None
    channels = shape_of_rank(x, x.static_rank())[-1] or 0
    bias = term.const.reshape(-1) + (np.zeros(channels, np.float32) if old is None else old.constant().reshape(-1))
    operands = with_operand(layer, _BIAS_POSITION[layer.op], b.const(bias))
    return _kept(b, rebuilt(b, layer, operands, **{ACTIVATION: node.attrs.get(ACTIVATION, "NONE")})[0], reshape)


def _fuse(node: Node, b: RuleBuilder) -> Value | None:
    if b.target.format != "tflite":
        return None
    return _fuse_activation(node, b) if node.op in _FUNCTIONS else _fuse_bias(node, b)


@rule("fuse-into-layers", *_FUNCTIONS, "tfl.ADD", phase=Phase.FINISH, runs=Runs.CLEANUP, priority=-10)
def fuse_builtins(node: Node, b: RuleBuilder) -> Value | None:
    """Make a bias or a ReLU part of the builtin before it."""
    return _fuse(node, b)


# Before lowering, since a target may take the fused form and have no ADD or RELU.
@rule("fuse-into-layers", *_FUNCTIONS, "tfl.ADD", "tf.Add", "tf.BiasAdd", priority=-20)
def fuse_refused(node: Node, b: RuleBuilder) -> Value | None:
    """Make a bias or a ReLU part of the builtin before it."""
    return _fuse(node, b)


def _window(node: Node) -> list[tuple[int | None, int, int]]:
    """The taps, the stride and the dilation along the height and the width."""
    weights = shape_of_rank(node.inputs[1], 4)
    if node.op in CONVOLUTIONS:
        return list(zip(weights[1:3], (node["stride_h"], node["stride_w"]), dilations(node)))
    return list(zip(weights[:2], node["strides"][1:3], node["dilations"][1:3]))


@rule(
    "fuse-padding", *CONVOLUTIONS, "tf.Conv2D", "tf.DepthwiseConv2dNative", quantized=True, phase=Phase.FUSE,
    runs=Runs.CLEANUP, priority=30,
)  # fmt: skip
def fuse_padding(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Replace a Pad before a convolution by SAME padding, where that adds just the same zeros."""
    pad = node.inputs[0].node
    if pad.op != "tf.Pad" or b.target.format != "tflite" or pad.inputs[1].const is None:
        return None
    if node["padding"] != "VALID" or node.get("data_format", "NHWC") != "NHWC":
        return None
    wanted = [(0, 0)]
    for size, (taps, stride, dilation) in zip(shape_of_rank(pad.inputs[0], 4)[1:3], _window(node)):
        if taps is None or (size is None and stride > 1):
            return None
        wanted.append(same_padding(size or 1, taps, stride, dilation))
    if not np.array_equal(pad.inputs[1].const, [*wanted, (0, 0)]):
        return None
    return rebuilt(b, node, with_operand(node, 0, pad.inputs[0]), padding="SAME")
