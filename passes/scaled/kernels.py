"""Builds a tensor that the source rounds to 8 bits from integer kernels, as far back as the source has scales."""

from __future__ import annotations

from typing import Any

import numpy as np

from surgery.ext import (
    Array,
    Decline,
    FusesActivation,
    Layer,
    Node,
    RuleBuilder,
    Type,
    Value,
    bias_quant,
    integers,
    is_channels_first,
    quantized_as,
)

from ..decompose.forms import ACTIVATION
from ..quantize.conversions import other_sign
from ..quantizer.curves import Stretch
from ..quantizer.lookup import look_up, way_to_look_up
from ..quantizer.ranges import Interval, covered_by, type_for
from .conversions import PICKING
from .grids import grid_of

Scaling = integers.Scaling
_CLAMPS = {"tf.Relu": ("RELU", np.inf), "tf.Relu6": ("RELU6", 6)}
# A kernel that dictates its result's scale is followed by a second rounding. Its steps may be this much coarser.
_COARSER = 4
_BIAS_ROOM = 2**30
_LONGEST_STRETCH = 32


def signed_as(type: Type, dtype: str) -> Type:
    return type if type.dtype == dtype else other_sign(type)


def _step(type: Type) -> float:
    assert type.quant is not None
    return type.quant.scale[0]


def _is_picking(node: Node) -> bool:
    return node.op in (*PICKING, "tf.Pad") and not is_channels_first(node)


