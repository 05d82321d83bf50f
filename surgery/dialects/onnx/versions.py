"""The same op as another opset spells it.

The schemas say which arguments moved, and which attributes came or went. `_CHANGES` says where the meaning changed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import Decline
from ...ir import FLOATS, Builder, Node, Quant, Type, Value
from .names import CAPTURES, NOTES, OPSET, domain_and_type
from .schemas import Schema, argument, own_schema, paired, schema_of, spelt

Arguments = dict[str, Any]
Change = Callable[[Node, Arguments], None]

# These matter only for element types that the opsets without them lack.
_IDLE = ("round_mode", "saturate", "stash_type")
_CHANGES: dict[str, list[tuple[int, Change]]] = {}


def _changed(op_types: str, opset: int) -> Callable[[Change], Change]:
    """The function adapts a node's arguments to the other side of `opset`, or declines."""

    def enter(change: Change) -> Change:
        for op_type in op_types.split():
            _CHANGES.setdefault(f"onnx.{op_type}", []).append((opset, change))
        return change

    return enter


def _require(holds: object, what: str) -> None:
    if not holds:
        raise Decline(what)


@_changed("GroupNormalization", 21)
@_changed("HammingWindow MeanVarianceNormalization", 29)
@_changed("Resize", 11)
def _computes_otherwise(node: Node, arguments: Arguments) -> None:
    raise Decline("it computes something else")


@_changed("Softmax LogSoftmax Hardmax", 13)
def _last_axis_only(node: Node, arguments: Arguments) -> None:
    """The old op takes all the axes from `axis` on together."""
    last = (node.inputs[0].rank or 0) - 1
    _require(argument(node, "axis") in (-1, last), "it works along the last axis only")
    arguments["axis"] = last


@_changed("ReduceSum", 13)
@_changed("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd", 18)
@_changed("ReduceSumSquare", 18)
def _no_axes_means_all(node: Node, arguments: Arguments) -> None:
    if argument(node, "axes"):
        arguments.pop("noop_with_empty_axes", None)
    else:
        arguments.pop("axes", None)


@_changed("Reshape", 14)
def _no_zero_size(node: Node, arguments: Arguments) -> None:
    shape = node.inputs[1].const
    if shape is not None and shape.all():
        arguments.pop("allowzero", None)


@_changed("Split", 18)
def _sizes_of_parts(node: Node, arguments: Arguments) -> None:
    if arguments.pop("num_outputs", None):
        arguments["split"] = [value.static_shape()[argument(node, "axis")] for value in node.outputs]


@_changed("QuantizeLinear DequantizeLinear", 13)
def _one_scale(node: Node, arguments: Arguments) -> None:
    _require(node.inputs[1].type.size == 1, "it has one scale for the whole tensor")
    arguments.pop("axis", None)


@_changed("QuantizeLinear", 21)
def _type_of_zero_point(node: Node, arguments: Arguments) -> None:
    if node.operand(2) or node.output.dtype == "uint8":
        arguments.pop("output_dtype", None)


@_changed("GridSample", 20)
def _images_only(node: Node, arguments: Arguments) -> None:
    _require(node.inputs[0].rank == 4, "it takes only images")
    mode = argument(node, "mode")
    arguments["mode"] = mode if mode == "nearest" else f"bi{mode}"


@_changed("RoiAlign", 16)
def _unshifted_boxes(node: Node, arguments: Arguments) -> None:
    _require(arguments.pop("coordinate_transformation_mode", "") == "output_half_pixel", "it cannot shift the boxes")


@_changed("DFT", 20)
def _axis_spelt_out(node: Node, arguments: Arguments) -> None:
    arguments.setdefault("axis", node.inputs[0].static_rank() - 2)


@_changed("Mod", 28)
def _no_floored_floats(node: Node, arguments: Arguments) -> None:
    _require(argument(node, "fmod") or node.inputs[0].dtype not in FLOATS, "it floors only integers")


@_changed("Gemm", 29)
def _matrices_only(node: Node, arguments: Arguments) -> None:
    _require(node.inputs[0].rank == 2, "it takes only matrices")


def _gained_values(op_types: str, opset: int, name: str, earlier: str) -> None:
    @_changed(op_types, opset)
    def change(node: Node, arguments: Arguments) -> None:
        _require(name not in arguments or arguments[name] in earlier.split(), f"it has no {name} {arguments.get(name)}")


