"""Exact rewrites, each of which takes one feature out of a builtin. They keep quantized weights as they are."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from surgery.dialects.tflite.describe import activate
from surgery.dialects.tflite.operands import LAYERS, bias_quant, interned, note, optional, spread, stored
from surgery.dialects.tflite.rows import as_rows, with_last_size
from surgery.dialects.tflite.state import STATE_OPERANDS
from surgery.dialects.tflite.table import ACTIVATION
from surgery.errors import Decline
from surgery.ir import FLOATS, Builder, Node, Quant, Type, Value
from surgery.ops.sizes import shape_of_rank

from .probing import Form, rebuilt, with_operand

CONVOLUTIONS = ("tfl.CONV_2D", "tfl.DEPTHWISE_CONV_2D")
UNDILATED = {"dilation_h_factor": 1, "dilation_w_factor": 1}
_LSTM_OPERANDS = 24


def channel_axis(node: Node) -> int:
    """The axis of a layer's weights along which its results' channels lie."""
    return 3 if node.op == "tfl.DEPTHWISE_CONV_2D" else 0


def without_activation(node: Node, b: Builder) -> Value | None:
    function = node.attrs.get(ACTIVATION, "NONE")
    if function == "NONE" or node.op in STATE_OPERANDS:
        return None
    if node.output.type.quant and not function.startswith("RELU"):
        raise Decline(f"the result before its fused {function} has no quantization parameters")
    if function == "TANH":
        note(b, "warning", "a fused TANH is now applied, as the model says; most TFLite kernels silently skip it")
    (linear,) = rebuilt(b, node, node.inputs, **{ACTIVATION: "NONE"})
    return b.like(node, f"tfl.{function}", linear)[0] if function.startswith("RELU") else activate(b, linear, function)


def on_matrices(node: Node, b: Builder) -> Value | None:
    if node.op != "tfl.FULLY_CONNECTED" or (node.inputs[0].rank == 2 and not node["keep_num_dims"]):
        return None
    x, (units, depth) = node.inputs[0], node.inputs[1].static_shape()
    rows = as_rows(b, x, depth)
    type = node.output.type.with_shape([shape_of_rank(rows, 2)[0], units])
    (result,) = b.emit(node.op, rows, *node.inputs[1:], types=[type], **{**node.attrs, "keep_num_dims": False})
    return with_last_size(b, result, x, units) if node["keep_num_dims"] else result


def with_bias(node: Node, b: Builder) -> list[Value] | None:
    if node.op not in (*CONVOLUTIONS, "tfl.FULLY_CONNECTED") or optional(node, 2):
        return None
    x, weights = node.inputs[:2]
    type = Type(x.dtype)
    if x.dtype not in FLOATS:
        wide = x.dtype == "int16" and node.attrs.get("quantized_bias_type") != "int32"
        type = Type("int64" if wide else "int32", None, bias_quant(x, weights))
    return rebuilt(b, node, [x, weights, b.const(np.zeros(weights.static_shape()[channel_axis(node)]), type)])


def without_transposed_bias(node: Node, b: Builder) -> Value | None:
    if node.op != "tfl.TRANSPOSE_CONV" or len(node.inputs) < 4:
        return None
    bias = optional(node, 3)
    if bias is None or (bias.const is not None and not bias.const.any()):
        return rebuilt(b, node, node.inputs[:3])[0]
    if node.output.type.quant:
        raise Decline("the result before its bias has no quantization parameters")
    (linear,) = rebuilt(b, node, node.inputs[:3], **{ACTIVATION: "NONE"})
    return activate(b, b.op("tf.Add", linear, bias), node[ACTIVATION])


def _channels(b: Builder, value: Value, part: slice) -> Value:
    """A run of the first axis of weights or a bias, with its own scales."""
    if value.const is None:
        return b.op("tf.StridedSlice", value, [part.start], [part.stop], [1])
    quant = value.type.quant
    if quant and quant.per_channel:
        quant = Quant(quant.scale[part], quant.zero_point[part])
    return b.const(interned(value.const[part]), value.type._replace(quant=quant))


def without_groups(node: Node, b: Builder) -> Value | None:
    if node.op != "tfl.CONV_2D":
        return None
    x, *parameters = (value for value in node.inputs if not value.is_absent)
    depth, (channels, _, _, seen) = shape_of_rank(x, 4)[3], shape_of_rank(parameters[0], 4)
    if depth is None or seen is None or channels is None or depth == seen:
        return None
    width = channels // (depth // seen)
    type = node.output.type.with_shape([*shape_of_rank(node.output, 4)[:3], width])
    results = []
    for group, part in enumerate(b.emit("tf.Split", 3, x, num_split=depth // seen)):
        own = [_channels(b, value, slice(group * width, (group + 1) * width)) for value in parameters]
        results += b.emit(node.op, part, *own, types=[type], **node.attrs)
    return b.op("tf.ConcatV2", *results, 3)


def dilations(node: Node) -> tuple[int, int]:
    return node["dilation_h_factor"], node["dilation_w_factor"]


def without_dilation(node: Node, b: Builder) -> list[Value] | None:
    if node.op not in CONVOLUTIONS or dilations(node) == (1, 1):
        return None
    weights = node.inputs[1]
    zero = weights.type.quant.zero_point[0] if weights.type.quant else 0
    taps = b.const(spread(weights.constant(), (1, *dilations(node), 1), zero), weights.type)
    return rebuilt(b, node, with_operand(node, 1, taps), **UNDILATED)


def with_whole_bytes(node: Node, b: Builder) -> list[Value] | None:
    def is_packed(value: Value) -> bool:
        return value.const is not None and value.dtype in ("int4", "int2")

    if not any(map(is_packed, node.inputs)) or node.output.dtype in ("int4", "int2"):
        return None
    return rebuilt(
        b, node, [b.const(v.const, v.type._replace(dtype="int8")) if is_packed(v) else v for v in node.inputs]
    )


def with_dense_weights(node: Node, b: Builder) -> list[Value] | None:
    if node.op not in LAYERS or node.inputs[1].const is not None or (dense := stored(node.inputs[1])) is None:
        return None
    return rebuilt(b, node, with_operand(node, 1, b.const(dense, node.inputs[1].type)))


def with_all_operands(node: Node, b: Builder) -> list[Value] | None:
    if node.op not in ("tfl.LSTM", "tfl.UNIDIRECTIONAL_SEQUENCE_LSTM") or len(node.inputs) != 20:
        return None
    return rebuilt(b, node, [*node.inputs, *[b.absent()] * (_LSTM_OPERANDS - len(node.inputs))])


_FORMS: Sequence[Form] = (
    with_dense_weights, with_whole_bytes, without_activation, on_matrices, with_bias, without_transposed_bias,
    without_groups, with_all_operands,
)  # fmt: skip


def plainest(node: Node, but: Form | None = None) -> Node:
    """What is left of a node once every feature but one is taken out. It is for asking the target, not for running."""
    node = node.clone(node.inputs)
    node.origin = None
    if node.op in CONVOLUTIONS and but is not without_dilation:
        node.attrs.update(UNDILATED)
    for form in _FORMS:
        b = Builder()
        with suppress(Decline):
            if form is not but and form(node, b) is not None:
                node = next((new for new in b.nodes if new.op == node.op), node)
    return node
