"""`--port-type NAME=uint8` for a float image: the app hands over the pixels' bytes as they are."""

from __future__ import annotations

import numpy as np

from surgery.ext import (
    INPUT,
    Builder,
    Context,
    Graph,
    Model,
    Node,
    Phase,
    Quant,
    Type,
    UsageError,
    Value,
    graph_pass,
    pictures,
)

from ..decompose.probing import accepts
from ..order import Bind, Fuse, Quantize
from .names import Names
from .native import add_at_port, cast, scaled

_EXACT = 1e-4  # of a step: what float32 constants such as 1/255 leave over


@graph_pass("port-types", Phase.BIND, priority=Bind.PIXELS)
def take_bytes(model: Model, context: Context) -> None:
    """With --port-type, convert an input or an output, or drop the conversion that it had."""
    stated = context.options.pixel_range
    for name in [name for name, dtype in context.options.port_types.items() if dtype == "uint8"]:
        for graph in model.graphs:
            x = Names(model, graph).find(name)
            if x not in graph.inputs or x.dtype != "float32":
                continue
            if stated is not None or (x.rank in (3, 4) and pictures.takes_bytes(x)):
                _take_bytes(model, graph, x, pictures.pixel_range((0, 255) if stated is None else stated), context)


def _take_bytes(model: Model, graph: Graph, x: Value, pixels: pictures.Pixels, context: Context) -> None:
    axis = pictures.channel_axis(x) if x.rank == 4 else None
    if len(pixels.scale) > 1 and (axis is None or (x.shape or ())[axis] != len(pixels.scale)):
        raise UsageError(f"--pixel-range {context.options.pixel_range} is for colour images; '{x.label}' is {x.type}")
    b, uses, numbers = Builder(), x.uses, pixels.along(axis or 0, 4)
    x.type = Type("uint8", x.shape)
    real = scaled(b, model, cast(b, model, x, "float32"), *numbers)
    add_at_port(b, model, graph, f"{x.label}/pixels", context)
    for user, slot in uses:
        graph.set_input(user, slot, real)
    graph.outputs = [real if y is x else y for y in graph.outputs]
    graph.edited_ports[x.label] = graph.edit_of(x.label)._replace(pixels=numbers)
    context.assume(
        f"'{x.label}' now takes each pixel's byte, 0 to 255, where it took floats {pixels.text} (--pixel-range)"
    )


def _byte_inputs(model: Model) -> list[tuple[Graph, Value]]:
    return [(graph, x) for graph in model.graphs for x in graph.inputs if graph.edit_of(x.label).pixels]


@graph_pass("port-types", Phase.FUSE, priority=Fuse.PIXEL_SCALES)
def take_over_scaling(model: Model, context: Context) -> None:
    """A .tflite input has a scale and a whole zero point, which stand for as much of the arithmetic as they can.

    uint8 input -> Cast -> Sub 128 -> Mul 1/128   =>   uint8 input with scale 1/128 and zero point 128 -> DEQUANTIZE
    """
    for graph, x in _byte_inputs(model) if context.target.dialect == "tfl" else ():
        moved = [x, *(step.node.output for step in pictures.opening_steps(x))]
        widening = moved[-1].sole_user
        if widening is None or widening.hub_op != "tf.Cast":
            continue
        steps = [pictures.Step(widening, np.ones(()), np.zeros(())), *pictures.opening_steps(widening.output)]
        count, quant = max((at + 1, quant) for at, step in enumerate(steps) if (quant := _exactly(step)))
        b = Builder()
        if not accepts(context.target, _dequantizing(moved[-1].type._replace(quant=quant))):
            continue
        for value in moved:
            value.type = value.type._replace(quant=quant)
        (real,) = b.emit("tfl.DEQUANTIZE", moved[-1], types=[widening.output.type])
        real.node.name, real.node.source = widening.name, widening.source
        b.add_to(graph)
        graph.replace_uses(widening.output, real)
        idle = [step.node for step in steps[1:count] if step.node.hub_op in pictures.ARITHMETIC]
        for node in idle:
            graph.replace_uses(node.output, next(value for value in node.inputs if value.const is None))
        context.record(graph.remove_if_unused([widening, *idle]), b.nodes)


def _exactly(step: pictures.Step) -> Quant | None:
    if step.scale.size > 1 or step.offset.size > 1 or not 0 < (scale := step.scale.item()) < np.inf:
        return None
    zero = -step.offset.item() / scale
    is_whole = -0.5 < zero < 255.5 and abs(zero - round(zero)) < _EXACT
    return Quant((float(np.float32(scale)),), (round(zero),)) if is_whole else None


def _dequantizing(type: Type) -> Node:
    return Node("tfl.DEQUANTIZE", Node(INPUT, (), [type]).outputs, [Type("float32", type.shape)])


@graph_pass("port-types", Phase.QUANTIZE, priority=Quantize.PORT_TYPES)
def requantize_bytes(model: Model, context: Context) -> None:
    """uint8 input -> DEQUANTIZE -> QUANTIZE   =>   uint8 input -> QUANTIZE"""
    for graph, x in _byte_inputs(model):
        bytes_ = [x, *(step.node.output for step in pictures.opening_steps(x))][-1]
        if (widening := bytes_.sole_user) and widening.op == "tfl.DEQUANTIZE":
            for user, slot in widening.output.uses:
                if user.op == "tfl.QUANTIZE":
                    graph.set_input(user, slot, bytes_)
            context.record(graph.remove_if_unused([widening]))
