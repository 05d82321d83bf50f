"""CAST from and to 8-bit types, done by DEQUANTIZE and QUANTIZE with scale 1."""

from __future__ import annotations

from surgery.ext import (
    FLOATS,
    INPUT,
    Context,
    Graph,
    Model,
    Node,
    Phase,
    Quant,
    Quirk,
    RuleBuilder,
    Type,
    Value,
    graph_pass,
    quantized_as,
    rule,
)

from ..decompose.probing import accepts
from ..order import Fuse
from .conversions import EIGHT_BIT

_WHOLE_NUMBERS = Quant((1.0,), (0,))


def _only_moved_and_cast(start: Value) -> tuple[list[Value], list[Node]] | None:
    """The values that hold the elements of `start`, and the casts that read them; None if anything else does."""
    values, casts = [start], []
    for value in values:
        if value.is_output:
            return None
        for user in dict.fromkeys(user for user, _ in value.uses):
            if user.op == "tf.Cast":
                casts.append(user)
            elif user.spec and user.spec.moves_data and user.data_inputs() == [value]:
                values += user.outputs
            elif user.op != "tf.Shape":
                return None
    return values, casts


def _label_inputs(graph: Graph, context: Context) -> None:
    for value in graph.inputs:
        found = _only_moved_and_cast(value) if value.dtype in EIGHT_BIT and not value.type.quant else None
        if not found or not found[1]:
            continue
        labelled = Node(INPUT, (), [value.type._replace(quant=_WHOLE_NUMBERS)]).output
        casts = [Node("tfl.CAST", cast.inputs, [cast.output.type]) for cast in found[1]]
        widening = Node("tfl.DEQUANTIZE", [labelled], [Type("float32", value.shape)])
        is_needed = "cast-to-dequantize" in context.requested or not all(accepts(context.target, c) for c in casts)
        if is_needed and accepts(context.target, widening):
            for held in found[0]:
                held.type = held.type._replace(quant=_WHOLE_NUMBERS)
            context.assume(f"the input '{value.label}' now has scale 1 and zero point 0, which keeps its values")
            context.record()


@graph_pass("cast-to-dequantize", Phase.FUSE, priority=Fuse.INPUT_SCALES)
def label_inputs(model: Model, context: Context) -> None:
    """Read 8-bit data with DEQUANTIZE where the target has no CAST for it.

    int8 input -> Reshape -> Cast   =>   int8 input with scale 1 -> Reshape -> DEQUANTIZE
    """
    for graph in model.graphs if context.target.dialect == "tfl" else ():
        _label_inputs(graph, context)


def _relabels(b: RuleBuilder) -> bool:
    """TFLite Micro's RESHAPE copies bytes whatever their parameters. Delegates need those to be equal."""
    return Quirk.BYTEWISE_RESHAPE in b.target.quirks and b.target.has("tfl.RESHAPE")


def _relabelled(b: RuleBuilder, x: Value, quant: Quant | None) -> Value:
    return b.emit("tfl.RESHAPE", x, list(x.static_shape()), types=[x.type._replace(quant=quant)])[0]


@rule("cast-to-dequantize", "tf.Cast", quantized=True)
def cast_to_dequantize(node: Node, b: RuleBuilder) -> Value | None:
    """Read 8-bit data with DEQUANTIZE where the target has no CAST for it."""
    (x,) = node.inputs
    if x.dtype in EIGHT_BIT and x.type.quant != _WHOLE_NUMBERS and _relabels(b):
        x = _relabelled(b, x, _WHOLE_NUMBERS)
    quant = x.type.quant
    if quant is None or quant.per_channel or b.target.dialect != "tfl":
        return None
    # CAST gives the stored numbers, so the parameters must be undone.
    (scale,), (zero_point,) = quant.scale, quant.zero_point
    numbers = b.op("tfl.DEQUANTIZE", x)
    if scale != 1:
        numbers = b.op("tf.Mul", numbers, 1 / scale)
    if zero_point:
        numbers = b.op("tf.Add", numbers, zero_point)
    if scale != 1 and node.output.dtype not in FLOATS:
        numbers = b.op("tf.Round", numbers)
    if node.output.dtype in EIGHT_BIT:
        numbers = b.cast(numbers, "int32")  # from an integer a cast wraps around; from a float it is undefined
    return b.cast(numbers, node.output.dtype)


@rule("cast-to-quantize", "tf.Cast")
def cast_to_quantize(node: Node, b: RuleBuilder) -> Value | None:
    """Make uint8 data with QUANTIZE where the target has no CAST for it."""
    (x,) = node.inputs
    if node.output.dtype != "uint8" or not _relabels(b):
        return None
    numbers = b.cast(x, "float32")
    if x.dtype in FLOATS:
        numbers = b.op("tf.Floor", numbers)  # out of range, the cast is undefined
    elif x.dtype != "bool":
        numbers = b.op("tf.FloorMod", numbers, 256)  # integers wrap around
        b.note("warning", "a cast to uint8 now goes through float32, which holds whole numbers only up to 2^24")
    return _relabelled(b, quantized_as(b, numbers, Type("uint8", None, _WHOLE_NUMBERS)), None)
