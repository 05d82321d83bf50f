"""What a .tflite can do without. Equal constants need no pass: the writer stores them once."""

from __future__ import annotations

from surgery.ext import INPUT, Context, Model, Node, Phase, Role, RuleBuilder, Runs, Value, graph_pass, rule

from ..decompose.probing import accepts
from ..order import Finish
from ..simplify.algebra import is_all

_COST_OF_AN_OP = 256


@graph_pass("save-flash", Phase.FINISH, runs=Runs.ON_REQUEST, priority=Finish.NAMES, role=Role.SAVES_FLASH)
def drop_inner_names(model: Model, context: Context) -> None:
    """Leave out the names of a .tflite's inner tensors, and compute a loop's blank buffers instead of storing them."""
    if context.target.dialect != "tfl":
        return
    ports = {value for graph in model.graphs for value in (*graph.inputs, *graph.outputs)}
    named = [value for node in model.walk() for value in node.outputs if value not in ports]
    for value in named:
        value.name = ""
        if value.node.name == value.node.source[1] and value.node.op != INPUT:
            value.node.name += "/unnamed"  # the writer falls back on the name that a node has in the user's file
    if named:
        context.record()


@rule(
    "save-flash",
    "while",
    quantized=True,
    phase=Phase.FINISH,
    runs=Runs.ON_REQUEST,
    priority=Finish.COPIES,
    role=Role.SAVES_FLASH,
)
def fill_at_run_time(node: Node, b: RuleBuilder) -> list[Value] | None:
    """The buffer then takes RAM once more, so it stays in the file if there is a budget for that."""

    def filled(value: Value) -> Value:
        if value.const is None or value.const.nbytes < _COST_OF_AN_OP or not is_all(value, value.const.flat[0]):
            return value
        operands = [b.const(value.shape), b.const(value.const.flat[0], value.type)]
        fill = Node("tfl.FILL", operands, [value.type])  # not through the builder, which would fold it
        if not accepts(b.target, fill):
            return value
        b.nodes.append(fill)
        return fill.output

    if b.target.dialect != "tfl" or b.context.options.ram is not None:
        return None
    operands = list(map(filled, node.inputs))
    return None if operands == list(node.inputs) else b.copy(node, operands)
