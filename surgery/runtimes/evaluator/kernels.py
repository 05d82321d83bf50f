"""Runs one op's kernel on actual operands, whatever types the graph declares, and within the size limit."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import Decline, LimitError
from ...ir import Array, Node, OpSpec, Type, constant_node, infer_node, run_kernel
from ...ir.inference import MALFORMED
from ...limits import Limits
from ...ops.declare import definition_graph
from .plan import Plan, Step
from .values import describe

_CALLS_BEFORE_KEEPING = 5
_SIZE_OPERAND = 16  # an operand with more elements than this holds positions, not sizes


def check_size(node: Node, size: int, limits: Limits) -> None:
    if size > limits.folded_bytes:
        raise LimitError(f"{describe(node)} handles a tensor of {size:,} bytes; {limits.describe('folded_bytes')}")


class KernelCall:
    """One node's kernel, with what can be worked out once for all its runs."""

    def __init__(self, node: Node, spec: OpSpec, limits: Limits) -> None:
        self._node, self._spec, self._limits = node, spec, limits
        self._holds_sizes = [role.index for role in spec.roles(len(node.inputs))]
        self._is_untyped = any(value.dtype == "unknown" for value in (*node.inputs, *node.outputs))
        self._is_unbounded = not node.inputs or node.op.lower().endswith(".range")
        self._checked: object = None

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        if self._is_untyped:
            self._node, self._is_untyped = self._retyped(operands, keep_shapes=False), False
        if self._is_unbounded or self._growth_bound(operands) > self._limits.folded_bytes:
            self._check_sizes(operands)
        return run_kernel(self._node, self._spec, operands)

    def _growth_bound(self, operands: Sequence[Any]) -> float:
        """More bytes than any op makes of these operands. It is cheap, and spares small nodes the inference."""
        bound = 8.0
        for operand, holds_sizes in zip(operands, self._holds_sizes):
            if type(operand) is np.ndarray:
                bound *= operand.size or 1
                if holds_sizes and operand.size <= _SIZE_OPERAND and operand.dtype.kind in "iuf":
                    bound *= math.prod([2.0 * abs(size) + 1 for size in operand.ravel().tolist()])
        return bound

    def _check_sizes(self, operands: Sequence[Any]) -> None:
        arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
        key = [(array.shape, array.size <= _SIZE_OPERAND and array.tobytes()) for array in arrays]
        if key == self._checked:
            return
        sizes = [array.nbytes for array in arrays]
        shapes = {array.shape for array in arrays if array.size > 1}
        if not self._spec.elementwise or len(shapes) > 1:
            sizes += [value.type.nbytes or 0 for value in self._retyped(operands, keep_shapes=True).outputs]
        check_size(self._node, max(sizes, default=0), self._limits)
        self._checked = key

    def _retyped(self, operands: Sequence[Any], keep_shapes: bool) -> Node:
        """A detached copy of the node whose types follow from the operands, or only its dtypes do."""
        inputs = []
        for value, operand in zip(self._node.inputs, operands):
            if isinstance(operand, np.ndarray) and value.const is None:
                value = _stand_in(operand, value.type, keep_shapes).output
            inputs.append(value)
        twin = self._node.clone(inputs)
        infer_node(twin)
        return twin


class DefinitionCall(KernelCall):
    """A composite's kernel builds its definition anew on each call. In a loop it pays to keep that as a graph."""

    def __init__(self, node: Node, spec: OpSpec, limits: Limits) -> None:
        super().__init__(node, spec, limits)
        self._calls: Counter[Hashable] = Counter()
        self._kept: dict[Hashable, Callable[[Sequence[Any]], list[Any]]] = {}

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        shapes = tuple([getattr(operand, "shape", None) for operand in operands])
        if kept := self._kept.get(shapes):
            return kept(operands)
        results = super().__call__(operands)
        self._calls[shapes] += 1
        if self._calls[shapes] == _CALLS_BEFORE_KEEPING:
            # A definition may decline operands that are not constant, or leave out what only its kernel does.
            with suppress(Decline, *MALFORMED):
                kept = self._as_graph(operands)
                if all(np.array_equal(*pair) for pair in zip(kept(operands), results, strict=True)):
                    self._kept[shapes] = kept
        return results

    def _as_graph(self, operands: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
        pairs = zip(self._node.inputs, operands)
        graph = definition_graph(self._node, [v.type.with_shape(getattr(x, "shape", None)) for v, x in pairs])
        plan = Plan(graph, [value.node for value in graph.outputs])
        steps = []
        for step in plan.root.steps:
            assert isinstance(step, Step)
            spec = step.node.spec
            if spec is None or spec.kernel is None:
                raise Decline(f"{step.node.op} has no kernel")
            call = (DefinitionCall if spec.definition else KernelCall)(step.node, spec, self._limits)
            steps.append((call, step.reads, step.writes))

        def run(arguments: Sequence[Any]) -> list[Any]:
            slots = plan.slots.copy()
            for slot, argument in zip(plan.inputs, arguments):
                slots[slot] = argument
            for call, reads, writes in steps:
                for slot, result in zip(writes, call([slots[slot] for slot in reads])):
                    slots[slot] = result
            return [slots[slot] for slot in plan.outputs]

        return run


def _stand_in(array: Array, declared: Type, keep_shape: bool) -> Node:
    type = Type.of(array) if declared.dtype == "unknown" else declared.with_shape(array.shape)
    if keep_shape and array.size <= _SIZE_OPERAND:
        return constant_node(array, type)
    return Node("input", (), [type if keep_shape else type.with_shape(None)])
