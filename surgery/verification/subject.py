"""One of the two models, and what its structure says about how to compare it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..ir import CONST, INPUT, Effect, Graph, Model, Node, Type, Value
from ..ops import tables
from ..ops.traits import Recurrent

_HALF = ("float16", "bfloat16")
_READS_NO_ELEMENT = ("tf.Shape", "tf.Size", "tf.Rank", "tf.ZerosLike", "tf.OnesLike")
_SQUASHING = ("tf.Softmax", "tf.Sigmoid", "tf.Tanh")
_SIZED_BY_VALUES = ("tf.Range", "tf.Fill", "tfl.RANGE", "tfl.FILL", "onnx.Range", "onnx.ConstantOfShape")
DEQUANTIZING = ("tfl.DEQUANTIZE", "tf.Dequantize")


def called_graphs(node: Node, model: Model) -> list[Graph]:
    """The graphs that a node holds or names."""
    if node.graphs or not model.functions:
        return list(node.graphs)
    names = [node.attrs.get(key) for key in ("f", "cond", "body", "then_branch", "else_branch")]
    names += [*node.attrs.get("branches", ()), node.op.removeprefix("tf.")]
    return [model.functions[name] for name in names if isinstance(name, str) and name in model.functions]


def is_quantizing(op: str) -> bool:
    """Outside TFLite, quantization is not in the types but in the ops."""
    return any(word in op.lower() for word in ("quant", "qlinear", "qgemm")) and not op.endswith("QUANTIZE")


def grids_of(type: Type) -> set[float | str]:
    """What a tensor's elements are rounded to: its scales, or its half-precision type. Empty for any other."""
    return set(type.quant.scale) if type.quant else {type.dtype} if type.dtype in _HALF else set()


def reached_by_data(graph: Graph, sources: Iterable[Value], through_switches: bool = True) -> set[Node]:
    """The nodes whose results may change with the elements of `sources`, as opposed to their shapes.

    Without `through_switches`, it does not count that they decide whether a node runs at all.
    """
    reached = {value.node for value in sources}
    pending = list(reached)
    while pending:
        for user in graph.successors(pending.pop()):
            if user in reached or user.hub_op in _READS_NO_ELEMENT:
                continue
            operands = user.inputs[:1] if user.op.endswith("Switch") else user.inputs
            if through_switches or any(value.node in reached for value in operands):
                reached.add(user)
                pending.append(user)
    return reached


