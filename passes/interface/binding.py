"""The model flags, and the defaults that stand in for them."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from surgery.ext import (
    Context,
    Graph,
    Model,
    ModelError,
    Phase,
    Quirk,
    Refusal,
    UsageError,
    Value,
    did_you_mean,
    graph_pass,
)

from ..control.functions import inline_functions
from ..order import Bind, Finish, Structure
from ..training.editing import forget_input
from ..training.handles import share_predicates
from .cutting import cut_at, drop_unreachable, feed_piped_defaults
from .names import Names
from .outputs import likely_outputs
from .shapes import forget_declared_shapes, give_shape, settle_shapes
from .values import revive_frozen_state, set_tensor, set_tflite_variable, take_initial_state

_LISTED_CANDIDATES = 12


@graph_pass("cut", Phase.BIND, priority=Bind.INTERFACE)
def bind_interface(model: Model, context: Context) -> None:
    """Keep one signature, choose the outputs, cut at --inputs and --outputs, and drop what is left unreachable."""
    bindings = context.bindings
    if model.found_checkpoint:
        context.assume(f"--checkpoint {model.found_checkpoint}, which lies beside the model")
    _choose_graphs(model, context)
    named = [*bindings.inputs, *bindings.outputs, *bindings.values]
    if model.dialect == "tf" and model.functions and not all(map(Names(model, model.graph).find, named)):
        inline_functions.function(model, context)
    for graph in model.graphs if model.dialect == "tf" else ():
        share_predicates(graph)
    _choose_outputs(model, model.graph, context)
    _cut_and_shape(model, context)
    _set_values(model, context)
    is_cut = bool(bindings.inputs or bindings.outputs)
    for graph in model.graphs:
        if model.dialect == "tf":
            feed_piped_defaults(graph, context)
            take_initial_state(model, graph, context)
        drop_unreachable(model, graph, is_cut, context)
        if model.dialect == "tf":
            revive_frozen_state(model, graph)
        if is_cut or model.dialect == "tf":
            _check_cuts(graph)
            _drop_unused_inputs(model, graph, context, is_news=bool(model.signatures) and not is_cut)
        settle_shapes(model, graph, context)
    if is_cut:
        _update_signatures(model)


@graph_pass("drop-unused", Phase.STRUCTURE, priority=Structure.UNUSED_INPUTS)
def drop_unused(model: Model, context: Context) -> None:
    """Remove the nodes that no output needs, and the placeholders that only training read."""
    for graph in model.graphs if model.dialect == "tf" else ():
        _drop_unused_inputs(model, graph, context, is_news=True)


@graph_pass("drop-unused", Phase.FINISH, priority=Finish.SHARED_WEIGHTS)
def drop_unread_inputs(model: Model, context: Context) -> None:
    """Folding may leave an input unread, and some runtimes then fail on every run."""
    if Quirk.NEEDS_INPUTS_READ not in context.target.quirks:
        return
    drop_unused.function(model, context)
    for value in model.graph.inputs:
        if not value.is_used:
            raise Refusal(
                f"{context.target.name} cannot run a model with an input that nothing reads. "
                f"No output depends on '{value.label}'; remove it with --set {shlex.quote(value.label + '=0')}."
            )


def _drop_unused_inputs(model: Model, graph: Graph, context: Context, is_news: bool) -> None:
    """Those that the user named stay."""
    named = {spelling for name in context.bindings.inputs for spelling in (name, name.removesuffix(":0"))}
    for value in list(graph.inputs):
        if not (graph.successors(value.node) or value.is_output or value.label in named):
            forget_input(model, graph, value)
            graph.discard([value.node])
            context.record([value.node], name="drop-unused")
            if is_news:
                context.assume(f"'{value.label}' is no longer an input, since no output depends on it")


def _choose_graphs(model: Model, context: Context) -> None:
    bindings, keys = context.bindings, [signature.key for signature in model.signatures]
    if bindings.signature is not None:
        if bindings.signature not in keys:
            offered = f"It has: {', '.join(keys)}" if keys else "It has none"
            hint = did_you_mean(bindings.signature, keys)
            raise UsageError(f"--signature: '{bindings.signature}' was not found in the model.{hint} {offered}")
        model.signatures = [model.signatures[keys.index(bindings.signature)]]
        _keep_graph(model, model.signatures[0].graph, context)
        return
    cuts = [*bindings.inputs, *bindings.outputs]
    if len(model.graphs) == 1 or (model.dialect == context.target.dialect == "tfl" and not cuts):
        return
    holding = (at for at, graph in enumerate(model.graphs) if all(map(Names(model, graph).find, cuts)))
    _keep_graph(model, next(holding, 0), context)
    if model.signatures:
        others = ", ".join(key for key in keys if key != model.signatures[0].key)
        context.assume(f"--signature {shlex.quote(model.signatures[0].key)} (the model also has: {others})")


def _keep_graph(model: Model, position: int, context: Context) -> None:
    if len(model.graphs) > 1:
        context.record()
    model.graphs = [model.graphs[position]]
    model.signatures = [replace(signature, graph=0) for signature in model.signatures if signature.graph == position]


def _choose_outputs(model: Model, graph: Graph, context: Context) -> None:
    if context.bindings.outputs:
        names = Names(model, graph)
        chosen: dict[str, Value] = {}
        for name in context.bindings.outputs:
            value = names.require(name, "--outputs")
            own = (name, names.output_keys.get(name), name.removesuffix(":0"), f"{name}:0")
            chosen[next((other for other in own if other and other in graph.output_names), value.label)] = value
        graph.set_outputs(list(chosen.values()), list(chosen))
    elif not graph.outputs and model.dialect == "tf":
        candidates, is_certain = likely_outputs(graph)
        if not candidates:
            raise ModelError("nothing in the graph looks like a result; name the tensors to keep with --outputs")
        if not is_certain:
            raise UsageError(
                f"it is not clear what the results are. Choose with --outputs among: {_listed(candidates)}"
            )
        graph.set_outputs(candidates)
        context.assume(f"--outputs {shlex.quote(','.join(graph.output_names))}")


def _listed(values: Sequence[Value]) -> str:
    more = len(values) - _LISTED_CANDIDATES
    return ", ".join(value.label for value in values[:_LISTED_CANDIDATES]) + (f" and {more} more" if more > 0 else "")


def _cut_and_shape(model: Model, context: Context) -> None:
    """The inputs get their sizes before the cut as well as after it, since they decide those of the new ones."""
    bindings = context.bindings
    pending = dict(bindings.shapes)

    def apply_shapes() -> None:
        found: set[str] = set()
        for graph in model.graphs:
            names = Names(model, graph)
            inputs = {name: value for name in pending if (value := names.find(name)) in graph.inputs}
            found |= inputs.keys()
            forget_declared_shapes(graph, [x for name, x in inputs.items() if give_shape(x, pending[name], context)])
        for name in found:
            del pending[name]

    apply_shapes()
    names = Names(model, model.graph)
    fed = [names.require(name, "--inputs") for name in bindings.inputs]
    # To give a default's placeholder a shape is to say that it will be fed.
    shaped = [value for name in pending if (value := names.find(name)) and value.node.op == "tf.PlaceholderWithDefault"]
    if fed or shaped:
        cut_at(model.graph, list(dict.fromkeys([*(fed or model.graph.inputs), *shaped])), context)
        apply_shapes()
    for name in pending:
        Names(model, model.graph).require_input(name, "--shape")


def _set_values(model: Model, context: Context) -> None:
    for name, given in context.bindings.values.items():
        if model.dialect == "tfl" and set_tflite_variable(model, name, given, context):
            continue
        found = [value for graph in model.graphs if (value := Names(model, graph).find(name))]
        for value in found or [Names(model, model.graph).require(name, "--set")]:
            set_tensor(model, value, name, given, context)


def _check_cuts(graph: Graph) -> None:
    for value in graph.inputs:
        if value.node.source[0] != "input" and not (graph.successors(value.node) or value.is_output):
            raise UsageError(
                f"--inputs: the outputs ({', '.join(graph.output_names)}) do not depend on '{value.label}'"
            )


def _update_signatures(model: Model) -> None:
    """A tensor that was in the interface before the cut keeps its key; a new one is its own key."""

    def entries(old: dict[str, str], names: Sequence[str]) -> dict[str, str]:
        kept = {key: name for key, name in old.items() if name in names}
        return kept | {name: name for name in names if name not in old.values()}

    for position, signature in enumerate(model.signatures):
        graph = model.graphs[signature.graph]
        inputs = entries(dict(signature.inputs), [value.label for value in graph.inputs])
        outputs = entries(dict(signature.outputs), graph.output_names)
        model.signatures[position] = replace(signature, inputs=inputs, outputs=outputs)
