"""Decides which nodes become integer ones, which tensors share a scale, and what each scale is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
from networkx.utils import UnionFind

from surgery.ext import CONST, INPUT, Context, Graph, Layer, Node, Type, Value, integers

from ..quantize.conversions import other_sign
from .curves import function_of
from .lookup import CURVE, integer_form
from .ranges import EVERYTHING, NOTHING, Demand, Interval, best_interval, covered_by, type_for
from .statistics import Statistics

Scaling, is_real = integers.Scaling, integers.is_real
_PASSING = (Scaling.SHARED, Scaling.CARRIED)
_SUMS = ("tfl.ADD", "tfl.SUB", "tfl.MEAN", "tfl.SUM")
_SATURATING = ("tfl.LOGISTIC", "tfl.TANH", "tfl.RELU", "tfl.ELU", "tfl.HARD_SWISH", "tfl.GELU", "tfl.EXP", CURVE)


class Scales:
    """`scalings` has the nodes that become integer ones, and `forms` a stand-in for what each becomes."""

    def __init__(self, context: Context, statistics: Statistics, dtype: str) -> None:
        self.dtype, self.statistics, self._model = dtype, statistics, context.model
        self.forms: dict[Node, Node] = {}
        self.scalings: dict[Node, integers.Scaling] = {}
        self._groups = UnionFind()
        self._useful: dict[Value, Interval] = {}
        self._demands: dict[Hashable, dict[Value, Demand]] = defaultdict(dict)
        self._offered: dict[Hashable, set[Type]] = defaultdict(set)
        self._least_widths: dict[Hashable, float] = defaultdict(float)
        self._types: dict[Hashable, Type] = {}
        for graph in self._model.all_graphs():
            self._choose_nodes(graph, context)
        for node in self.scalings:
            for tied in self._ties(node):
                self._groups.union(*tied)
        for state in context.carried:  # so that the caller can hand it back as it is
            for graph in self._model.graphs:
                outputs = (value for name, value in zip(graph.output_names, graph.outputs) if name == state.output)
                self._groups.union(*outputs, *(value for value in graph.inputs if value.label == state.input))
        passed_on = {graph for node in self.scalings for graph in node.graphs}
        for graph in self._model.all_graphs():
            self._note_demands(graph, has_readers=graph not in passed_on)

    def shared_type(self, member: Value | str) -> Type:
        """The type of a tensor or a variable, and of all that must be stored like it."""
        group = self._groups[member]
        if group not in self._types:
            demands = list(self._demands[group].values())
            offered = [type for type in self._offered[group] if all(self._fits(d, type) for d in demands)]
            finest = min(offered, key=lambda type: type.quant or (), default=None)
            self._types[group] = finest or type_for(
                best_interval(demands, self.dtype).at_least(self._least_widths[group]), self.dtype
            )
        return self._types[group]

    def result_type(self, value: Value) -> Type:
        """The type in which its own node gives a tensor."""
        fixed = integers.fixed_quant(value.node, self.dtype) if value.node in self.scalings else None
        return (Type(self.dtype, None, fixed) if fixed else self.shared_type(value)).with_shape(value.shape)

    def constant_type(self, node: Node, value: Value) -> Type:
        """The type for a constant that a rescaling kernel reads."""
        values = np.clip(value.constant(), *self._useful_to(node, value))
        values = values[np.isfinite(values)]
        return type_for(Interval(float(values.min(initial=0)), float(values.max(initial=0))), self.dtype)

    def _choose_nodes(self, graph: Graph, context: Context) -> None:
        exact = _integers_in_float(graph)
        for node in graph.ordered():
            if not any(map(is_real, (*node.inputs, *node.outputs))) or node in exact or not self._has_run(node):
                continue
            if node.op == CURVE:
                self.scalings[node] = Scaling.OWN
            elif not node.is_hybrid and (form := integer_form(node, context.target, self.dtype)):
                self.forms[node], self.scalings[node] = form, integers.scaling(node) or Scaling.OWN

    def _has_run(self, node: Node) -> bool:
        """A branch that the data never takes has no ranges."""
        nested = (inner for graph in node.graphs for inner in graph.nodes if inner.inputs)
        return (node in self.statistics.ran or not node.outputs) and all(map(self._has_run, nested))

    def _ties(self, node: Node) -> Iterator[list[Hashable]]:
        """The sets of tensors that a node needs to have one scale."""
        sets: list[list[Value]] = []
        if node.op == "while":
            condition, body = node.graphs
            sets += map(list, zip(node.inputs, condition.inputs, body.inputs, body.outputs, node.outputs))
        elif node.op == "if":
            sets += map(list, zip(node.inputs[1:], *(branch.inputs for branch in node.graphs)))
            sets += map(list, zip(node.outputs, *(branch.outputs for branch in node.graphs)))
        elif self.scalings[node] is Scaling.CARRIED:
            yield [node["variable"], *(value for value in (*node.inputs, *node.outputs) if value.const is None)]
        elif self.scalings[node] is not Scaling.OWN:
            sets.append([*node.outputs, *(value for value in node.inputs if not self._stands_apart(value, node))])
        for values in sets:
            yield [value for value in values if is_real(value) and value.const is None]

    def _stands_apart(self, value: Value, node: Node) -> bool:
        """Whether an operand is so much narrower than the result that its other readers are owed a scale of its own."""
        if not (is_real(value) and is_real(node.output)) or value.const is not None or value.sole_user is node:
            return False
        own, joint = (np.abs(self.statistics.seen(v)).max(initial=0) for v in (value, node.output))
        return bool(0 < 4 * own < joint)

    def _note_demands(self, graph: Graph, has_readers: bool) -> None:
        """Moving a value and clipping it commute, so only what is finally read decides a shared range."""
        outputs = set(graph.outputs)
        for node in reversed(graph.ordered()):
            if self.scalings.get(node) is Scaling.COMPARED:
                self._note_threshold(node)
            for value in filter(is_real, node.outputs if node.op != CONST else ()):
                group, wanted = self._groups[value], [(user, self._useful_to(user, value)) for user, _ in value.uses]
                read = [interval for user, interval in wanted if not self._passes_on(user, value)]
                read += [EVERYTHING] if (has_readers and value in outputs) or node.op == integers.LSTM else []
                self._useful[value] = EVERYTHING if value in outputs else _hull([own for _, own in wanted])
                if read:
                    count = self.statistics.tails[value].count
                    self._demands[group][value] = Demand(self.statistics.seen(value), count, _hull(read))
                self._offered[group].update(self._given_types(value))
                self._least_widths[group] = max(self._least_widths[group], self._least_width(node))

    def _note_threshold(self, node: Node) -> None:
        """A constant that a tensor is compared with must lie in its range, or else just past all its values."""
        for threshold, value in (node.inputs, node.inputs[::-1]):
            if threshold.const is not None and value.const is None and (seen := self.statistics.seen(value)).size:
                margin = (seen[-1] - seen[0]) / 16 or 1
                ends = np.clip(self.statistics.seen(threshold), seen[0] - margin, seen[-1] + margin)
                self._demands[self._groups[value]][threshold] = Demand(np.repeat(ends * 1.02, 512), 0, EVERYTHING)

    def _least_width(self, node: Node) -> float:
        """A result that nearly cancels gets no finer steps than this: they would overflow the kernel's multiplier."""
        layer = node.trait(Layer)
        if node not in self.scalings or not (layer or node.op in (*_SUMS, "tfl.MUL")):
            return 0.0
        operands = [node.inputs[layer.data], node.inputs[layer.weights]] if layer else filter(is_real, node.inputs)
        clipped = (np.clip(self.statistics.seen(value), *self._useful_to(node, value)) for value in operands)
        reaches = [float(np.abs(values[np.isfinite(values)]).max(initial=0)) for values in clipped]
        return max(reaches) / 2**10 if node.op in _SUMS else math.prod(reaches) / 2**14

    def _passes_on(self, user: Node, value: Value) -> bool:
        scaling = self.scalings.get(user)
        return scaling is Scaling.CARRIED or (scaling in _PASSING and self._groups[value] == self._groups[user.output])

    def _given_types(self, value: Value) -> Iterator[Type]:
        """The types that a tensor has anyway. To keep one saves a conversion, and a rounding."""
        node = value.node
        types = [user.output.type for user, _ in value.uses if user.op == "tfl.QUANTIZE"]
        if node.op == "tfl.DEQUANTIZE" and node.inputs[0].is_quantized:
            types.append(node.inputs[0].type)
        elif node in self.scalings and integers.fixed_quant(node, self.dtype):
            types.append(self.result_type(value))
        for type in (other_sign(type) if type.dtype == "uint8" else type for type in types):
            if type.dtype == self.dtype and not type.is_per_channel:
                yield type.with_shape(None)

    @staticmethod
    def _fits(demand: Demand, type: Type) -> bool:
        values, (low, high) = np.clip(demand.extremes, *demand.useful), covered_by(type)
        slack = (high - low) / 200
        return bool(values.min(initial=0) >= low - slack and values.max(initial=0) <= high + slack)

    def _useful_to(self, user: Node, value: Value) -> Interval:
        """The part of a tensor's values that makes a difference to one reader."""
        scaling, levels = self.scalings.get(user), 256 ** np.dtype(self.dtype).itemsize
        if scaling is Scaling.SHARED:
            return _hull([self._useful.get(result, EVERYTHING) for result in user.outputs])
        if scaling is not Scaling.OWN:
            return EVERYTHING
        if user.op == "tfl.SOFTMAX" and user["beta"] > 0 and value.const is None:
            count = (value.shape or [None])[-1] or 1000
            return Interval(self.statistics.least_peaks[value] - math.log(2 * levels * count) / user["beta"])
        if user.op == "tfl.ADD" and user["fused_activation_function"] == "NONE":  # as of a mask, before a softmax
            other, (low, high) = user.inputs[user.inputs[0] is value], self._useful.get(user.output, EVERYTHING)
            seen = self.statistics.seen(other) if low > -math.inf or high < math.inf else np.zeros(1)
            return Interval(low - 2 * max(float(seen[-1]), 0), high - 2 * min(float(seen[0]), 0))
        return self._unsaturated(user, value, levels) if user.op in _SATURATING else EVERYTHING

    def _unsaturated(self, user: Node, value: Value, levels: int) -> Interval:
        """Where a function still changes by a fraction of a step."""
        seen = self.statistics.seen(value)
        seen = np.clip(seen[[0, -1]] if seen.size else np.zeros(2), -1e3, 1e3)
        grid = np.linspace(2 * min(seen[0], 0), 2 * max(seen[1], 0), 2049)
        results = function_of(value, [user])(grid)
        slack = np.ptp(results[(grid >= seen[0]) & (grid <= seen[1])].tolist() or [0]) / levels / 4
        if not np.isfinite(slack) or np.isnan(results).any():
            return EVERYTHING
        first, last = (int(np.argmax(np.abs(ordered - ordered[0]) > slack)) for ordered in (results, results[::-1]))
        low, high = float(grid[first - 1]), float(grid[-last])
        return Interval(
            low if first > 1 and low > seen[0] else -math.inf, high if last > 1 and high < seen[1] else math.inf
        )


def _hull(intervals: list[Interval]) -> Interval:
    hull = NOTHING
    for interval in intervals:
        hull = hull.join(interval)
    return hull if intervals else EVERYTHING


def _integers_in_float(graph: Graph) -> set[Node]:
    """The nodes that compute indices or counts in float, for want of an integer kernel. They must stay exact."""
    whole: set[Value] = set()
    readers = []
    for node in graph.ordered():
        floats = [value for value in node.inputs if is_real(value) and value.const is None]
        if node.op == "tfl.CAST" and node.inputs[0].dtype != "bool" and not floats:
            whole.update(node.outputs)
        elif floats and whole.issuperset(floats) and node.op != INPUT:
            whole.update(node.outputs)
            readers += [node] if node.op == "tfl.CAST" or (node.outputs and node.output.dtype == "bool") else []
    exact = set(readers)
    while readers:
        before = {value.node for value in readers.pop().inputs if value in whole} - exact
        exact |= before
        readers += before
    return exact
