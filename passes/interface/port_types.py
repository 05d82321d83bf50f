"""`--port-type`: gives an input or an output another element type."""

from __future__ import annotations

from collections.abc import Iterator

from surgery.ext import (
    Builder,
    Context,
    Graph,
    Model,
    Phase,
    Type,
    UsageError,
    Value,
    did_you_mean,
    graph_pass,
    integers,
)

from ..order import Bind, Quantize
from ..quantize.conversions import EIGHT_BIT, other_sign
from ..quantizer.ranges import covered_by, type_for
from ..scaled.types import port_type
from .names import Names
from .native import cast, label

_CASTS = {("int64", "int32"), ("float64", "float32"), ("float16", "float32")}


@graph_pass("port-types", Phase.BIND, priority=Bind.PORT_TYPES)
def retype_ports(model: Model, context: Context) -> None:
    """With --port-type, convert an input or an output, or drop the conversion that it had."""
    will_quantize = context.options.quantize in integers.BIAS_TYPES
    for graph, name, value, dtype in _requests(model, context, may_come=will_quantize):
        if not (will_quantize and integers.is_real(value) and dtype in EIGHT_BIT):
            _retype(graph, name, value, dtype, context)


@graph_pass("port-types", Phase.QUANTIZE, priority=Quantize.PORT_TYPES)
def retype_quantized_ports(model: Model, context: Context) -> None:
    """A float port has no scale until the model is quantized."""
    for request in _requests(model, context):
        _retype(*request, context)


def _requests(model: Model, context: Context, may_come: bool = False) -> Iterator[tuple[Graph, str, Value, str]]:
    """`may_come` lets an unknown name pass, since a repair may yet turn state into ports."""
    for name, dtype in context.options.port_types.items():
        found = [(graph, Names(model, graph).find(name, as_output=True)) for graph in model.graphs]
        ports = [(graph, value) for graph, value in found if value and value in (*graph.inputs, *graph.outputs)]
        if not (ports or may_come or name in context.pinned):
            known = [own for graph in model.graphs for own in (*(v.label for v in graph.inputs), *graph.output_names)]
            hint = did_you_mean(name, known) or f" They are: {', '.join(known)}"
            raise UsageError(f"--port-type: '{name}' is not among the model's inputs and outputs.{hint}")
        yield from ((graph, name, value, dtype) for graph, value in ports if value.dtype != dtype)


def _retype(graph: Graph, name: str, value: Value, dtype: str, context: Context) -> None:
    b, is_input = Builder(), value in graph.inputs and name not in graph.output_names
    old, new = value.type, _new_type(name, value, is_input, dtype)
    if is_input:
        value.type = new
        inner = _convert(b, context.model, value, old)
        b.add_to(graph)
        graph.replace_uses(value, inner)
        for user in [user for user, _ in inner.uses if user.op == "tfl.QUANTIZE"]:
            graph.set_input(user, 0, value)
            if value.type == user.output.type and not user.output.is_output:
                graph.replace_uses(user.output, value)
    else:
        is_undone = value.node.op == "tfl.DEQUANTIZE" and new.quant is not None
        result = _convert(b, context.model, value.node.inputs[0] if is_undone else value, new)
        b.add_to(graph)
        graph.outputs = [result if output is value else output for output in graph.outputs]
    for node in b.nodes:
        label(node, f"{name}/{node.output.dtype}", context.model)
    removed = graph.prune() if graph.outputs and new.quant else []
    context.record([node for node in removed if node not in b.nodes], [node for node in b.nodes if node.graph])
    if new.quant:
        context.assume(f"'{name}' is now {new}: a real value is (stored - zero) * scale")


def _new_type(name: str, value: Value, is_input: bool, dtype: str) -> Type:
    if (value.dtype, dtype) in _CASTS or (value.is_quantized and dtype == "float32"):
        return Type(dtype, value.shape)
    near = [user.output for user, _ in value.uses if user.op == "tfl.QUANTIZE"] if is_input else []
    near += value.node.inputs if value.node.op == "tfl.DEQUANTIZE" else []
    model = next((own.type for own in (value, *near) if own.is_quantized and not own.type.is_per_channel), None)
    model = model or port_type(value, is_input)
    if model and dtype in EIGHT_BIT:
        model = model if model.dtype in EIGHT_BIT else type_for(covered_by(model), "int8")
        return (model if model.dtype == dtype else other_sign(model)).with_shape(value.shape)
    if integers.is_real(value) and dtype in EIGHT_BIT:
        raise UsageError(
            f"--port-type {name}={dtype}: the model computes with it in float, so it has no scale. "
            "For a .tflite, --quantize int8 with --data finds one, if the ops next to it have integer kernels. "
            "An image can become uint8 without that, if --pixel-range says what the model takes, such as 0,1"
        )
    raise UsageError(
        f"--port-type {name}={dtype}: it is {value.type}. A quantized port can become int8, uint8 or float32, "
        "a float32 one int8 or uint8, an int64 one int32, and a float64 or float16 one float32"
    )


def _convert(b: Builder, model: Model, x: Value, type: Type) -> Value:
    if x.type.is_stored_like(type):
        return x
    if not (type.quant or x.is_quantized):
        return cast(b, model, x, type.dtype)
    return b.emit("tfl.QUANTIZE" if type.quant else "tfl.DEQUANTIZE", x, types=[type])[0]