_gained_values("Pad", 19, "mode", "constant edge reflect")
_gained_values("ScatterND ScatterElements", 18, "reduction", "none add mul")
_gained_values("ScatterND ScatterElements", 29, "reduction", "none add mul max min")
_gained_values(
    "Resize", 19, "coordinate_transformation_mode",
    "align_corners asymmetric half_pixel pytorch_half_pixel tf_crop_and_resize",
)  # fmt: skip


def _named_operands(node: Node, old: Schema, new: Schema) -> Arguments:
    """An operand that was only renamed goes by its other name."""
    named = {}
    for position, (formal, value) in enumerate(paired(old.inputs, node.inputs)):
        other = new.inputs[position].name if position < len(new.inputs) else formal.name
        if not value.is_absent:
            named[formal.name if new.takes(formal.name) or old.takes(other) else other] = value
    return named


def _spelling(node: Node, b: Builder, opset: int) -> tuple[list[Value], dict[str, Any]]:
    old, new, op_type = own_schema(node), schema_of(node.op, opset), domain_and_type(node.op)[1]
    if old is None or new is None:
        raise Decline(f"opset {opset} has no {op_type}")
    is_variadic = CAPTURES in node.attrs or any(formal.is_variadic for formal in old.inputs)
    arguments = {} if is_variadic else _named_operands(node, old, new)
    arguments.update({name: value for name, value in node.attrs.items() if name not in NOTES})
    try:
        for version, change in _CHANGES.get(node.op, ()):
            if min(old.since, new.since) < version <= max(old.since, new.since):
                change(node, arguments)
    except Decline as reason:
        raise Decline(reason.reason.after(f"at opset {opset}, ")) from reason
    for name, default in old.defaults.items():
        if not new.takes(name) and (name in _IDLE or arguments.get(name) == default):
            arguments.pop(name, None)
        elif default is not None and new.defaults.get(name, default) != default:
            arguments.setdefault(name, default)
    if len(paired(new.outputs, node.outputs)) < len(node.outputs):
        raise Decline(f"at opset {opset}, {op_type} has fewer results")
    operands, attrs = spelt(b, node.op, opset, node.inputs if is_variadic else (), arguments)
    return operands, {**{name: value for name, value in node.attrs.items() if name in NOTES}, **attrs}


def is_spelt_alike(node: Node, opset: int) -> bool:
    """Whether a node means the same at another opset, just as it is."""
    old, new = own_schema(node), schema_of(node.op, opset)
    if old is None or new is None or old.since == new.since:
        return old is not None and new is not None
    try:
        operands, attrs = _spelling(node, Builder(), opset)
    except Decline:
        return False
    given = [{at: value for at, value in enumerate(own) if not value.is_absent} for own in (operands, node.inputs)]
    is_same = (name == OPSET or value is node.attrs[name] or value == node.attrs[name] for name, value in attrs.items())
    return given[0] == given[1] and attrs.keys() == node.attrs.keys() and all(is_same)


def respelt(node: Node, b: Builder, opset: int) -> list[Value]:
    """Build a node as another opset spells it, with its name and its notes. Declines if that opset cannot say it."""
    schema = schema_of(node.op, opset)
    if node.op == "onnx.DequantizeLinear" and schema and not schema.takes("axis") and node.inputs[1].type.size != 1:
        return [_per_axis_weights(node, b)]
    operands, attrs = _spelling(node, b, opset)
    twin = node.clone(operands)
    twin.attrs = attrs
    b.nodes.append(twin)
    return list(twin.outputs)


def _per_axis_weights(node: Node, b: Builder) -> Value:
    """As the hub's DEQUANTIZE, whose lowering does without `axis`."""
    weights, scales, zero_points = node.inputs[0].constant(), node.inputs[1].constant(), node.operand(2)
    _require(scales.ndim == 1 and scales.dtype == np.float32, "it has one scale for the whole tensor")
    points = (0,) * scales.size if zero_points is None else tuple(zero_points.constant().tolist())
    quant = Quant(tuple(scales.tolist()), points, argument(node, "axis") % weights.ndim)
    stored = b.const(weights, Type(node.inputs[0].dtype, None, quant))
    b.nodes.append(Node("tfl.DEQUANTIZE", [stored], [node.output.type]))
    return b.nodes[-1].output