class Kernels:
    """`dtype` is the one 8-bit type in which the whole model computes. Private methods decline if they cannot."""

    def __init__(self, b: RuleBuilder, dtype: str) -> None:
        self._b, self._dtype = b, dtype

    def rounded(self, x: Value, type: Type) -> Value:
        """A float tensor in a quantized type. What has no integer form stays in float, in front of a QUANTIZE."""
        b, type = self._b, type.with_shape(x.shape)
        assert type.quant is not None
        if x.const is not None:
            return b.const(type.quant.quantize(x.const, type.dtype), type)
        try:
            result = self._exact(x) or self._computed(x, type)
        except Decline:
            result = self._looked_up(x, type) or x
        return quantized_as(b, result, type)

    def _looked_up(self, x: Value, type: Type) -> Value | None:
        """Any function of one 8-bit tensor is a table of 256 entries.

        DEQUANTIZE -> Mul -> Add -> Quantize   =>   CAST -> ADD(128) -> GATHER
        """
        b, (nodes, sources) = self._b, _pointwise_stretch(x)
        stored = self._exact(sources[0]) if nodes and len(sources) == 1 and sources[0].shape == x.shape else None
        if stored is None or not way_to_look_up(stored, b.target, "int8"):
            return None
        function = Stretch(sources[0], nodes)
        if np.isnan(function(np.linspace(*covered_by(stored.type), 256))).any():
            return None
        stored = quantized_as(b, stored, signed_as(stored.type, "int8"))
        return look_up(b, stored, function, signed_as(type, "int8"), b.target)

    def _exact(self, x: Value) -> Value | None:
        """The integers that a float tensor consists of, if it was only picked from dequantized ones."""
        node = x.node
        if node.op == "tfl.DEQUANTIZE" and node.inputs[0].is_quantized:
            return node.inputs[0]
        computed = [value for value in node.data_inputs() if value.const is None] if _is_picking(node) else []
        if node.op in _CLAMPS:
            computed = [node.inputs[0]]
        found = {value: own for value in computed if (own := self._exact(value))}
        types = {own.type.with_shape(None) for own in found.values()}
        if len(types) != 1 or found.keys() != set(computed):
            return None
        (type,) = types
        if node.op in _CLAMPS:
            return self._clamped(found[computed[0]], node.op)
        constants = [value for value in node.data_inputs() if value.const is not None]
        if not all(_holds(type, value.constant(), node) for value in constants):
            return None
        return self._picked(x, found | {value: self.rounded(value, type) for value in constants}, type)

    def _picked(self, x: Value, data: dict[Value, Value], type: Type) -> Value:
        b, node = self._b, x.node
        if node.op in ("tf.Maximum", "tf.Minimum"):
            bounds, is_floor = np.iinfo(type.dtype), node.op == "tf.Maximum"
            for kept, bound in (node.inputs, node.inputs[::-1]):
                if data[bound].const == (bounds.min if is_floor else bounds.max) if bound.shape == () else False:
                    return data[kept]
        if node.op == "tf.MaxPool":
            pool = self._builtin(node)
            if pool.inputs[0] is not node.inputs[0]:
                raise Decline("it is padded")
            node = pool
        types = [type.with_shape(value.shape) for value in node.outputs]
        return b.emit(node.op, *(data.get(value, value) for value in node.inputs), types=types, **node.attrs)[x.index]

    def _clamped(self, x: Value, op: str, is_new: bool = False) -> Value:
        (function, top), (low, high), slack = _CLAMPS[op], covered_by(x.type), _step(x.type) / 2
        if low > -slack and high < top + slack:
            return x
        if (
            is_new
            and x.node.graph is None
            and x.node.trait(FusesActivation) is not None
            and x.node[ACTIVATION] == "NONE"
        ):
            return self._b.like(x.node, x.node.op, *x.node.inputs, **{**x.node.attrs, ACTIVATION: function})[0]
        return self._b.emit(f"tfl.{function}", x, types=[x.type])[0]

    def _computed(self, x: Value, type: Type) -> Value:
        node = x.node
        if x.node.graph and x.sole_user is None:
            raise Decline("it is needed in float as well")
        if node.op in _CLAMPS:
            return self._clamped(self.rounded(node.inputs[0], type), node.op, is_new=True)
        if _is_picking(node) and len(node.outputs) == 1:  # picking and rounding commute
            return self._picked(x, {value: self.rounded(value, type) for value in node.data_inputs()}, type)
        source, offset = _without_offsets(x)
        if source.node.op == "tf.ConcatV2" or source.node.trait(Layer) is not None:
            return self._biased(source, offset, type)
        if source is not x:
            return self._kernel(self._builtin(self._b.op("tf.Add", source, offset).node), type)
        return self._kernel(self._builtin(node), type)

    def _builtin(self, node: Node) -> Node:
        """The float builtin for a node."""
        if node.op.startswith("tfl."):
            return node
        if node.op == "tf.MatMul" and node.inputs[1].const is None:  # FULLY_CONNECTED takes no second zero point
            return self._b.like(
                node, "tfl.BATCH_MATMUL", *node.inputs, adj_x=node["transpose_a"], adj_y=node["transpose_b"]
            )[0].node
        lowered = self._b.lower(node) if node.op.startswith(("tf.", "nn.")) else None
        if not lowered or len(lowered) > 1 or lowered[0].node.graph or not lowered[0].node.op.startswith("tfl."):
            raise Decline("it is not one builtin")
        return lowered[0].node

    def _operand(self, x: Value) -> Value:
        if found := self._exact(x):
            return found
        raise Decline("the source gives it no scale")

    def _biased(self, x: Value, offset: Array, type: Type) -> Value:
        """A layer's result plus a constant. The groups of a convolution each take their part of it."""
        channels, type = (x.shape or [None])[-1], type.with_shape(x.shape)
        if not channels or offset.size not in (1, channels) or offset.size != (offset.shape or [1])[-1]:
            raise Decline("that is no bias")
        offset = np.broadcast_to(offset.ravel(), channels)
        if x.node.op != "tf.ConcatV2":
            node = self._builtin(x.node)
            layer = node.trait(Layer)
            if layer and layer.bias:
                return self._layer(node, layer, offset, type)
            if offset.any():
                raise Decline("it takes no bias")
            return self._kernel(node, type)
        parts = x.node.data_inputs()
        if x.node["axis"] not in (-1, x.static_rank() - 1) or not all(part.node.trait(Layer) for part in parts):
            raise Decline("these are not the groups of a layer")
        offsets = np.split(offset, np.cumsum([(part.shape or [0])[-1] or 0 for part in parts]))
        return self._picked(x, {part: self._biased(part, own, type) for part, own in zip(parts, offsets)}, type)

    def _layer(self, node: Node, layer: Layer, offset: Array, type: Type) -> Value:
        b, x = self._b, self._operand(node.inputs[layer.data])
        grid = grid_of(node.inputs[layer.weights].constant(), layer.channel_axes[0])
        if grid is None or integers.scaling(node) is None or layer.bias is None:
            raise Decline("its weights are not 8-bit")
        is_rounded_anew = self._dtype == "int8" and not grid.is_centred
        weights = b.const(*(grid.centred() if is_rounded_anew else grid).stored(self._dtype))
        quant, old = bias_quant(x, weights), node.operand(layer.bias)
        steps = np.rint((offset + (old.constant() if old else 0)) / np.array(quant.scale))
        if not np.abs(steps).max() < _BIAS_ROOM or (self._dtype == "uint8" and quant.per_channel):
            raise Decline("the kernel cannot hold its bias or its scales")
        if is_rounded_anew:
            b.note("inexact", "some weights were rounded anew, since int8 kernels take only those from -127 to 127")
        operands = dict(enumerate(node.inputs)) | {layer.data: x, layer.weights: weights}
        operands[layer.bias] = b.const(steps, Type("int32", None, quant))
        return self._emit(node, [operands[at] for at in sorted(operands)], type)

    def _kernel(self, node: Node, type: Type) -> Value:
        scaling = integers.scaling(node)
        if scaling not in (Scaling.OWN, Scaling.AVERAGED) or not any(map(integers.is_real, node.inputs)):
            raise Decline("it has no integer form")
        operands = [
            x if not integers.is_real(x) else self._operand(x) if x.const is None else self._constant(x, node, type)
            for x in node.inputs
        ]
        fixed, own = integers.fixed_quant(node, "int8"), type
        if fixed or scaling is Scaling.AVERAGED:
            own = signed_as(Type("int8", None, fixed), self._dtype) if fixed else operands[0].type
        if _step(own) > _COARSER * _step(type):
            raise Decline("the kernel's steps are too coarse")
        return self._emit(node, operands, own)

    def _constant(self, x: Value, reader: Node, result: Type) -> Value:
        array = x.constant()
        if grid := grid_of(array):
            return self._b.const(*grid.stored(self._dtype))
        if reader.op in ("tfl.ADD", "tfl.SUB") and np.isfinite(array).all():
            type = signed_as(type_for(Interval(float(array.min()), float(array.max())), "int8"), self._dtype)
            if _step(type) <= _step(result):
                return self.rounded(x, type)
        raise Decline("its constant is not 8-bit")

    def _emit(self, node: Node, operands: list[Value], type: Type) -> Value:
        options: dict[str, Any] = integers.integer_options(node, self._dtype)
        return self._b.emit(node.op, *operands, types=[type.with_shape(node.output.shape)], **options)[0]


