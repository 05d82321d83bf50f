"""Puts the fused op in the place of the LSTMs that are found in one graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from networkx import DiGraph, descendants, topological_sort

from surgery.ext import Array, Builder, Context, Decline, Graph, Node, Type, Value

from .lstm_steps import Finder, Lstm
from .lstm_trace import Trace
from .lstm_views import assembled, is_in_order

FUSED = "tfl.UNIDIRECTIONAL_SEQUENCE_LSTM"
_NOWHERE = -1
_RESET = (
    "the fused LSTM keeps its state from one run to the next. Reset it before each run: interpreter.Reset() in "
    "TFLite Micro (ResetVariableTensors() in the libraries of 2022), reset_all_variables() in LiteRT"
)


class Fusion:
    """Each number has a place: `owners` says which of `tensors` holds it, and `positions` where."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self._graph, self._context, self._trace = graph, context, Trace(graph)
        self._tensors = list(self._trace.numbers)
        self._owners = np.full(self._trace.count, _NOWHERE, np.int32)
        self._positions = np.zeros(self._trace.count, np.int32)
        for owner, numbers in reversed(list(enumerate(self._trace.numbers.values()))):  # the earliest tensor wins
            self._place(numbers, owner)

    def run(self) -> list[str]:
        finder = Finder(self._trace, self._owners != _NOWHERE)
        lstms, doubts = finder.find(), finder.doubts
        while lstms:
            replaced, needs = self._plan(lstms)
            faults = {lstm: fault for lstm in lstms if (fault := self._fault(lstm, needs))}
            if not faults and replaced:
                try:
                    self._rewrite([item for item in topological_sort(needs) if item in lstms][::-1], replaced)
                except Decline as refusal:
                    doubts.append(refusal.reason)
                break
            doubts += faults.values()
            lstms = [lstm for lstm in lstms if lstm in needs and lstm not in faults]
        return doubts

    def _place(self, numbers: Array, owner: int) -> None:
        self._owners[numbers] = owner
        self._positions[numbers] = np.arange(numbers.size).reshape(numbers.shape)

    def _plan(self, lstms: Sequence[Lstm]) -> tuple[list[Value], DiGraph]:
        """The last tensors that hold only outputs of `lstms`, and what each node and LSTM needs if they are fused."""
        made_by = np.full(self._trace.count, _NOWHERE, np.int32)
        for index, lstm in enumerate(lstms):
            made_by[np.stack(lstm.outputs)] = index
        replaced: dict[Value, None] = {}

        def makers(value: Value) -> list[Node | Lstm]:
            numbers = self._trace.numbers.get(value)
            if numbers is None or not numbers.size or (made_by[numbers] == _NOWHERE).any():
                return [value.node]
            replaced[value] = None
            return [lstms[index] for index in np.unique(made_by[numbers])]

        def needed_by(item: Node | Lstm) -> list[Node | Lstm | None]:
            if isinstance(item, Node):
                return [*(maker for value in item.inputs for maker in makers(value)), *item.after]
            numbers = np.stack(item.inputs)
            fused, owners = made_by[numbers], np.unique(self._owners[numbers[made_by[numbers] == _NOWHERE]])
            held = [None if owner == _NOWHERE else self._tensors[owner].node for owner in owners]
            return [*(lstms[index] for index in np.unique(fused[fused != _NOWHERE])), *held]

        needs = DiGraph()
        pending: list[Node | Lstm] = [maker for value in self._graph.outputs for maker in makers(value)]
        needs.add_nodes_from(pending)
        while pending:
            item = pending.pop()
            for other in needed_by(item):
                pending += [other] if other is not None and other not in needs else []
                needs.add_edge(item, other or item)  # an input that no tensor holds counts as a cycle
        return list(replaced), needs

    @staticmethod
    def _fault(lstm: Lstm, needs: DiGraph) -> str | None:
        if lstm in needs and any(lstm in descendants(needs, other) | {other} for other in needs[lstm]):
            return "its input is computed along with its steps, and the fused op takes the whole sequence at once"
        if any(node in needs for node in lstm.nodes):
            advice = "if only an output of the model needs that, leave it out with --outputs"
            return f"the fused op gives only the outputs, and more is used, such as the last cell state; {advice}"
        return None

    def _rewrite(self, lstms: Sequence[Lstm], replaced: Sequence[Value]) -> None:
        b = Builder()
        for lstm in lstms:
            self._build(b, lstm, self._copies(lstm, replaced, True) < self._copies(lstm, replaced, False))
        results = [self._assembled(b, self._trace.numbers[value]) for value in replaced]
        origin = replaced[0].node
        for position, node in enumerate(b.nodes):
            node.name, node.source = f"{origin.name}/{node.op.rpartition('.')[2]}_{position}", origin.source
        b.add_to(self._graph)
        for old, new in zip(replaced, results):
            self._graph.replace_uses(old, new)
        built, removed = set(b.nodes), self._graph.prune()
        self._context.record([node for node in removed if node not in built], [node for node in b.nodes if node.graph])
        self._context.warn(_RESET)
        if any(inner.is_hybrid for node in removed for inner in (node, *(n for g in node.graphs for n in g.walk()))):
            self._context.inexact("the LSTM's hybrid layers now store their weights and compute in float32")

    def _assembled(self, b: Builder, numbers: Array) -> Value:
        return assembled(b, self._tensors, self._owners[numbers], self._positions[numbers])

    def _copies(self, lstm: Lstm, replaced: Sequence[Value], time_major: bool) -> int:
        """How many floats must be reshaped or transposed around the op, if its axes are in this order."""
        inputs, outputs = lstm.sequences(time_major)
        holder = self._tensors[self._owners[inputs.flat[0]]]
        is_given = holder.shape == inputs.shape and is_in_order(self._positions[inputs], inputs.size)
        is_wanted = any(np.array_equal(self._trace.numbers[value], outputs) for value in replaced)
        return inputs.size * (not is_given) + outputs.size * (not is_wanted)

    def _build(self, b: Builder, lstm: Lstm, time_major: bool) -> None:
        inputs, outputs = lstm.sequences(time_major)
        weights = lstm.weights
        matrices, biases = [matrix.copy() for matrix in (*weights.input, *weights.recurrent)], list(weights.bias)
        states = [b.emit("tfl.VARIABLE_TENSOR", types=[Type("float32", lstm.outputs[0].shape)])[0] for _ in range(2)]
        operands = [self._assembled(b, inputs), *matrices, *[None] * 3, *biases, None, None, *states, *[None] * 4]
        fused = b.op(FUSED, *operands, fused_activation_function="TANH", cell_clip=weights.clip, time_major=time_major)
        if objection := self._context.target.objection(fused.node):
            raise Decline(objection)
        self._place(outputs, len(self._tensors))
        self._tensors.append(fused)
