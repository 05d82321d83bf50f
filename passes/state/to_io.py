"""State becomes inputs and outputs, for runtimes and firmware without variables."""

from __future__ import annotations

import re
from dataclasses import replace

from surgery.ext import Array, Context, Decline, Model, Node, Phase, Runs, graph_pass

from ..order import Loops
from .values import accesses, drop_stale_order, thread, written_in_condition


@graph_pass("state-to-io", Phase.LOOPS, runs=Runs.ON_REQUEST, priority=Loops.STATE_TO_IO)
def state_to_io(model: Model, context: Context) -> None:
    """Give each variable an input and an output; the caller feeds each run's output to the next run.

    read(h) -> step -> write(h)   =>   input h_in -> step -> output h_out
    """
    for index, graph in enumerate(model.graphs):
        types = {node["variable"]: (node.outputs or node.inputs)[0].type for node in reversed(accesses(graph))}
        names = list(dict.fromkeys(node["variable"] for node in accesses(graph)))
        if blocked := written_in_condition(graph):
            raise Decline(f"a loop's condition writes the variable '{min(blocked)}'")
        taken = {*(value.label for value in graph.inputs), *graph.output_names}
        stems = {name: _stem(name, taken) for name in names}
        current = {
            name: graph.add_input(f"{stems[name]}_in", types[name].refine(model.variables[name].type)) for name in names
        }
        removed: list[Node] = []
        thread(graph, current, removed)
        drop_stale_order(graph)
        graph.set_outputs(
            [*graph.outputs, *current.values()], [*graph.output_names, *(f"{stems[n]}_out" for n in names)]
        )
        for position, signature in enumerate(model.signatures):
            if signature.graph == index:
                inputs = {**signature.inputs, **{f"{stem}_in": f"{stem}_in" for stem in stems.values()}}
                outputs = {**signature.outputs, **{f"{stem}_out": f"{stem}_out" for stem in stems.values()}}
                model.signatures[position] = replace(signature, inputs=inputs, outputs=outputs)
        for name, stem in stems.items():
            initial = model.variables[name].initial
            context.carry(f"{stem}_in", f"{stem}_out", initial)
            context.warn(f"feed each run's '{stem}_out' to the next run's '{stem}_in'; {_describe_start(initial)}")
        if removed:
            context.record(removed)
    if model.find("tfl.VARIABLE_TENSOR"):
        context.warn("the state inside fused recurrent ops stays where it is; it needs no resource variables")


def _stem(variable: str, taken: set[str]) -> str:
    base = re.sub(r"\W+", "_", variable, flags=re.ASCII).strip("_") or "state"
    stems = (base if count == 1 else f"{base}_{count}" for count in range(1, len(taken) + 2))
    stem = next(stem for stem in stems if taken.isdisjoint([f"{stem}_in", f"{stem}_out"]))
    taken.update([f"{stem}_in", f"{stem}_out"])
    return stem


def _describe_start(initial: Array | None) -> str:
    if initial is None:
        return "the file does not say what it starts from"
    if initial.size == 0 or (initial == initial.flat[0]).all():
        return f"start with every element {initial.flat[0] if initial.size else 0:g}"
    if initial.size <= 16:
        return f"start with {initial.tolist()}"
    return "its first value is not uniform: --json lists it under 'state'"