@dataclass(frozen=True)
class Subject:
    """A bound model. `path` is a file that holds exactly this model, so that a real runtime may run it.

    `runtime` is the one to prefer, and must take the file. TensorFlow is slow to load, so it runs only what the
    evaluator cannot, unless `prefers_tensorflow`.
    """

    model: Model
    path: Path | None = None
    runtime: str = ""
    prefers_tensorflow: bool = False

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node that may run, in nested graphs and functions too."""
        return list(self._walk())

    @cached_property
    def ops(self) -> set[str]:
        return {node.op for node in self.nodes}

    @cached_property
    def has_state(self) -> bool:
        writes = ("tf.Assign", "tfl.ASSIGN", "state.write", "tfl.VARIABLE_TENSOR")
        return any(op.startswith(writes) for op in self.ops) or any(n.effect == Effect.WRITES for n in self.nodes)

    @property
    def variable_tensors(self) -> int:
        return sum(node.op == "tfl.VARIABLE_TENSOR" for node in self.nodes)

    @property
    def has_flex_ops(self) -> bool:
        return self.model.dialect == "tfl" and any(op.startswith("tf.") for op in self.ops)

    @property
    def needs_initializing(self) -> bool:
        """Whether it has a lookup table that would be empty in a session which only runs the graph."""
        return any(tables.CONTENTS in node.attrs for node in self.nodes if node.op in tables.TABLES)

    @property
    def has_foreign_ops(self) -> bool:
        """Whether it has ops that a stock runtime of its format is not expected to know."""
        if self.model.dialect == "tfl":
            return self.has_flex_ops or any(op.startswith("custom.") for op in self.ops)
        return self.model.dialect == "onnx" and any("." in op and not _is_standard_onnx(op) for op in self.ops)

    @property
    def has_skipped_activation(self) -> bool:
        """Whether it has a fused TANH outside a recurrent op, which TFLite's kernels silently leave out."""
        fused = (node for node in self.nodes if node.attrs.get("fused_activation_function") == "TANH")
        return any(node.trait(Recurrent) is None for node in fused)

    @property
    def can_saturate(self) -> bool:
        return any(node.hub_op in _SQUASHING for node in {node.op: node for node in self.nodes}.values())

    @property
    def has_sizes_from_inputs(self) -> bool:
        """Whether the numbers that it is given decide how large a tensor is, as a speech model's pace does."""
        return self._sizes_follow(lambda node: node.op == INPUT)

    @property
    def has_random_sizes(self) -> bool:
        return self._sizes_follow(lambda node: node.spec is not None and not node.spec.pure)

    def _sizes_follow(self, is_source: Callable[[Node], bool]) -> bool:
        sized = [node for node in self.nodes if node.op in _SIZED_BY_VALUES]
        for graph in {node.graph for node in sized if node.graph in self.model.graphs}:
            sources = [value for node in graph.nodes if is_source(node) for value in node.outputs]
            if not reached_by_data(graph, sources).isdisjoint(sized):
                return True
        return False

    @cached_property
    def weight_bytes(self) -> int:
        constants = sum(node.output.type.nbytes or 0 for node in self.nodes if node.op == CONST)
        return constants + sum(variable.type.nbytes or 0 for variable in self.model.variables.values())

    @property
    def is_heavy(self) -> bool:
        """Whether one run costs enough that there should be as few as can be."""
        return self.weight_bytes > 16 << 20 or len(self.nodes) > 5000

    @property
    def is_tiny(self) -> bool:
        """Whether one run costs so little that there may be several more."""
        is_small = self.weight_bytes < 1 << 20 and len(self.nodes) < 300
        return is_small and not any(node.op == "tf.Enter" or called_graphs(node, self.model) for node in self.nodes)

    @cached_property
    def _coarse_values(self) -> list[Value]:
        """Quantized and half-precision tensors that are computed with, not just converted to float."""
        values = (value for node in self.nodes for value in node.outputs if value.type.quant or value.dtype in _HALF)
        return [v for v in values if any(user.hub_op not in (*DEQUANTIZING, "tf.Cast") for user, _ in v.uses) or (
            v.node.op not in (CONST, INPUT))]  # fmt: skip

    @property
    def rounds_coarsely(self) -> bool:
        """Whether it has hybrid, float16 or integer kernels, whose rounding differs from runtime to runtime."""
        has_blocks = any("real" in node.attrs for node in self.nodes if node.op == "tfl.OPAQUE_TENSOR")
        return bool(self._coarse_values) or self._quantizes_by_op or has_blocks

    @cached_property
    def has_coarse_activations(self) -> bool:
        """Whether even the evaluator, which runs hybrid kernels in float, rounds coarsely between its nodes."""
        computed = [value for value in self._coarse_values if value.const is None]
        graphs = {value.node.graph for value in computed if value.node.graph}
        live = {node for graph in graphs for node in reached_by_data(graph, graph.inputs)}
        return self._quantizes_by_op or any(value.node in live for value in computed)

    @property
    def _quantizes_by_op(self) -> bool:
        return any(map(is_quantizing, self.ops))

    @cached_property
    def weight_grids(self) -> set[float | str]:
        """The scales and half-precision types of its constants. A new one means that weights were rounded anew."""
        return {grid for node in self.nodes if node.op == CONST for grid in grids_of(node.output.type)}

    def _walk(self) -> Iterator[Node]:
        pending = list(self.model.graphs)
        seen = set(pending)
        while pending:
            for node in pending.pop().nodes:
                yield node
                fresh = [graph for graph in called_graphs(node, self.model) if graph not in seen]
                seen.update(fresh)
                pending += fresh


def _is_standard_onnx(op: str) -> bool:
    return op.startswith("onnx.") and op.count(".") == 1 and ":" not in op
