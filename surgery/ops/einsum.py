"""Einsum, defined by transposes, reshapes, sums and one matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..errors import Decline
from ..ir import Array, Builder, Node, Type, Value
from .declare import composite
from .matrices import widened
from .sizes import Size, broadcast_shapes, common_dtype, product, same_size

# A letter, or for an axis under the ellipsis its position from the ellipsis's end.
Label = str | int
Axis = tuple[Value, int]


class _Term(NamedTuple):
    value: Value
    labels: list[Label]

    def axes(self, labels: Sequence[Label]) -> list[Axis]:
        return [(self.value, self.labels.index(label)) for label in labels]


def _labels(text: str, rank: int) -> list[Label]:
    head, ellipsis, tail = text.partition("...")
    hidden = rank - len(head) - len(tail)
    if hidden < 0 or (hidden and not ellipsis):
        raise ValueError(f"the subscripts '{text}' do not fit rank {rank}")
    return [*head, *range(-hidden, 0), *tail]


def _parse(node: Node) -> tuple[list[_Term], list[Label]]:
    operands, result = node["equation"].replace(" ", "").split("->")
    pairs = zip(node.inputs, operands.split(","), strict=True)
    terms = [_Term(x, _labels(text, x.static_rank() if "..." in text or x.shape else len(text))) for x, text in pairs]
    hidden = max(sum(isinstance(label, int) for label in term.labels) for term in terms)
    return terms, _labels(result, len(result.replace("...", "")) + hidden)


def _infer(node: Node) -> Type:
    if "..." in node["equation"] and any(value.shape is None for value in node.inputs):
        return Type(common_dtype(node.inputs))
    terms, result = _parse(node)
    seen: dict[Label, list[Size]] = {}
    for value, labels in terms:
        for label, size in zip(labels, value.shape or [None] * len(labels)):
            seen.setdefault(label, []).append(size)
    sizes = {
        label: same_size(*found) if isinstance(label, str) else (broadcast_shapes(*zip(found)) or ())[0]
        for label, found in seen.items()
    }
    return Type(common_dtype(node.inputs), tuple(sizes[label] for label in result))


def _run(node: Node, *arrays: Array) -> Array:
    return np.einsum(node["equation"], *map(widened, arrays), optimize=len(arrays) > 1)


def _arrange(b: Builder, term: _Term, labels: Sequence[Label]) -> _Term:
    order = [term.labels.index(label) for label in labels]
    return _Term(term.value if order == sorted(order) else b.op("tf.Transpose", term.value, order), list(labels))


def _size(b: Builder, x: Value, axis: int) -> Value:
    return b.op("tf.StridedSlice", b.op("tf.Shape", x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def _regroup(b: Builder, x: Value, groups: Sequence[Sequence[Axis]]) -> Value:
    """Reshape `x` to one axis for each group, as large as the product of the group's axes."""
    sizes = [product(value.shape[axis] if value.shape else None for value, axis in group) for group in groups]
    if sizes.count(None) <= 1 and 0 not in sizes:
        return x if x.shape == tuple(sizes) else b.reshape(x, [-1 if size is None else size for size in sizes])
    computed = [
        reduce(lambda p, q: b.op("tf.Mul", p, q), [_size(b, *axis) for axis in group]) if size is None else size
        for size, group in zip(sizes, groups)
    ]
    return b.op("tf.Reshape", x, b.op("tf.Pack", *computed))


def _take_diagonals(b: Builder, term: _Term) -> _Term:
    x, labels = term
    for label in dict.fromkeys(term.labels):
        while labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            rest = [axis for axis in range(len(labels)) if axis not in pair]
            size = x.static_shape()[pair[0]]
            merged = b.reshape(b.op("tf.Transpose", x, rest + pair), [*(x.static_shape()[i] for i in rest), size**2])
            x = b.op("tf.GatherV2", merged, [i * (size + 1) for i in range(size)], len(rest))
            labels = [*(labels[axis] for axis in rest), label]
    return _Term(x, labels)


def _keep_only(b: Builder, term: _Term, needed: Sequence[Label]) -> _Term:
    summed = [axis for axis, label in enumerate(term.labels) if label not in needed]
    kept = [label for label in term.labels if label in needed]
    return _Term(b.op("tf.Sum", term.value, summed) if summed else term.value, kept)


def _contract(b: Builder, left: _Term, right: _Term, result: Sequence[Label]) -> _Term:
    batch = [label for label in result if label in left.labels and label in right.labels]
    inner = [label for label in left.labels if label not in result]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]

    def as_matrices(term: _Term, first: list[Label], second: list[Label]) -> Value:
        x = _arrange(b, term, batch + first + second).value
        if len(first) == len(second) == 1:
            return x
        return _regroup(b, x, [*zip(term.axes(batch)), term.axes(first), term.axes(second)])

    op = "tf.BatchMatMulV2" if batch else "tf.MatMul"
    x = b.op(op, as_matrices(left, rows, inner), as_matrices(right, inner, columns))
    if not len(rows) == len(columns) == 1:
        x = _regroup(b, x, list(zip([(x, axis) for axis in range(len(batch))] + left.axes(rows) + right.axes(columns))))
    return _Term(x, batch + rows + columns)


@composite("tf.Einsum", "*inputs", infer=_infer, kernel=_run)
def _einsum(node: Node, b: Builder) -> Value:
    terms, result = _parse(node)
    if len(set(result)) < len(result):
        raise Decline(f"the result of '{node['equation']}' repeats a subscript")
    left, *others = [_take_diagonals(b, term) for term in terms]
    if not others:
        return _arrange(b, _keep_only(b, left, result), result).value
    (right,) = others
    left, right = _keep_only(b, left, result + right.labels), _keep_only(b, right, result + left.labels)
    if left.value.const is not None:
        left, right = right, left  # runtimes want the weights on the right
    return _arrange(b, _contract(b, left, right, result), result).value
