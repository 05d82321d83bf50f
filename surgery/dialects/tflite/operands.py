"""The real values behind operands that are quantized, half precision or sparse."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from ...errors import Decline
from ...ir import FLOATS, Array, Builder, Node, Quant, Type, Value
from ...rewrite import RuleBuilder
from ...rewrite.context import NoteKind

SPARSE = "tfl.SPARSE_CONSTANT"
_OPAQUE = "tfl.OPAQUE_TENSOR"

# The position of the input, the weights and the bias among a layer's operands.
LAYERS = {
    "tfl.FULLY_CONNECTED": (0, 1, 2),
    "tfl.CONV_2D": (0, 1, 2),
    "tfl.DEPTHWISE_CONV_2D": (0, 1, 2),
    "tfl.TRANSPOSE_CONV": (2, 1, 3),
}

_T = TypeVar("_T")
_derived: dict[int, dict[Hashable, Any]] = {}
_views: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def derived(source: Array, key: Hashable, compute: Callable[[], _T]) -> _T:
    """`compute()`, once per array and key: the steps of an unrolled loop must go on sharing their weights."""
    if id(source) not in _derived:
        _derived[id(source)] = {}
        weakref.finalize(source, _derived.pop, id(source), None)
    known = _derived[id(source)]
    if key not in known:
        known[key] = compute()
    return known[key]


def interned(view: Array) -> Array:
    """The one array object for a view of some memory, by which a writer knows it without reading it."""
    return _views.setdefault((view.__array_interface__["data"][0], view.shape, view.strides, view.dtype), view)


def spread(taps: Array, dilations: tuple[int, ...], zero: int = 0) -> Array:
    """A dilated filter as a plain one, with `zero` between its taps. `dilations` has an entry for each axis."""

    def compute() -> Array:
        result = np.full([(size - 1) * step + 1 for size, step in zip(taps.shape, dilations)], zero, taps.dtype)
        result[tuple(slice(None, None, step) for step in dilations)] = taps
        return result

    return derived(taps, ("spread", dilations, zero), compute)


def note(b: Builder, kind: NoteKind, text: str) -> None:
    """Leave word for the user, if what `b` builds is a repair rather than a step of inference or evaluation."""
    if isinstance(b, RuleBuilder):
        b.note(kind, text)


def optional(node: Node, position: int) -> Value | None:
    """An operand that may be left out, or missing from the end of the list."""
    return node.inputs[position] if position < len(node.inputs) and not node.inputs[position].is_absent else None


def is_quantized(value: Value) -> bool:
    return value.type.quant is not None and value.dtype not in FLOATS


def is_hybrid(node: Node) -> bool:
    """Whether a node computes floats from quantized weights."""
    return node.is_quantized and bool(node.outputs) and node.output.dtype in FLOATS and node.op != "tfl.DEQUANTIZE"


def stored(value: Value) -> Array | None:
    """The contents of a constant, dense or sparse."""
    if value.node.op == "tfl.DENSIFY":
        return stored(value.node.inputs[0])
    return np.asarray(value.node["dense"]()) if value.node.op == SPARSE else value.const


def is_unpacked(value: Value) -> bool:
    """Whether a value is a constant that the runtime dequantizes or widens."""
    return value.node.op == "tfl.DEQUANTIZE" and stored(value.node.inputs[0]) is not None


def dequantized(array: Array, quant: Quant | None) -> Array:
    return derived(array, quant, lambda: quant.dequantize(array) if quant else array.astype(np.float32))


def real(b: Builder, value: Value) -> Value:
    """The float32 that a quantized value stands for; any other value as it is, but dense."""
    if b.keeps_packed and value.node.op == "tfl.DEQUANTIZE" and value.node.inputs[0].const is not None:
        return value
    source = value.node.inputs[0] if is_unpacked(value) else value
    array = stored(source)
    if array is None:
        return b.op("tfl.DEQUANTIZE", value) if is_quantized(value) else value
    if source is not value or is_quantized(value):
        return b.const(dequantized(array, source.type.quant))
    return value if value.const is not None else b.const(array, value.type)


def hybrid_weights(b: Builder, value: Value) -> Value:
    """Weights as hybrid kernels read them: signed and symmetric, even if an old converter labelled them uint8."""
    quant, array = value.type.quant, stored(value)
    if quant is None or array is None or value.dtype in FLOATS:
        return value
    symmetric = quant._replace(zero_point=(0,) * len(quant.scale))
    if value.dtype != "uint8":
        return b.const(array, value.type._replace(quant=symmetric))
    return b.const(derived(array, "signed", lambda: np.frombuffer(array.tobytes(), np.int8).reshape(array.shape)),
                   Type("int8", None, symmetric))  # fmt: skip


def bias_quant(x: Value, weights: Value) -> Quant:
    """Integer kernels add the bias to their sums, whatever parameters its tensor has."""
    if x.type.quant is None or weights.type.quant is None:
        raise Decline("its input and its weights are not both quantized")
    scales = np.float32(x.type.quant.scale[0]) * np.array(weights.type.quant.scale, np.float32)
    return Quant(tuple(scales.tolist()), (0,) * len(scales))


def real_operands(b: Builder, node: Node) -> list[Value]:
    """A node's operands as its kernel understands them, in float."""
    if any(value.node.op == _OPAQUE for value in node.data_inputs()):
        raise Decline("its weights are quantized in blocks, or stored outside the file")
    operands = list(node.inputs)
    if is_hybrid(node):
        operands = [hybrid_weights(b, value) for value in operands]
    elif node.op in LAYERS and node.is_quantized:
        x, weights, position = LAYERS[node.op]
        bias = optional(node, position)
        if bias is not None and bias.const is not None and bias.dtype not in FLOATS:
            operands[position] = b.const(bias.const, Type(bias.dtype, None, bias_quant(operands[x], operands[weights])))
    data = node.data_inputs()
    return [real(b, value) if old in data else value for old, value in zip(node.inputs, operands)]


def stored_alike(first: Type, second: Type) -> bool:
    """Whether equal stored elements mean the same in both types."""
    return (first.dtype, first.quant) == (second.dtype, second.quant)


def quantized_as(b: Builder, value: Value, wanted: Type) -> Value:
    """A float or quantized value in the element type and with the parameters of `wanted`, if that is quantized."""
    if wanted.quant is None or wanted.dtype in FLOATS or stored_alike(value.type, wanted):
        return value
    return b.emit("tfl.QUANTIZE", value, types=[wanted.with_shape(value.shape)])[0]
