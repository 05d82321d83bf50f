"""Where the windows of a convolution or a pool lie: SAME, VALID and explicit padding, in either data format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from ..errors import Decline, Reason
from ..ir import Array, Node
from .sizes import Size, given_shape, shape_of_rank

Item = TypeVar("Item")
Pads = tuple[int, int]


def same_padding(size: int, window: int, stride: int, dilation: int = 1) -> Pads:
    """What SAME pads before and after one axis. The odd element goes after."""
    amount = max((window - 1) * dilation + 1 - (size % stride or stride), 0)
    return amount // 2, amount - amount // 2


def window_count(size: Size, window: Size, stride: int, dilation: int = 1, padding: str | Pads = "VALID") -> Size:
    """The result's size along one axis. `padding` is "SAME", "VALID" or `(before, after)`."""
    if stride < 1 or dilation < 1 or window == 0:
        raise ValueError("windows, strides and dilations must be positive")
    if size is not None and padding == "SAME":
        return -(-size // stride)
    if size is None or window is None:
        return None
    room = size + (0 if isinstance(padding, str) else sum(padding)) - (window - 1) * dilation - 1 + stride
    if room <= -stride:
        raise ValueError(f"a window of {window} does not fit size {size}")
    return max(room, 0) // stride


class Window(NamedTuple):
    """How a window slides along one axis."""

    size: Size
    stride: int
    dilation: int
    padding: str | Pads

    def positions(self, length: Size) -> Size:
        return window_count(length, self.size, self.stride, self.dilation, self.padding)

    def pads(self, length: Size) -> Pads:
        """Declines if the padding depends on a size that is unknown."""
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding == "VALID" or self.size == 1:
            return 0, 0
        if self.size is None or (length is None and self.stride > 1):
            raise Decline(Reason.unsized("SAME padding depends on a size that is not fixed"))
        return same_padding(length or 1, self.size, self.stride, self.dilation)

    def taps(self, length: int) -> list[slice]:
        """For each element of the window, the positions of the padded axis that it visits."""
        starts, span = (
            range(0, (self.size or 0) * self.dilation, self.dilation),
            (self.positions(length) or 0) * self.stride,
        )
        return [slice(start, start + span, self.stride) for start in starts]


_STILL = [Window(1, 1, 1, padding) for padding in ("SAME", "VALID", (0, 0))]


def is_channels_first(node: Node) -> bool:
    return node.get("data_format", "NHWC").startswith("NC")


def channels_last(node: Node, items: Sequence[Item]) -> tuple[Item, ...]:
    """Per-axis items, from the node's data format to the order batch, space, channels."""
    return (items[0], *items[2:], items[1]) if is_channels_first(node) else tuple(items)


def in_data_format(node: Node, items: Sequence[Item]) -> tuple[Item, ...]:
    """The inverse of `channels_last`."""
    return (items[0], items[-1], *items[1:-1]) if is_channels_first(node) else tuple(items)


def to_channels_last(node: Node, x: Array) -> Array:
    return np.moveaxis(x, 1, -1) if is_channels_first(node) else x


def to_data_format(node: Node, x: Array) -> Array:
    return np.moveaxis(x, -1, 1) if is_channels_first(node) else x


def axis_windows(node: Node, sizes: Sequence[Size]) -> tuple[Window, ...]:
    """A window for every axis, in the node's data format, given the window's `sizes` in that format."""
    padding, rank = node["padding"], len(sizes)
    if padding not in ("SAME", "VALID", "EXPLICIT"):
        raise ValueError(f"there is no padding {padding!r}")
    paddings = [padding] * rank
    if padding == "EXPLICIT":
        amounts = node["explicit_paddings"]
        paddings = list(zip(amounts[::2], amounts[1::2]))
    dilations = node.get("rates") or node.get("dilations") or [1] * rank
    return tuple(map(Window._make, zip(sizes, node["strides"], dilations, paddings, strict=True)))


def spatial_windows(node: Node, sizes: Sequence[Size]) -> tuple[Window, ...]:
    """A window for each spatial axis, given the filter's spatial `sizes`."""
    batch, *space, channels = channels_last(node, axis_windows(node, in_data_format(node, (1, *sizes, 1))))
    if batch not in _STILL or channels not in _STILL:
        raise ValueError("only spatial axes can have strides, dilations or padding")
    return tuple(space)


def window_pads(node: Node) -> list[Pads]:
    """What a convolution or a pool pads along each spatial axis; for a transposed convolution, what it crops."""
    rank = len(node["strides"])
    if "BackpropInput" in node.op:
        shape = given_shape(node.inputs[0]) or (None,) * rank
    else:
        shape = shape_of_rank(node.inputs[0], rank)
    lengths = channels_last(node, shape)[1:-1] if len(shape) == rank else shape
    if "Pool" in node.op:
        sizes = channels_last(node, node["ksize"])[1:-1]
    elif "ksizes" in node.attrs:
        sizes = node["ksizes"][1:-1]
    else:
        sizes = (node.inputs[1].shape or (None,) * rank)[: rank - 2]
    return [window.pads(length) for window, length in zip(spatial_windows(node, sizes), lengths)]


def taps(windows: Sequence[Window], lengths: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """For each element of the filter, in row-major order, an index into the padded channels-last operand."""
    return product([slice(None)], *[window.taps(length) for window, length in zip(windows, lengths)])


def spatial_pads(windows: Sequence[Window], lengths: Sequence[int]) -> list[Pads]:
    """The padding of every axis of a channels-last operand."""
    return [(0, 0), *[window.pads(length) for window, length in zip(windows, lengths)], (0, 0)]
