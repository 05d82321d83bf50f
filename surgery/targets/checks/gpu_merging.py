"""Checks of the neighbouring ops that LiteRT's GPU accelerator merges wrongly. They wait for the finished graph."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations

from ...ir import Node, Shape, Value
from ...ops.traits import Layer, Sliding
from .gpu import is_stored
from .registry import check

_SCALINGS = ("tfl.ADD", "tfl.ADD_N", "tfl.MUL")
_ALSO_MERGED = ("tfl.SELECT", "tfl.SELECT_V2", "tfl.QUANTIZE", "tfl.DEQUANTIZE")
_TAKE_A_TENSOR_TWICE = ("tfl.ADD", "tfl.MUL", "tfl.CONCATENATION")


@check("cannot read one tensor twice", final=True)
def distinct_operands(node: Node) -> bool:
    computed = [value for value in node.inputs if not (is_stored(value) or value.is_absent)]
    return len(set(computed)) < len(computed) and node.op not in _TAKE_A_TENSOR_TWICE


def _layout(value: Value) -> Shape:
    """Its batch, height, width and channels."""
    shape = value.shape or (1,)
    return (*shape[:1], *[1] * (4 - len(shape)), *shape[1:])


def _is_dropped(node: Node) -> bool:
    """A RESHAPE that keeps the layout is removed before ops are merged."""
    return node.op == "tfl.RESHAPE" and _layout(node.inputs[0]) == _layout(node.output)


def _before_dropped(value: Value) -> Node:
    return _before_dropped(value.node.inputs[0]) if _is_dropped(value.node) else value.node


def _readers(value: Value) -> Iterator[Node]:
    for user, _ in value.uses:
        yield from _readers(user.output) if _is_dropped(user) else [user]


def _merged_readers(value: Value) -> Iterator[tuple[Node, bool]]:
    """The element-wise ops that may be merged into the kernel that makes a value, and whether each reads it itself."""
    pending = [(user, True) for user in _readers(value)]
    while pending:
        node, is_direct = pending.pop()
        if node.op in _ALSO_MERGED or (node.spec is not None and node.spec.elementwise):
            yield node, is_direct
            pending += [(user, False) for user in set(_readers(node.output)) if node.output.sole_user]


@check("loses a result that meets another of its results in an element-wise op", final=True)
def separate_results(node: Node) -> bool:
    """That op is merged into this one's kernel, where the other result does not exist yet."""
    readers = [list(_merged_readers(value)) for value in node.outputs]
    direct: dict[Node, set[int]] = {}
    for place, found in enumerate(readers):
        for reader in (reader for reader, is_direct in found if is_direct):
            direct.setdefault(reader, set()).add(place)
    return any(direct.get(reader, set()) - {place} for place, found in enumerate(readers) for reader, _ in found)


@check("is dropped with the op that joins its parts again, whatever their order and axis", final=True)
def not_joined_again(node: Node) -> bool:
    joins = {user for value in node.outputs for user in _readers(value) if user.hub_op in ("tf.ConcatV2", "tf.Pack")}
    return any(all(_before_dropped(part) is node for part in join.inputs) for join in joins)


@check("crashes on a quantized result that nothing reads", final=True)
def no_idle_result(node: Node) -> bool:
    return any(value.is_quantized and not value.is_used for value in node.outputs)


@check("takes the PAD before it for its own padding, which has other values", final=True)
def not_after_padding(node: Node) -> bool:
    pad = _before_dropped(node.inputs[0])
    if pad.op not in ("tfl.PAD", "tfl.PADV2"):
        return False
    # A pool leaves its own padding out, and a layer pads with zeros.
    return node.trait(Layer) is None or pad.op == "tfl.PADV2"


@check("is merged with the op before it, whose result is an output of the model and is then lost", final=True)
def no_lost_output(node: Node) -> bool:
    def is_lost(value: Value) -> bool:
        before = value.node
        if not value.is_output:
            return _is_dropped(before) and is_lost(before.inputs[0])
        if before.op in ("tfl.PAD", "tfl.PADV2"):
            return bool(node.trait(Layer) or node.trait(Sliding)) or node.op in _SCALINGS
        return any(a.trait(Layer) and b.op in _SCALINGS for a, b in permutations((before, node)))

    return any(map(is_lost, node.inputs))
