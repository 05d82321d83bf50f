"""Types, partly known integers and constant results, worked out from each op's description."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import Decline, ModelError
from .graph import Graph
from .node import CONST, INPUT, NONE, Node, Value
from .opspec import Known, OpSpec
from .types import FLOATS, INTEGERS, Array, Type, numpy_dtype

# What a description raises when a node's operands or attributes make no sense.
MALFORMED = (ValueError, IndexError, TypeError, KeyError, ArithmeticError)

# Folding may always produce this much, so that shape arithmetic and small tables become constants.
FREE_GROWTH = 4096
_PARTIAL_SIZE = 64
_INDEX_TYPES = ("int32", "int64")
_FOLLOWED = (*_INDEX_TYPES, "bool")


def result_types(node: Node, spec: OpSpec) -> Sequence[Type] | None:
    """The types that the description gives, if any. It may decline, or raise `MALFORMED` for a senseless node."""
    if spec.infer is None:
        return None
    if spec.name.startswith("tf.") and len([value for value in node.inputs if value.node.op != NONE]) < spec.required:
        raise ValueError("an operand is missing")  # TensorFlow has no optional ones
    types = spec.infer(node)
    return (types,) if isinstance(types, Type) else types


def infer_node(node: Node, strict: bool = False) -> None:
    """Update the types of a node's results. An op without a description keeps those that its file declared.

    A senseless node may lie in a branch that is never taken, so it is an error only if `strict`.
    """
    spec = None if node.op in (CONST, INPUT) else node.spec
    if spec is None or spec.infer is None:
        return
    try:
        types = result_types(node, spec)
    except Decline:
        types = None
    except MALFORMED as error:
        if strict:
            operands = ", ".join(str(value.type) for value in node.inputs)
            raise ModelError(f"{node.op} '{node.name}' cannot take its operands ({operands}): {error}") from error
        types = None
    if types is None:
        types = [value.type.with_shape(None) for value in node.outputs]
    for value, type in zip(node.outputs, types):
        value.type = type if type.dtype != "unknown" else value.type.with_shape(type.shape)
    infer_partial(node, spec)


def infer_graph(graph: Graph, input_types: Sequence[Type] | None = None, strict: bool = False) -> list[Type]:
    """Infer every node, optionally from new input types. Returns the types of the outputs."""
    for value, type in zip(graph.inputs, input_types or ()):
        value.type = type
    for node in graph.ordered():
        infer_node(node, strict)
    return [value.type for value in graph.outputs]


def _partial_of(value: Value) -> tuple[Array, Array] | None:
    if (const := value.const) is not None:
        return const, np.ones(const.shape, bool)
    if value.partial is not None:
        return value.partial
    size = value.type.size
    if size is None or size > _PARTIAL_SIZE or value.dtype not in _INDEX_TYPES:
        return None
    shape = value.static_shape()
    return np.ones(shape, value.dtype), np.zeros(shape, bool)


def _note_known(node: Node, known: Known) -> None:
    for value in node.outputs:
        value.partial = None
    with suppress(*MALFORMED):
        for value, elements in zip(node.outputs, known(node)):
            if elements is not None:
                numbers = np.array([1 if element is None else element for element in elements], value.dtype)
                mask = np.array([element is not None for element in elements], bool)
                shape = () if value.shape == () else (-1,)
                value.partial = (numbers.reshape(shape), mask.reshape(shape))


def infer_partial(node: Node, spec: OpSpec) -> None:
    """Carry known elements through an op by running its kernel on them, and on the mask of which are known."""
    if spec.known is not None:
        _note_known(node, spec.known)
    if spec.kernel is None or not (spec.moves_data or spec.elementwise):
        return
    for value in node.outputs:
        value.partial = None
    if not node.outputs or node.outputs[0].type.dtype not in _FOLLOWED:
        return
    if any(value.type.size is None or value.type.size > _PARTIAL_SIZE for value in node.outputs):
        return
    values: list[Any] = []
    masks: list[Any] = []
    for value, role in zip(node.inputs, spec.roles(len(node.inputs))):
        if spec.moves_data and (role.index or role.condition):
            pair = None if value.const is None else (value.const, value.const)
        else:
            pair = _partial_of(value)
        if pair is None:
            return
        values.append(pair[0])
        masks.append(pair[1])
    try:
        results = run_kernel(node, spec, values)
        if spec.moves_data:
            known = [np.asarray(mask, bool) for mask in _as_list(spec.kernel(node, *masks))]
        else:
            known = [np.logical_and.reduce(np.broadcast_arrays(*masks))]
    except (*MALFORMED, Decline):
        return
    for value, result, mask in zip(node.outputs, results, known):
        if mask.any():
            value.partial = (result, np.asarray(mask))


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def run_kernel(node: Node, spec: OpSpec, arrays: Sequence[Any]) -> list[Any]:
    """Call a kernel, and give each numeric result the element type that inference promised."""
    assert spec.kernel is not None
    with np.errstate(all="ignore"):
        results = _as_list(spec.kernel(node, *arrays))
        for position, (result, value) in enumerate(zip(results, node.outputs)):
            if isinstance(result, np.ndarray | np.generic | int | float):
                dtype = value.type.dtype
                numeric = dtype in FLOATS or dtype in INTEGERS or dtype == "bool"
                results[position] = np.asarray(result, numpy_dtype(dtype) if numeric else None)
    return results


def evaluate(node: Node, arrays: Sequence[Array | None]) -> list[Array] | None:
    """A node's results for these operands; None if its op has no kernel, or cannot take them."""
    spec = node.spec
    try:
        return run_kernel(node, spec, arrays) if spec and spec.kernel else None
    except (*MALFORMED, Decline, MemoryError):
        return None


def stored_bytes(array: Array) -> int:
    """The memory behind an array, which for a repeated value is far less than its size."""
    count = array.itemsize
    for size, stride in zip(array.shape, array.strides):
        count *= size if stride else 1
    return count


def constant_results(node: Node, growth: int = FREE_GROWTH) -> list[Array] | None:
    """A node's results, if they are known now and outweigh its constant operands by at most `growth` bytes."""
    if not node.outputs or node.effect or node.graphs:
        return None
    if node.outputs[0].partial is not None and all(value.partial and value.partial[1].all() for value in node.outputs):
        return [value.partial[0] for value in node.outputs if value.partial]
    for value in node.inputs:
        if value.node.op not in (CONST, NONE):
            return None
    arrays = [value.const for value in node.inputs]
    if any(array is None and not value.is_absent for array, value in zip(arrays, node.inputs)):
        return None  # of a type that NumPy cannot hold
    spec = node.spec
    if not arrays or spec is None or spec.kernel is None or not spec.pure:
        return None
    if spec.moves_data and any(value.type.is_per_channel for value in node.inputs):
        return None
    sizes = [value.type.nbytes for value in node.outputs]
    if (None in sizes or sum(filter(None, sizes)) > growth) and not _is_affordable(node, arrays, growth):
        return None
    results = evaluate(node, arrays) or []
    return results if len(results) >= len(sizes) and all(isinstance(r, np.ndarray) for r in results) else None


def _is_affordable(node: Node, arrays: Sequence[Array | None], growth: int) -> bool:
    if any(value.dtype in ("list", "variant", "resource", "unknown") for value in node.outputs):
        return False
    sizes = [value.type.nbytes for value in node.outputs]
    budget = growth + sum(stored_bytes(array) for array in arrays if array is not None)
    if None in sizes and any(array is not None and array.nbytes > budget for array in arrays):
        return False
    return sum(filter(None, sizes)) <= budget
