"""What a graph shows of an image at one of its ports: where the channels are, and the range of the pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UsageError
from ..ir import INPUT, Array, Node, Value
from .traits import Layer, Sliding
from .windows import is_channels_first

CHANNEL_COUNTS = (1, 3, 4)
_RESHAPING = ("tf.Reshape", "tf.ExpandDims", "tf.Squeeze")
ARITHMETIC = ("tf.Add", "tf.Sub", "tf.Mul", "tf.RealDiv")
_FARTHEST = 64  # values to look at


class Pixels(NamedTuple):
    """A model takes `byte * scale + offset` for a pixel. Each has one number, or one for each of red, green, blue."""

    scale: tuple[float, ...]
    offset: tuple[float, ...]
    text: str

    def along(self, axis: int, rank: int) -> tuple[Array, Array]:
        """The scale and the offset, for an array that has its channels on `axis`."""
        shape = [-1 if at == axis else 1 for at in range(rank)] if len(self.scale) > 1 else []
        return np.array(self.scale, np.float32).reshape(shape), np.array(self.offset, np.float32).reshape(shape)


_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_IMAGENET = Pixels(tuple(1 / 255 / _DEVIATION), tuple(-_MEAN / _DEVIATION), "with ImageNet's mean and deviation")


def pixel_range(given: str | Sequence[float]) -> Pixels:
    """From `--pixel-range`: the values of black and white, or "imagenet"."""
    if isinstance(given, str) and given.strip().lower() == "imagenet":
        return _IMAGENET
    try:
        low, high = map(float, given.split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = 0.0
    if not -1e30 < low < high < 1e30:
        raise UsageError(f"--pixel-range takes the values of black and white, such as 0,1, or imagenet; not '{given}'")
    return Pixels(((high - low) / 255,), (low,), f"from {low:g} to {high:g}")


def transposition(node: Node) -> tuple[int, ...] | None:
    """The order of a Transpose of any dialect, if it is constant."""
    if node.hub_op != "tf.Transpose":
        return None
    order = node.inputs[1].const if len(node.inputs) > 1 else node.attrs.get("perm")
    return None if order is None else tuple(map(int, order))


def channel_axis(port: Value) -> int | None:
    """The axis of a port of rank 4 that the nearest convolution reads as channels, else the one that has few enough."""
    is_input, reached = port.node.op == INPUT, {port: (0, 1, 2, 3)}  # for each axis of a value, the port's
    pending = [port]
    for value in pending:
        for node in [user for user, _ in value.uses] if is_input else [value.node]:
            axes = reached[value]
            if (axis := _channels_of(node)) is not None:
                return axes[axis]
            if node.hub_op == "tf.Transpose":
                if sorted(order := transposition(node) or ()) != [0, 1, 2, 3]:
                    continue
                axes = tuple(axes[at if is_input else order.index(place)] for place, at in enumerate(order))  # type: ignore[assignment]
            for other in () if node.hub_op in _RESHAPING else node.outputs if is_input else node.inputs:
                if other not in reached and other.rank in (4, None) and len(reached) < _FARTHEST:
                    reached[other] = axes
                    pending.append(other)
    few = [axis for axis in (1, 3) if port.shape and port.shape[axis] in CHANNEL_COUNTS]
    return few[0] if len(few) == 1 else None


def _channels_of(node: Node) -> int | None:
    if len(node.inputs) < 2 or node.inputs[1].rank != 4:
        return None
    if (layer := node.trait(Layer)) and layer.trailing == 2:
        return 1
    return (1 if is_channels_first(node) else 3) if node.trait(Sliding) else None


class Step(NamedTuple):
    """Up to and including `node`, the model has computed `x * scale + offset`, and moved the elements."""

    node: Node
    scale: Array
    offset: Array


def opening_steps(x: Value) -> Iterator[Step]:
    """The arithmetic with constants that all of `x` goes through first."""
    scale, offset = np.ones(()), np.zeros(())
    while (node := x.sole_user) and len(node.outputs) == 1:
        op = node.hub_op
        if op in ARITHMETIC:
            is_first = node.inputs[0] is x
            number = _number(node.inputs[is_first])
            is_plain = node.attrs.get("fused_activation_function", "NONE") == "NONE" and not node.output.is_quantized
            if number is None or not is_plain or not (is_first or op in ("tf.Add", "tf.Mul")):
                return
            if node.output.rank not in (None, x.rank) and x.rank is not None:
                return
            if len({array.size for array in (number, scale, offset)} - {1}) > 1:
                return
            if op in ("tf.Mul", "tf.RealDiv"):
                with np.errstate(all="ignore"):
                    factor = number if op == "tf.Mul" else 1 / number
                    scale, offset = scale * factor, offset * factor
            else:
                offset = offset + (number if op == "tf.Add" else -number)
        elif op not in (*_RESHAPING, "tf.Transpose", "tf.Identity") or node.inputs[0] is not x:
            return
        yield Step(node, scale, offset)
        x = node.output


def _number(value: Value) -> Array | None:
    """A constant with one number, or one for each channel."""
    while value.node.hub_op == "tf.Identity":
        value = value.node.inputs[0]
    array = value.const
    is_few = array is not None and array.dtype.kind == "f" and array.size in CHANNEL_COUNTS
    return array.astype(np.float64).ravel() if array is not None and is_few else None


def takes_bytes(x: Value) -> bool:
    """Whether a model scales or centres its input as one does pixels from 0 to 255."""
    return any(
        np.all((step.scale >= 1 / 257) & (step.scale <= 1 / 32))
        or np.all((step.scale == 1) & (np.abs(step.offset + 128) <= 40))
        for step in opening_steps(x)
    )