def _holds(type: Type, array: Array, reader: Node) -> bool:
    """Whether a type has a constant's values. A bound may also lie outside it, where it does nothing."""
    assert type.quant is not None
    low, high = covered_by(type)
    array = np.maximum(array, low) if reader.op == "tf.Maximum" else array
    array = np.minimum(array, high) if reader.op == "tf.Minimum" else array
    return bool(np.allclose(type.quant.dequantize(type.quant.quantize(array, type.dtype)), array, 0, _step(type) / 100))


def _pointwise_stretch(x: Value) -> tuple[list[Node], list[Value]]:
    """The float ops before a tensor that work on single elements and numbers, in order, and the tensors they read."""
    found: dict[Value, bool] = {}

    def visit(value: Value, depth: int) -> None:
        node, spec = value.node, value.node.spec
        if value in found or value.const is not None:
            return
        is_inner = bool(spec and spec.elementwise and node.op.startswith(("tf.", "nn."))) and all(
            integers.is_real(own) and (own.const is None or own.const.size == 1) for own in node.inputs
        )
        is_inner &= depth < _LONGEST_STRETCH
        for own in node.inputs if is_inner else ():
            visit(own, depth + 1)
        found[value] = is_inner

    visit(x, 0)
    return [v.node for v, is_inner in found.items() if is_inner], [v for v, is_inner in found.items() if not is_inner]


def _without_offsets(x: Value) -> tuple[Value, Array]:
    """A tensor before the constants that are added to it, and their sum."""
    offset = np.zeros((), np.float32)
    while x.node.op in ("tf.Add", "tf.BiasAdd") and not is_channels_first(x.node):
        source, term = sorted(x.node.inputs, key=lambda value: value.const is not None)
        is_shared = source.node.op != "tfl.DEQUANTIZE" and source.sole_user is None
        if term.const is None or source.shape != x.shape or is_shared:
            break
        x, offset = source, np.asarray(offset + term.const)
    return x, offset
