"""Builtins that a target has, but not with one of their features or in the version that their file declares."""

from __future__ import annotations

import math
from collections.abc import Sequence

from surgery.ext import (
    Convolution,
    FusesActivation,
    Layer,
    Node,
    Phase,
    Rule,
    RuleBuilder,
    Runs,
    Value,
    ops_with,
    overstates_version,
    real,
    rule,
)

from ..order import Structure, Tier
from . import forms
from .convolution_forms import dilations, in_batches, without_dilation, without_groups
from .forms import LAYERS
from .probing import Form, accepts, rebuilt, with_operand

# Spreading a dilated filter multiplies its size and its cost by about this much before batches are the better way.
_SPREAD_LIMIT = 4
_CONVOLUTIONS = ops_with(Convolution, "tfl")


def _is_the_obstacle(form: Form, name: str, node: Node, b: RuleBuilder) -> bool:
    if name in b.context.requested:
        return True
    return accepts(b.target, forms.plainest(node)) and not accepts(b.target, forms.plainest(node, but=form))


def _removing(form: Form, name: str, summary: str, *ops: str) -> Rule:
    def remove(node: Node, b: RuleBuilder) -> Value | Sequence[Value] | None:
        return form(node, b) if _is_the_obstacle(form, name, node, b) else None

    remove.__doc__ = summary
    return rule(name, *ops, quantized=True, priority=Tier.SECOND_CHOICE)(remove)


unfuse_activations = _removing(
    forms.without_activation,
    "unfuse-activations",
    "Make a fused activation an op of its own.",
    *ops_with(FusesActivation, "tfl"),
)
flatten_dense = _removing(
    forms.on_matrices,
    "flatten-dense",
    "Give FULLY_CONNECTED a matrix, and reshape its result in place of keep_num_dims.",
    "tfl.FULLY_CONNECTED",
)
add_zero_bias = _removing(forms.with_bias, "add-zero-bias", "Give a layer without a bias one of zeros.", *LAYERS)
unfuse_bias = _removing(
    forms.without_transposed_bias, "unfuse-bias", "Add the bias of TRANSPOSE_CONV after it.", "tfl.TRANSPOSE_CONV"
)
split_groups = _removing(
    without_groups, "split-groups", "Run a grouped convolution as one convolution per group.", "tfl.CONV_2D"
)
spread_filter = _removing(
    without_dilation, "spread-filter", "Put zeros between the taps of a dilated filter.", *_CONVOLUTIONS
)
widen_weights = _removing(
    forms.with_whole_bytes,
    "widen-weights",
    "Store 4-bit and 2-bit weights as int8.",
    *LAYERS,
    "tfl.EMBEDDING_LOOKUP",
    "tfl.DEQUANTIZE",
)
densify_weights = _removing(forms.with_dense_weights, "densify-weights", "Store sparse weights in full.", *LAYERS)
complete_lstm = _removing(
    forms.with_all_operands,
    "complete-lstm",
    "Give an LSTM of 20 operands the 24 that newer kernels expect.",
    "tfl.LSTM",
    "tfl.UNIDIRECTIONAL_SEQUENCE_LSTM",
)


@rule("repeat-bias", *LAYERS, quantized=True, phase=Phase.STRUCTURE, runs=Runs.CLEANUP, priority=Structure.OLD_FORMS)
def repeat_bias(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Repeat a bias of one number for each channel. A converter writes such biases, and no runtime reads them."""
    layer, channels = node.trait(Layer), (node.output.shape or [None])[-1]
    if layer is None or layer.bias is None or channels is None or channels == 1:
        return None
    bias = node.operand(layer.bias)
    if bias is None or bias.type.size != 1:
        return None
    number = bias if bias.const is not None else real(b, bias)
    repeated = b.const(b.full([channels], number.constant().item(), number.dtype), number.type)
    return rebuilt(b, node, with_operand(node, layer.bias, repeated))


@rule("lower-op-version", "tfl.*", quantized=True, priority=Tier.VERSION)
def lower_op_version(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Declare the op version that a node needs, where its file gave it that of a more demanding one."""
    if not overstates_version(node):
        return None
    types = [value.type for value in node.outputs]
    results = b.emit(node.op, *node.inputs, types=types, graphs=node.graphs, effect=node.effect, **node.attrs)
    # If more than the version is wrong, the rule that repairs that builds a new node too.
    return None if b.target.objection(b.nodes[-1]) else results


@rule("dilation-to-batches", *_CONVOLUTIONS, quantized=True)
def dilation_to_batches(node: Node, b: RuleBuilder) -> Value | None:
    """Run a widely dilated convolution as a plain one over the interleaved parts of its input."""
    is_cheaper = math.prod(dilations(node)) > _SPREAD_LIMIT or node.inputs[1].const is None
    is_needed = is_cheaper and _is_the_obstacle(without_dilation, "dilation-to-batches", node, b)
    return in_batches(node, b) if is_needed else None


@rule("pad-before-batching", "tfl.SPACE_TO_BATCH_ND", "tf.SpaceToBatchND", quantized=True)
def pad_before_batching(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Do the padding of a quantized SPACE_TO_BATCH_ND with PAD, which knows the zero point."""
    x, block, paddings = node.inputs
    if not node.is_quantized or paddings.const is None or not paddings.const.any():
        return None
    rest = [[0, 0]] * (x.static_rank() - 1 - len(paddings.const))
    padded = b.op("tf.Pad", x, [[0, 0], *paddings.const.tolist(), *rest])
    return b.like(node, node.op, padded, block, paddings.const * 0)


@rule("matmul-to-batched", "tf.MatMul")
def matmul_to_batched(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Multiply matrices with BATCH_MATMUL where FULLY_CONNECTED is missing, or needs constant weights."""
    if not b.target.has("tfl.BATCH_MATMUL"):
        return None
    return b.like(node, "tfl.BATCH_MATMUL", *node.inputs, adj_x=node["transpose_a"], adj_y=node["transpose_b"])
