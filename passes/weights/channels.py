"""Following a layer's channels through the ops that come after it, and the scales and shifts applied to them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from surgery.ir import Array, Node, Shape, Value

_ARITHMETIC = ("tf.Add", "tf.Sub", "tf.Mul", "tf.RealDiv", "tf.BiasAdd")
_FROM_ONNX = {"onnx.Add": "tf.Add", "onnx.Sub": "tf.Sub", "onnx.Mul": "tf.Mul", "onnx.Div": "tf.RealDiv"}


class Channels(NamedTuple):
    """Where a tensor holds the channels: over neighbouring axes of these `sizes`, with `trailing` axes after them."""

    sizes: tuple[int, ...]
    trailing: int = 0

    @property
    def total(self) -> int:
        return math.prod(self.sizes)

    def spread(self, vector: Array) -> Array:
        """One number for each channel, in a shape that broadcasts over the tensor."""
        return vector.reshape(self.sizes + (1,) * self.trailing)

    def gather(self, constant: Array, rank: int | None) -> Array | None:
        """The reverse of `spread`; None if a constant varies otherwise, or would enlarge the tensor."""
        wanted = self.sizes + (1,) * self.trailing
        extra = max(constant.ndim - len(wanted), 0)
        if (extra and constant.ndim > (rank or 0)) or any(size != 1 for size in constant.shape[:extra]):
            return None
        if any(size not in (1, full) for size, full in zip(constant.shape[::-1], wanted[::-1])):
            return None
        return np.broadcast_to(constant.reshape(constant.shape[extra:]), wanted).astype(np.float64).reshape(-1)


class Affine(NamedTuple):
    """`x * scale + shift`, for each channel."""

    scale: Array
    shift: Array

    def then(self, other: Affine) -> Affine:
        with np.errstate(all="ignore"):
            return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


class Chain(NamedTuple):
    """What happens to a tensor that nothing else reads: the `steps` that add up to `affine`, and the `moves` between.

    Each move comes with the place of the channels after it.
    """

    affine: Affine
    steps: list[Node]
    moves: list[tuple[Node, Channels]]

    @property
    def scales(self) -> bool:
        return bool((self.affine.scale != 1).any())


def _hub_op(node: Node) -> str:
    """Early ONNX lined operands up by `axis`, which is another op."""
    return node.op if "axis" in node.attrs else _FROM_ONNX.get(node.op, node.op)


def data_operand(node: Node) -> Value | None:
    """The one operand of an arithmetic op that is not a constant."""
    live = [value for value in node.inputs if value.const is None] if _hub_op(node) in _ARITHMETIC else []
    return live[0] if len(live) == 1 else None


def follow(value: Value, channels: Channels, through_moves: bool = True) -> Chain:
    affine, steps = Affine(np.ones(channels.total), np.zeros(channels.total)), []
    moves: list[tuple[Node, Channels]] = []
    moves_before_last_step, largest = 0, np.finfo(value.dtype).max
    while (node := value.sole_user) is not None and not node.is_quantized:
        if step := _as_affine(node, value, channels):
            combined = affine.then(step)
            if not all((np.abs(part) <= largest).all() for part in combined):
                break
            affine, moves_before_last_step = combined, len(moves)
            steps.append(node)
        elif through_moves and node.inputs[0] is value and (moved := _after_move(node, channels)):
            channels = moved
            moves.append((node, channels))
        else:
            break
        value = node.output
    return Chain(affine, steps, moves[:moves_before_last_step])


def _as_affine(node: Node, x: Value, channels: Channels) -> Affine | None:
    if data_operand(node) is not x:
        return None
    op, is_first = _hub_op(node), node.inputs[0] is x
    constant = node.inputs[is_first].constant()
    if op == "tf.BiasAdd" and node["data_format"].startswith("NC"):
        if x.rank is None:
            return None
        constant = constant.reshape([-1] + [1] * (x.rank - 2))
    vector = channels.gather(constant, x.rank)
    if vector is None or (op in ("tf.RealDiv", "tf.BiasAdd") and not is_first):
        return None
    ones, zeros = np.ones_like(vector), np.zeros_like(vector)
    if op == "tf.Mul":
        return Affine(vector, zeros)
    if op == "tf.RealDiv":
        return Affine(1 / vector, zeros) if vector.all() else None
    if op == "tf.Sub":
        return Affine(ones, -vector) if is_first else Affine(-ones, vector)
    return Affine(ones, vector)


def _after_move(node: Node, channels: Channels) -> Channels | None:
    """Where the channels are after an op that only rearranges; None if it mixes them up or is no such op."""
    old, new = node.inputs[0].shape, node.output.shape if node.outputs else None
    if old is None or new is None:
        return None
    if node.op in ("tf.Reshape", "tf.Squeeze", "tf.ExpandDims"):
        return _after_reshape(old, new, channels, keeps_sizes=node.op != "tf.Reshape")
    if node.op == "tf.BatchToSpaceND":
        block = node.inputs[1].const
        first = len(old) - channels.trailing - len(channels.sizes)
        # NCHW passes the channel axis as a block of size 1 that is not cropped.
        is_apart = block is not None and first > 0 and (block[first - 1 :][: len(channels.sizes)] == 1).all()
        return channels if is_apart and new[first : first + len(channels.sizes)] == channels.sizes else None
    if node.op == "tf.Transpose" and len(channels.sizes) == 1 and node.inputs[1].const is not None:
        order = [axis % len(old) for axis in node.inputs[1].constant().tolist()]
        return Channels(channels.sizes, len(old) - 1 - order.index(len(old) - 1 - channels.trailing))
    return None


def _after_reshape(old: Shape, new: Shape, channels: Channels, keeps_sizes: bool) -> Channels | None:
    behind = old[len(old) - channels.trailing :]
    if None in behind and not keeps_sizes:
        return None
    for trailing in range(len(new)):
        end = len(new) - trailing
        if _extent(new[end:]) == _extent(behind) and new[end - 1] != 1:
            for start in range(end - 1, -1, -1):
                if _extent(new[start:end]) == (channels.total, 0):
                    return Channels(tuple(size or 0 for size in new[start:end]), trailing)
    return Channels((1,)) if channels.total == 1 and new else None


def _extent(sizes: Shape) -> tuple[int, int]:
    """The product of the known sizes, and the number of unknown ones."""
    return math.prod(size for size in sizes if size is not None), sizes.count(None)
