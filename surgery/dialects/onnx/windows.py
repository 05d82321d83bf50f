"""The sliding window of a convolution or a pooling, and running the hub's channels-last layers on ONNX's data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...errors import Decline, Reason
from ...ir import Builder, Node, Value
from .building import moved

Pads = tuple[int, int]


class Axis(NamedTuple):
    """A window along one axis of `size` elements. `pads` is None for the hub's SAME where the size is unknown."""

    size: int | None
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pads: Pads | None = (0, 0)

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def explicit(self) -> Pads:
        if self.pads is None:
            raise Decline(Reason.unsized("its padding depends on a size that is unknown"))
        return self.pads

    def same(self) -> Pads | None:
        """The hub's SAME padding."""
        if self.size is None and self.stride > 1 and self.span > 1:
            return None
        total = max(self.span - ((self.size or 0) % self.stride or self.stride), 0)
        return total // 2, total - total // 2

    def is_padded_like(self, other: Pads | None) -> bool:
        """Padding at the end that no window reaches makes no difference."""
        if self.size is None or self.pads is None or other is None:
            return self.pads == other
        counts = {(self.size + sum(pads) - self.span) // self.stride for pads in (self.pads, other)}
        return self.pads[0] == other[0] and len(counts) == 1


def window_axes(node: Node, x: Value, kernel: Sequence[int]) -> list[Axis]:
    """A node's window, by its attributes. That of a sequence is given a height of one."""
    count, mode = len(kernel), node.get("auto_pad", "NOTSET")
    if count not in (1, 2, 3):
        raise Decline("it can be converted only for one to three spatial axes")
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = (mode == "NOTSET" and node.get("pads")) or [0] * 2 * count
    sizes = x.shape[2:] if x.shape else [None] * count
    axes = [Axis(*row) for row in zip(sizes, kernel, strides, dilations, zip(pads[:count], pads[count:]), strict=True)]
    if mode.startswith("SAME"):
        axes = [axis._replace(pads=axis.same()) for axis in axes]
    if mode == "SAME_LOWER":
        axes = [axis._replace(pads=(axis.explicit[1], axis.explicit[0])) for axis in axes]
    return [Axis(1), *axes] if count == 1 else axes


def padding_mode(axes: Sequence[Axis]) -> str | None:
    """The hub's name for this padding, if it has one."""
    if all(axis.is_padded_like((0, 0)) for axis in axes):
        return "VALID"
    return "SAME" if all(axis.is_padded_like(axis.same()) for axis in axes) else None


def paddings(pads: Sequence[Pads]) -> list[Pads]:
    """The operand of a hub Pad, for channels-last data."""
    return [(0, 0), *pads, (0, 0)]


def per_axis(numbers: Sequence[int]) -> list[int]:
    return [1, *numbers, 1]


def channels_last(b: Builder, x: Value, layer: Callable[[Value], Value]) -> Value:
    """Apply a hub layer to channels-first data. The transposes around neighbouring layers cancel later."""
    if x.static_rank() > 3:
        return moved(b, layer(moved(b, x, 1, -1)), -1, 1)
    image = b.op("tf.ExpandDims", moved(b, x, 1, -1), 1)
    return moved(b, b.op("tf.Squeeze", layer(image), squeeze_dims=[1]), -1, 1)
