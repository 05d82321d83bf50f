"""Decides which nodes become integer ones, which tensors share a scale, and what each scale is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from surgery.ext import Context, Graph, Layer, Node, Target, Type, Value, integers

from ..quantize.conversions import other_sign
from .exactness import exact_nodes
from .lookup import CURVE, integer_form
from .ranges import EVERYTHING, Demand, Interval, best_interval, covered_by, type_for
from .statistics import Statistics
from .usefulness import Usefulness, hull

Scaling, is_real = integers.Scaling, integers.is_real
_PASSING = (Scaling.SHARED, Scaling.CARRIED)
_SUMS = ("tfl.ADD", "tfl.SUB", "tfl.MEAN", "tfl.SUM")


class Scales:
    """`scalings` has the nodes that become integer ones, and `forms` a stand-in for what each becomes."""

    def __init__(self, context: Context, statistics: Statistics, dtype: str) -> None:
        self.dtype, self.statistics, self._model = dtype, statistics, context.model
        self.forms: dict[Node, Node] = {}
        self.scalings: dict[Node, integers.Scaling] = {}
        from networkx.utils import UnionFind

        self._groups = UnionFind()
        self._usefulness = Usefulness(self.scalings, statistics, dtype)
        self._wide: set[Hashable] = set()  # the nodes and groups that got 16 bits
        self._demands: dict[Hashable, dict[Value, Demand]] = defaultdict(dict)
        self._offered: dict[Hashable, set[Type]] = defaultdict(set)
        self._least_widths: dict[Hashable, float] = defaultdict(float)
        self._types: dict[Hashable, Type] = {}
        for graph in self._model.all_graphs():
            self._choose_nodes(graph, context)
        accesses = [node for node in self._model.walk() if node.op.startswith("state.")]
        in_float = {node["variable"] for node in accesses if node not in self.scalings}
        for node in (node for node in accesses if node["variable"] in in_float):  # a variable has one type
            self.scalings.pop(node, None)
        for node in self.scalings:
            for tied in self._ties(node):
                self._groups.union(*tied)
        for state in context.carried:  # so that the caller can hand it back as it is
            for graph in self._model.graphs:
                outputs = (value for name, value in zip(graph.output_names, graph.outputs) if name == state.output)
                self._groups.union(*outputs, *(value for value in graph.inputs if value.label == state.input))
        self._centred = {
            self._groups[value]
            for node, form in self.forms.items()
            if dtype == "int8" and not any(own.type.has_zero_point for own in (*form.inputs, *form.outputs))
            for value in (*node.inputs, *node.outputs)
            if is_real(value) and node.op != "tfl.CAST"
        }
        passed_on = {graph for node in self.scalings for graph in node.graphs}
        for graph in self._model.all_graphs():
            self._note_demands(graph, has_readers=graph not in passed_on)

    def dtype_of(self, node: Node) -> str:
        """The integers with which a kernel computes."""
        return "int16" if node in self._wide else self.dtype

    def shared_type(self, member: Value | str, dtype: str | None = None) -> Type:
        """The type of a tensor or a variable, and of all that must be stored like it. A reader may need a `dtype`."""
        group = self._groups[member]
        dtype = dtype or ("int16" if group in self._wide else self.dtype)
        if (group, dtype) not in self._types:
            demands = list(self._demands[group].values())
            offered = [t for t in self._offered[group] if t.dtype == dtype and all(self._fits(d, t) for d in demands)]
            interval = best_interval(demands, dtype).at_least(self._least_widths[group])
            if group in self._centred:
                offered, interval = [type for type in offered if not type.has_zero_point], interval.centred()
            finest = min(offered, key=lambda type: type.quant or (), default=None)
            self._types[group, dtype] = finest or type_for(interval, dtype)
        return self._types[group, dtype]

    def result_type(self, value: Value) -> Type:
        """The type in which its own node gives a tensor."""
        if self.scalings.get(value.node) is not Scaling.OWN:
            return self.shared_type(value).with_shape(value.shape)
        dtype = self.dtype_of(value.node)
        fixed = integers.fixed_quant(value.node, dtype)
        return (Type(dtype, None, fixed) if fixed else self.shared_type(value, dtype)).with_shape(value.shape)

    def constant_type(self, node: Node, value: Value) -> Type:
        """The type for a constant that a rescaling kernel reads."""
        values = np.clip(value.constant(), *self._usefulness.to_reader(node, value))
        values = values[np.isfinite(values)]
        return type_for(Interval(float(values.min(initial=0)), float(values.max(initial=0))), self.dtype_of(node))

    def widen(self, value: Value, target: Target) -> bool:
        """Give a tensor 16 bits, if the target has such kernels for all that make it, move it and read it."""
        group = self._groups[value]
        members = [own for own in self._groups if self._groups[own] == group and isinstance(own, Value)]
        nodes = {node for own in members for node in (own.node, *(user for user, _ in own.uses))} & self.scalings.keys()
        forms = {node: form for node in nodes if (form := integer_form(node, target, "int16"))}
        if group in self._wide or len(forms) < len(nodes):
            return False
        self._wide |= {group, *nodes}
        self.forms |= forms
        return True

    def _choose_nodes(self, graph: Graph, context: Context) -> None:
        exact = exact_nodes(graph)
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
        return self.statistics.has_run(node) and all(map(self._has_run, nested))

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
        outputs = set(graph.outputs if has_readers else ())
        for value, readers in self._usefulness.study(graph).items():
            group, tails = self._groups[value], self.statistics.tails[value]
            read = [interval for user, interval in readers if not self._passes_on(user, value)]
            read += [EVERYTHING] if value in outputs or value.node.op == integers.LSTM else []
            if read:
                self._demands[group][value] = Demand(
                    self.statistics.seen(value), tails.count, hull(read), tails.records
                )
            self._offered[group].update(self._given_types(value))
            self._least_widths[group] = max(self._least_widths[group], self._least_width(value.node))
        for node in graph.nodes:
            if self.scalings.get(node) is Scaling.COMPARED:
                self._note_threshold(node)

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
        clipped = (np.clip(self.statistics.seen(value), *self._usefulness.to_reader(node, value)) for value in operands)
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
        elif node in self.scalings:
            types += [
                Type(own, None, quant) for own in integers.BIAS_TYPES if (quant := integers.fixed_quant(node, own))
            ]
        for type in (other_sign(type) if type.dtype == "uint8" else type for type in types):
            if not type.is_per_channel:
                yield type.with_shape(None)

    @staticmethod
    def _fits(demand: Demand, type: Type) -> bool:
        values, (low, high) = np.clip(demand.extremes, *demand.useful), covered_by(type)
        slack = (high - low) / 200
        return bool(values.min(initial=0) >= low - slack and values.max(initial=0) <= high + slack)
