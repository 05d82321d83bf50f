"""Keras 3 spells UpSampling2D in tiles of rank 5. Where those must be spelt out too, each part costs RAM."""

from __future__ import annotations

import numpy as np

from surgery.ext import Node, Phase, RuleBuilder, Value, rule

from ..decompose.probing import accepts
from ..order import Fuse
from .copies import RESHAPES

_MOST_ELEMENTS = 1 << 22


@rule("compose-resize", "tf.Reshape", quantized=True, phase=Phase.FUSE, priority=Fuse.COMPOSITION)
def repeat_to_resize(node: Node, b: RuleBuilder) -> Value | None:
    """Repeat an image's rows and columns with one RESIZE_NEAREST_NEIGHBOR, where the target has no TILE.

    x -> Reshape -> Tile -> Reshape -> Tile -> Reshape   =>   x -> ResizeNearestNeighbor
    """
    result = node.output
    if b.target.dialect != "tfl" or b.has("tf.Tile") or result.rank != 4 or node.inputs[0].node.op != "tf.Tile":
        return None
    if not 0 < (result.type.size or 0) <= _MOST_ELEMENTS:
        return None
    chain = [node]
    while (x := chain[0].inputs[0]).node.op in (*RESHAPES, "tf.Tile") and x.sole_user is chain[0]:
        chain.insert(0, x.node)
    for start, first in enumerate(chain):
        x = first.inputs[0]
        if factors := _factors(x, chain[start:]):
            # Only a power of two has an exact reciprocal. Centred samples are safe from its rounding.
            is_centred = any(factor & (factor - 1) for factor in factors)
            sizes = list(result.static_shape()[1:3])
            resized = b.op("tf.ResizeNearestNeighbor", x, sizes, half_pixel_centers=is_centred)
            lowered = b.lower(resized.node)
            return resized if lowered and accepts(b.target, lowered[0].node) else None
    return None


def _factors(x: Value, chain: list[Node]) -> tuple[int, int] | None:
    """How often a chain of reshapes and tiles repeats each row and each column of `x`, if that is all it does."""
    if x.rank != 4 or not x.type.size or x.type.quant != chain[-1].output.type.quant:
        return None
    moved = numbers = np.arange(x.type.size).reshape(x.static_shape())
    for node in chain:
        moved = np.tile(moved, node.inputs[1].constant()) if node.op == "tf.Tile" else moved
        moved = moved.reshape(node.output.static_shape())
    rows, columns = (moved.shape[axis] // numbers.shape[axis] for axis in (1, 2))
    is_repeat = rows * columns > 1 and np.array_equal(moved, numbers.repeat(rows, 1).repeat(columns, 2))
    return (rows, columns) if is_repeat else None
