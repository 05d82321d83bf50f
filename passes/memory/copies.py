"""In TFLite Micro a change of shape is a copy, and needs room for the tensor twice."""

from __future__ import annotations

from functools import partial

import numpy as np

from surgery.ext import Node, Phase, Role, RuleBuilder, Runs, Value, rule

from ..decompose.probing import accepts, rebuilt, with_operand
from ..order import Finish

RESHAPES = ("tf.Reshape", "tf.Squeeze", "tf.ExpandDims", "tfl.RESHAPE", "tfl.SQUEEZE", "tfl.EXPAND_DIMS")
_save_ram = partial(rule, "save-ram", quantized=True, runs=Runs.ON_REQUEST, role=Role.SAVES_RAM)
_HIGHEST_RANK = 4  # what every elementwise kernel takes


def _unshaped(value: Value) -> Value | None:
    """What a value is a mere change of shape of."""
    x = value.node.inputs[0] if value.node.op in RESHAPES else None
    return x if x is not None and x.type.is_static and x.type.quant == value.type.quant else None


@rule("simplify", *RESHAPES, quantized=True, phase=Phase.FINISH, runs=Runs.CLEANUP, priority=Finish.COPIES)
def cancel_reshapes(node: Node, b: RuleBuilder) -> Value | None:
    """Two that undo each other meet once the activation between them has been fused."""
    x = _unshaped(node.inputs[0])
    return x if x is not None and x.type == node.output.type and not node.output.is_output else None


@_save_ram("*", phase=Phase.FUSE)
def compute_before_reshaping(node: Node, b: RuleBuilder) -> Value | None:
    """Drop copies of tensors, and order the operators for the lowest peak of RAM.

    Reshape -> Tanh -> Reshape   =>   Tanh -> Reshape -> Reshape, whose last two then merge or cancel
    """
    spec, data = node.spec, [value for value in node.inputs if value.const is None]
    if spec is None or not (spec.elementwise or node.hub_op in ("tf.BiasAdd", "nn.PRelu")) or not data:
        return None
    sources = {value: x for value in data if (x := _unshaped(value)) and value.sole_user is node}
    shapes = {x.static_shape() for x in sources.values()}
    if len(sources) < len(set(data)) or len(shapes) > 1 or any(value.shape != node.output.shape for value in data):
        return None
    shape, final = shapes.pop(), node.output.static_shape()
    constants = [value.constant() for value in node.inputs if value not in data]
    if not (final and 0 < len(shape) <= _HIGHEST_RANK) or node.get("data_format", "NHWC") != "NHWC":
        return None
    if not all(c.size == 1 or c.size == c.shape[-1] == shape[-1] == final[-1] for c in constants):
        return None
    operands = [sources.get(value) or b.reshape(value, [value.type.size or 1][: value.rank]) for value in node.inputs]
    (result,) = b.emit(node.op, *operands, types=[node.output.type.with_shape(shape)], **node.attrs)
    reshape = data[0].node
    return b.like(node, reshape.op, result, *reshape.inputs[1:], **reshape.attrs)[0]


@_save_ram("tfl.FULLY_CONNECTED", phase=Phase.FINISH, priority=Finish.COPIES)
def flatten_in_layer(node: Node, b: RuleBuilder) -> Value | None:
    """FULLY_CONNECTED reads any shape as rows."""
    x = _unshaped(node.inputs[0])
    if x is None or node["keep_num_dims"] or not 0 < x.static_rank() <= _HIGHEST_RANK:
        return None
    (result,) = rebuilt(b, node, with_operand(node, 0, x))
    return result if accepts(b.target, result.node) else None


@_save_ram("tfl.BATCH_MATMUL", phase=Phase.FINISH, priority=Finish.COPIES)
def store_transposed(node: Node, b: RuleBuilder) -> Value | None:
    """Unless `adj_y` is set, the kernel keeps a transposed copy of its weights in the arena."""
    weights = node.inputs[1]
    if weights.const is None or node["adj_y"] or (weights.type.quant and weights.type.quant.per_channel):
        return None
    transposed = b.const(np.swapaxes(weights.const, -1, -2), weights.type)
    (result,) = rebuilt(b, node, with_operand(node, 1, transposed), adj_y=True)
    return result if accepts(b.target, result.node) else None
