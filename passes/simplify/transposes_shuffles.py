"""Channel shuffles, which exporters spell as reshapes around a Transpose, and which would pin the layout."""

from __future__ import annotations

import numpy as np

from surgery.ext import Array, Node, Phase, RuleBuilder, Runs, Value, evaluate, rule

from ..order import Simplify
from .transposes import NAME
from .transposes_ops import order_of

_PICKING = ("tf.Reshape", "tf.StridedSlice", "tf.Squeeze")
_LONGEST_CHAIN = 4
_LARGEST_TRACED = 1 << 23  # elements


def _chain(node: Node) -> list[Node]:
    """The nodes from a Reshape to `node`, if they only move data and one Transpose follows that Reshape."""
    chain = [node]
    while chain[0].op in _PICKING and len(chain) < _LONGEST_CHAIN:
        chain.insert(0, chain[0].inputs[0].node)
    first = chain[0].inputs[0].node if order_of(chain[0]) else None
    steps = [first, *chain] if first and first.op == "tf.Reshape" else []
    return steps if all(value.const is not None for step in steps for value in step.inputs[1:]) else []


def _channels_taken(chain: list[Node], shape: tuple[int, ...]) -> Array | None:
    """Which channels a chain picks, found by passing it the position of each element. None if it does more."""
    places = traced = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    for step in chain:
        twin = step.clone(step.inputs)
        twin.output.type = twin.output.type._replace(dtype="int32")
        results = evaluate(twin, [traced, *(value.const for value in step.inputs[1:])])
        if results is None:
            return None
        traced = results[0]
    if traced.shape[:1] + traced.shape[2:] != shape[:1] + shape[2:] or not traced.size:
        return None
    channels = traced.reshape(*traced.shape[:2], -1)[0, :, 0] // places[0, 0].size
    return channels if channels.max() < shape[1] and np.array_equal(traced, places[:, channels]) else None


@rule(NAME, *_PICKING, phase=Phase.SIMPLIFY, runs=Runs.CLEANUP, priority=Simplify.CONVERSION)
def shuffle_to_gather(node: Node, b: RuleBuilder) -> Value | None:
    """As a gather, a shuffle works in any layout.

    Reshape -> Transpose -> Reshape [-> Slice]   =>   Gather
    """
    chain = _chain(node) if b.context.model.dialect == "onnx" else []
    x, shape = chain[0].inputs[0] if chain else None, node.output.shape
    if x is None or not x.shape or not shape or len(shape) < 3 or None in x.shape[1:]:
        return None
    if (shape[0], *shape[2:]) != (x.shape[0], *x.shape[2:]):
        return None
    sizes = tuple(size or 2 for size in x.shape)  # with an open batch, two images show whether they stay apart
    channels = _channels_taken(chain, sizes) if np.prod(sizes) <= _LARGEST_TRACED else None
    return None if channels is None else b.op("tf.GatherV2", x, channels, 1)
