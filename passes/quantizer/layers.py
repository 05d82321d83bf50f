"""The constant operands of integer layers and of the fused LSTM."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from surgery.ext import (
    Array,
    Builder,
    Context,
    Layer,
    Node,
    Quant,
    Recurrent,
    RuleBuilder,
    Type,
    Value,
    bias_quant,
    integers,
)

from ..quantize.weights import dense_to_conv
from .rounding import Rounded, round_weights
from .scales import Scales
from .statistics import weights_key

_BIAS_ROOM = {"int8": 2.0**30, "int16": 2.0**38}
# Channels whose weights differ this much are worth a 1x1 convolution, where only that has a scale for each.
_UNEVEN = 4


class Layers:
    """Rounds each array of weights once, however many nodes share it."""

    def __init__(self, context: Context, scales: Scales) -> None:
        self._context, self._scales = context, scales
        self._rounded: dict[Hashable, Rounded] = {}
        self._least_scales: dict[Hashable, Array] = defaultdict(lambda: np.zeros(1))
        for node in scales.forms:
            layer = node.trait(Layer)
            if layer and layer.bias and (bias := node.operand(layer.bias)):
                self._leave_room(node, node.inputs[layer.data], node.inputs[layer.weights], bias)
            for gate in range(4) if node.op == integers.LSTM else ():
                self._leave_room(node, node.inputs[0], node.inputs[1 + gate], node.inputs[integers.LSTM_BIASES[gate]])

    def operands(self, b: Builder, node: Node, layer: Layer, x: Value) -> dict[int, Value]:
        """A layer's weights and bias, by position, given its quantized data."""
        weights, axis = node.inputs[layer.weights], layer.channel_axes[0]
        if layer.bias is None:  # a matrix product, whose operands have one type
            return {layer.weights: self._matrix(b, weights, x.dtype)}
        rounded = self._round(node, weights, axis, self._has_channel_scales(node, weights))
        stored = b.const(rounded.stored, rounded.type)
        return {layer.weights: stored, layer.bias: _bias(b, node.operand(layer.bias), rounded.shift, x, stored)}

    def lstm_operands(self, b: Builder, node: Node, x: Value) -> dict[int, Value]:
        """The same for a fused LSTM. It also gets the types of its state and of its inner results."""
        rounded = {at: self._round(node, node.inputs[at], 0, False) for at in integers.LSTM_WEIGHTS}
        operands = {at: b.const(own.stored, own.type) for at, own in rounded.items()}
        for gate, at in enumerate(integers.LSTM_BIASES, 1):
            shift = rounded[gate].shift + rounded[gate + 4].shift
            operands[at] = _bias(b, node.inputs[at], shift, x, operands[gate])
        # The cell grows by at most 1 a step. The kernels take a power of two from 8 to 64 as its range.
        cell, hidden = node.trait(Recurrent), self._scales.result_type(node.output)
        steps = (node.inputs[0].shape or [None] * 3)[not node["time_major"]] if cell and not cell.streams else None
        reach = 2 ** math.ceil(math.log2(min(max(min(steps or 64, node["cell_clip"] or 64), 8), 64)))
        states = {integers.LSTM_HIDDEN: hidden, integers.LSTM_CELL: Type("int16", None, Quant((reach / 32768,), (0,)))}
        for at, type in states.items():
            operands[at] = b.emit("tfl.VARIABLE_TENSOR", types=[type.with_shape(node.inputs[at].shape)])[0]
        gates = Type("int16", (0,), Quant((2.0**-12,), (0,)))
        node.attrs["intermediates"] = (*[gates] * 4, hidden.with_shape((0,)))
        return operands

    def _leave_room(self, node: Node, x: Value, weights: Value, bias: Value) -> None:
        dtype = self._scales.dtype_of(node)
        quant = self._scales.shared_type(x, dtype).quant
        assert quant is not None
        least = np.abs(bias.constant().ravel()) / quant.scale[0] / _BIAS_ROOM[dtype]
        key = node.op, weights_key(weights)
        self._least_scales[key] = np.maximum(self._least_scales[key], least)

    def _round(self, node: Node, weights: Value, axis: int, per_channel: bool) -> Rounded:
        key = node.op, weights_key(weights)
        if (key, per_channel) not in self._rounded:
            moments = self._scales.statistics.moments.get(key)
            self._rounded[key, per_channel] = round_weights(
                weights, axis, per_channel, moments, self._least_scales[key]
            )
        return self._rounded[key, per_channel]

    def _matrix(self, b: Builder, weights: Value, dtype: str) -> Value:
        key, largest = (dtype, weights_key(weights)), np.iinfo(dtype).max
        if key not in self._rounded:
            quant = Quant((float(np.float32((np.abs(weights.constant()).max() or 1) / largest)),), (0,))
            type = Type(dtype, None, quant)
            self._rounded[key] = Rounded(quant.quantize(weights.constant(), type.dtype), type, np.zeros(1))
        return b.const(self._rounded[key].stored, self._rounded[key].type)

    def _has_channel_scales(self, node: Node, weights: Value) -> bool:
        if any(value.type.is_per_channel for value in self._scales.forms[node].inputs):
            return True
        if node.op != "tfl.FULLY_CONNECTED":
            return False
        reaches = np.abs(weights.constant()).max(1)
        form = integers.runnable_form(node, self._scales.dtype_of(node), lambda form: True)
        is_uneven = reaches.max() > _UNEVEN * np.quantile(reaches, 0.25)
        return bool(is_uneven and form and dense_to_conv.function(form, RuleBuilder(self._context)))


def _bias(b: Builder, bias: Value | None, shift: Array, x: Value, weights: Value) -> Value:
    quant, dtype = bias_quant(x, weights), integers.BIAS_TYPES[x.dtype]
    steps = (shift + (0 if bias is None else bias.constant().ravel())) / np.array(quant.scale, np.float64)
    room = 2 * _BIAS_ROOM[x.dtype] - 1
    return b.const(np.round(np.clip(steps, -room, room)), Type(dtype, None, quant))
