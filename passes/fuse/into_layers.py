"""Moves biases, activations and padding into the builtins that have room for them."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from surgery.ext import (
    Array,
    Convolution,
    Decline,
    FusesActivation,
    Layer,
    Node,
    Phase,
    RuleBuilder,
    Runs,
    Value,
    ops_with,
    rule,
    shape_of_rank,
)

from ..decompose.forms import ACTIVATION
from ..decompose.probing import accepts, rebuilt, with_operand
from ..decompose.windows import windows_of
from ..memory.copies import RESHAPES
from ..order import Finish, Fuse, Tier

_CONVOLUTIONS = (*ops_with(Convolution, "tfl"), "tf.Conv2D", "tf.DepthwiseConv2dNative")
_FUNCTIONS = {
    "tf.Relu": "RELU", "tf.Relu6": "RELU6", "tfl.RELU": "RELU", "tfl.RELU6": "RELU6",
    "tfl.RELU_N1_TO_1": "RELU_N1_TO_1",
}  # fmt: skip


def _linear_source(value: Value, user: Node) -> tuple[Node, Node | None] | None:
    """The float builtin without an activation that only `user` reads, and the reshape between them if there is one."""
    reshape = value.node if value.node.op in RESHAPES else None
    source = (reshape.inputs[0] if reshape else value).node
    if not source.trait(FusesActivation) or value.dtype != "float32" or source[ACTIVATION] != "NONE":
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
    position = trait.bias if layer and (trait := layer.trait(Layer)) else None
    if layer is None or position is None or not _is_bias(term.const, x, layer):
        return None
    old = layer.operand(position)
    if old is not None and old.const is None:
        return None
    channels = shape_of_rank(x, x.static_rank())[-1] or 0
    bias = term.const.reshape(-1) + (np.zeros(channels, np.float32) if old is None else old.constant().reshape(-1))
    operands = with_operand(layer, position, b.const(bias))
    return _kept(b, rebuilt(b, layer, operands, **{ACTIVATION: node.attrs.get(ACTIVATION, "NONE")})[0], reshape)


def builtin_with_bias(b: RuleBuilder, convolution: Node, bias: Array) -> Value | None:
    """A TensorFlow convolution as the builtin that it will become, which has room for a bias; else None.

    That spares legalization an Add for each batch norm. ONNX's stay in the hub, where shuffles are still to be folded.
    """
    if (b.context.model.dialect, b.target.dialect) != ("tf", "tfl") or not b.context.cleanup:
        return None
    if convolution.op not in _CONVOLUTIONS:
        return None
    operand = b.const(bias, convolution.output.dtype)
    with suppress(Decline):
        for lowered in b.lower(convolution) or ():
            lowered.node.inputs = (*lowered.node.inputs[:2], operand)  # it is in no graph yet
            return _kept(b, lowered, None)
    return None


def _fuse(node: Node, b: RuleBuilder) -> Value | None:
    return _fuse_activation(node, b) if node.op in _FUNCTIONS else _fuse_bias(node, b)


@rule(
    "fuse-into-layers",
    *_FUNCTIONS,
    "tfl.ADD",
    phase=Phase.FINISH,
    runs=Runs.CLEANUP,
    priority=Finish.FUSION_AND_SCALARS,
)
def fuse_builtins(node: Node, b: RuleBuilder) -> Value | None:
    """Make a bias or a ReLU part of the builtin before it.

    CONV_2D -> ADD(constant) -> RESHAPE -> RELU   =>   CONV_2D(bias, RELU) -> RESHAPE
    """
    return _fuse(node, b)


# Before lowering, since a target may take the fused form and have no ADD or RELU.
@rule("fuse-into-layers", *_FUNCTIONS, "tfl.ADD", "tf.Add", "tf.BiasAdd", priority=Tier.FUSION)
def fuse_refused(node: Node, b: RuleBuilder) -> Value | None:
    """Make a bias or a ReLU part of the builtin before it."""
    return _fuse(node, b)


@rule("fuse-padding", *_CONVOLUTIONS, quantized=True, phase=Phase.FUSE, runs=Runs.CLEANUP, priority=Fuse.PADDING)
def fuse_padding(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Replace a Pad before a convolution by SAME padding, where that adds just the same zeros."""
    pad = node.inputs[0].node
    if pad.op != "tf.Pad" or b.target.dialect != "tfl" or pad.inputs[1].const is None:
        return None
    if node["padding"] != "VALID" or node.get("data_format", "NHWC") != "NHWC":
        return None
    wanted = [(0, 0)]
    for size, window in zip(shape_of_rank(pad.inputs[0], 4)[1:3], windows_of(node)):
        wanted.append(window._replace(padding="SAME").pads(size))
    if not np.array_equal(pad.inputs[1].const, [*wanted, (0, 0)]):
        return None
    return rebuilt(b, node, with_operand(node, 0, pad.inputs[0]), padding="SAME")
