"""`--layout` and `--rename`. They act as the model is bound, so every later step is verified with the new ports."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from surgery.ext import (
    Builder,
    Context,
    Graph,
    Model,
    Node,
    Phase,
    RuleBuilder,
    UsageError,
    Value,
    did_you_mean,
    graph_pass,
    infer_graph,
    pictures,
    rule,
)

from ..order import Bind
from .names import Names
from .native import add_at_port, transposed

# For each layout: the axis of its channels, and the order that leads to it from the other.
_LAYOUTS = {"nhwc": (3, (0, 2, 3, 1)), "nchw": (1, (0, 3, 1, 2))}
_TENSORFLOW_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")


def ports_named(model: Model, name: str, flag: str) -> list[tuple[Graph, str]]:
    """Each entry point that has a port of this name or signature key, with the port's own name."""
    found = []
    for graph in model.graphs:
        names, own = Names(model, graph), graph.port_names
        keyed = [s.inputs.get(name) or s.outputs.get(name) for s in model.signatures if model.graphs[s.graph] is graph]
        value = names.find(name, as_output=True)
        alike = [label for label, port in zip(own, (*graph.inputs, *graph.outputs)) if port is value]
        found += [(graph, label) for label in (name, *keyed, *alike) if label is not None and label in own][:1]
    if not found:
        known = [label for graph in model.graphs for label in graph.port_names]
        hint = did_you_mean(name, known) or f" They are: {', '.join(known)}"
        raise UsageError(f"{flag}: '{name}' is not among the model's inputs and outputs.{hint}")
    return found


@graph_pass("ports", Phase.BIND, priority=Bind.LAYOUTS)
def change_layouts(model: Model, context: Context) -> None:
    """With --layout or --rename, transpose or rename an input or an output."""
    for name, layout in context.options.layouts.items():
        if (wanted := str(layout).lower()) not in _LAYOUTS:
            raise UsageError(f"--layout {name}={layout}: a layout is {' or '.join(_LAYOUTS)}")
        for graph, label in ports_named(model, name, "--layout"):
            _change_layout(model, graph, label, wanted, context)


def _change_layout(model: Model, graph: Graph, label: str, layout: str, context: Context) -> None:
    infer_graph(graph)
    position, (axis, order) = graph.port_names.index(label), _LAYOUTS[layout]
    port, edit = (*graph.inputs, *graph.outputs)[position], graph.edit_of(label)
    if port.rank != 4 and (port.rank is not None or port in graph.inputs):  # an output's may show only later
        advice = "; give it one with --shape" if port.rank is None else ""
        raise UsageError(f"--layout {label}={layout}: it is {port.type}, and a layout is for a shape of rank 4{advice}")
    if edit.order:
        raise UsageError(f"--layout names '{label}' twice")
    found = pictures.channel_axis(port)
    if found == axis:
        return context.warn(f"'{label}' is {layout} already ({port.type}), so --layout left it as it is")
    if found != order[axis]:
        other = next(name for name in _LAYOUTS if name != layout)
        context.assume(f"'{label}' was {other}; the model does not show where its channels are")
    b = Builder()
    if position < len(graph.inputs):
        port.type = port.type.with_shape([(port.shape or ())[at] for at in order])
        inner = transposed(b, model, port, tuple(order.index(at) for at in range(4)))
        add_at_port(b, model, graph, f"{label}/layout", context)
        graph.replace_uses(port, inner)
    else:
        graph.outputs[position - len(graph.inputs)] = transposed(b, model, port, order)
        add_at_port(b, model, graph, f"{label}/layout", context)
    graph.edited_ports[label] = edit._replace(order=order)


@rule("ports", "tf.Transpose", "onnx.Transpose", phase=Phase.SIMPLIFY, quantized=True)
def cancel_new_layout(node: Node, b: RuleBuilder) -> Value | None:
    """Even where the model's own transposes are otherwise left alone, a new layout undoes the one next to it.

    Transpose -> Cast -> Mul -> Transpose back   =>   Cast -> Mul
    """
    if not b.context.options.layouts:
        return None
    between, x = [], node.inputs[0]
    while x.sole_user and _suits_any_layout(x.node):
        between.append(x.node)
        x = x.node.inputs[0]
    first, second = pictures.transposition(x.node), pictures.transposition(node)
    if not (first and second and [first[at] for at in second] == sorted(first)):
        return None
    x = x.node.inputs[0]
    for step in reversed(between):
        (x,) = b.emit(step.op, x, *step.inputs[1:], types=[step.output.type.with_shape(x.shape)], **step.attrs)
    return x


def _suits_any_layout(node: Node) -> bool:
    is_elementwise = node.hub_op in (*pictures.ARITHMETIC, "tf.Cast", "tfl.QUANTIZE", "tfl.DEQUANTIZE")
    is_uniform = all(v.const is not None and v.const.size == 1 and v.const.ndim <= 4 for v in node.inputs[1:])
    return is_elementwise and is_uniform and not any(v.type.is_per_channel for v in (*node.inputs, *node.outputs))


@graph_pass("ports", Phase.BIND, priority=Bind.NAMES)
def rename_ports(model: Model, context: Context) -> None:
    """A port's tensor and its signature key both get the new name."""
    keys = {key for signature in model.signatures for key in (*signature.inputs, *signature.outputs)}
    for old, new in context.options.renames.items():
        if not isinstance(new, str) or not new or not new.isprintable():
            raise UsageError(f"--rename takes OLD=NEW, and {new!r} cannot be a name")
        if context.target.dialect == "tf" and not _TENSORFLOW_NAME.fullmatch(new):
            raise UsageError(f"--rename {old}={new}: a name in a .pb has only letters, digits and the signs _ . / -")
        for graph, label in ports_named(model, old, "--rename"):
            others = [own for own in graph.port_names if own != label]
            taken = {name.removesuffix(":0") for own in others for name in (own, *graph.edit_of(own).old_names)}
            holder = Names(model, graph).find(new) if new in keys else None
            if new.removesuffix(":0") in taken or holder not in (None, Names(model, graph).find(label)):
                raise UsageError(f"--rename {old}={new}: another input or output has, or had, that name")
            _rename(model, graph, label, new)
            model.path = None  # the file has other ports
            context.record()


def _rename(model: Model, graph: Graph, label: str, new: str) -> None:
    edit = graph.edited_ports.pop(label, None) or graph.edit_of(label)
    old_names = [*edit.old_names, label]

    def renamed(keys: Mapping[str, str]) -> dict[str, str]:
        old_names.extend(key for key, name in keys.items() if name == label)
        return dict((new, new) if name == label else (key, name) for key, name in keys.items())

    for position, signature in enumerate(model.signatures):
        if model.graphs[signature.graph] is graph:
            inputs, outputs = renamed(signature.inputs), renamed(signature.outputs)
            model.signatures[position] = replace(signature, inputs=inputs, outputs=outputs)
    for value in graph.inputs:
        if value.label == label:
            value.name = value.node.name = new
            value.node.source = (value.node.source[0], new)
    graph.output_names = [new if name == label else name for name in graph.output_names]
    graph.edited_ports[new] = edit._replace(old_names=tuple(old_names))
