"""Runs one op's kernel on actual operands, whatever types the graph declares, and within the size limit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import LimitError
from ..ir import Array, Node, OpSpec, Type, constant_node, infer_node, run_kernel
from ..limits import Limits
from .evaluator_values import describe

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


def _stand_in(array: Array, declared: Type, keep_shape: bool) -> Node:
    type = Type.of(array) if declared.dtype == "unknown" else declared.with_shape(array.shape)
    if keep_shape and array.size <= _SIZE_OPERAND:
        return constant_node(array, type)
    return Node("input", (), [type if keep_shape else type.with_shape(None)])
