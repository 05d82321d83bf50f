"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ...errors import Decline
from ...ir import FLOATS, Array, Builder, Node, Value, numpy_dtype
from .building import product, reshaped, scaled, sizes_of, sliced
from .declare import define
from .windows import Axis, channels_last, padding_mode, paddings, per_axis, window_axes


def _rounded_up(node: Node, axes: Sequence[Axis]) -> list[Axis]:
    """The window with `ceil_mode` as padding at the end. No window may start in the padding."""
    if not node["ceil_mode"] or node.get("auto_pad", "NOTSET").startswith("SAME"):
        return list(axes)
    return [axis._replace(pads=(axis.explicit[0], min(axis.explicit[1] + axis.stride, axis.span) - 1)) for axis in axes]


def _pool(b: Builder, kind: str, x: Value, axes: Sequence[Axis], mode: str) -> Value:
    if any(axis.span > axis.kernel for axis in axes):
        return _dilated_pool(b, kind, x, axes)
    kernel, strides = per_axis([axis.kernel for axis in axes]), per_axis([axis.stride for axis in axes])
    return b.op(f"tf.{kind}Pool{'3D' if len(axes) == 3 else ''}", x, ksize=kernel, strides=strides, padding=mode)


def _dilated_pool(b: Builder, kind: str, x: Value, axes: Sequence[Axis]) -> Value:
    """Combine shifted copies, one axis at a time."""
    for position, axis in enumerate(axes, 1):
        shifts = range(0, axis.span, axis.dilation)
        taps = [sliced(b, x, {position: slice(s, s + 1 - axis.span or None, axis.stride)}) for s in shifts]
        x = reduce(lambda first, second: b.op("tf.Maximum" if kind == "Max" else "tf.Add", first, second), taps)
    return x if kind == "Max" else scaled(b, x, 1 / math.prod(axis.kernel for axis in axes))


def _native_mode(axes: Sequence[Axis]) -> str | None:
    mode = padding_mode(axes)
    return None if mode == "SAME" and any(axis.span > axis.kernel for axis in axes) else mode


def _taps(axis: Axis, size: int) -> Array:
    """What each window covers, as [tap, window]. The nearest tap in the data stands in for one in the padding."""
    starts = np.arange(-axis.explicit[0], size + axis.explicit[1] - axis.span + 1, axis.stride)
    first, last = np.maximum(-(starts // axis.dilation), 0), (size - 1 - starts) // axis.dilation
    return np.asarray(starts + np.clip(np.arange(axis.kernel)[:, None], first, last) * axis.dilation)


def _maxima_and_positions(node: Node, b: Builder, axes: Sequence[Axis]) -> list[Value]:
    """One axis at a time from the last, so that the first of equal elements wins. Positions count through all of x."""
    best, sizes = node.inputs[0], sizes_of(b, node.inputs[0])
    order = [0, 1, *range(2, len(sizes))[:: -1 if node.get("storage_order") else 1]]
    numbers = reshaped(b, b.op("tf.Range", 0, product(b, sizes), 1), [sizes[axis] for axis in order])
    positions = b.transpose(numbers, order)
    for at, axis in reversed(list(enumerate(axes, 2))):
        size = axis.size or best.static_shape()[at]
        b.reserve([axis.kernel, size + sum(axis.explicit)], "int64")
        pair = best, positions
        taps = [[b.op("tf.GatherV2", own, b.const(tap, "int32"), at) for own in pair] for tap in _taps(axis, size)]
        best, positions = taps[0]
        for other, its_positions in taps[1:]:
            is_higher = b.op("tf.Greater", other, best)
            best = b.op("tf.SelectV2", is_higher, other, best)
            positions = b.op("tf.SelectV2", is_higher, its_positions, positions)
    return [best, b.cast(positions, "int64")]


@define("MaxPool", "x", ceil_mode=0, own_types=True)
def _max_pool(node: Node, b: Builder) -> Value | list[Value]:
    (x,) = node.inputs
    axes = _rounded_up(node, window_axes(node, x, node["kernel_shape"]))
    if len(node.outputs) > 1:
        return _maxima_and_positions(node, b, axes[-len(node["kernel_shape"]) :])
    mode = _native_mode(axes)

    def layer(image: Value) -> Value:
        if mode is None:
            dtype = numpy_dtype(x.dtype)
            lowest = np.finfo(dtype).min if x.dtype in FLOATS else np.iinfo(dtype).min
            image = b.op("tf.PadV2", image, paddings([axis.explicit for axis in axes]), lowest)
        return _pool(b, "Max", image, axes, mode or "VALID")

    return channels_last(b, x, layer)


def _ones_like_one_channel(b: Builder, image: Value) -> Value:
    sizes = (image.shape or ())[1:-1]
    if None not in sizes:
        return b.const(b.full([1, *(size or 0 for size in sizes), 1], 1, image.dtype), image.dtype)
    return b.op("tf.OnesLike", sliced(b, image, {0: slice(0, 1), image.static_rank() - 1: slice(0, 1)}))


@define("AveragePool", "x", ceil_mode=0, count_include_pad=0, own_types=True)
def _average_pool(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    declared = window_axes(node, x, node["kernel_shape"])

    def layer(image: Value) -> Value:
        axes = _rounded_up(node, declared)
        if node["count_include_pad"] and node["ceil_mode"] and any(axis.dilation > 1 for axis in axes):
            raise Decline("runtimes disagree on what it counts with dilations, ceil_mode and count_include_pad")
        if node["count_include_pad"] and padding_mode(axes) != "VALID":
            # The declared padding counts as data. What `ceil_mode` adds never does.
            counted = [(old.explicit[0], min(old.explicit[1], new.explicit[1])) for old, new in zip(declared, axes)]
            image = b.op("tf.Pad", image, paddings(counted))
            axes = [
                axis._replace(size=axis.size and axis.size + sum(pads), pads=(0, axis.explicit[1] - pads[1]))
                for axis, pads in zip(axes, counted)
            ]
        if mode := _native_mode(axes):
            return _pool(b, "Avg", image, axes, mode)
        zeros = paddings([axis.explicit for axis in axes])
        pair = (image, _ones_like_one_channel(b, image))
        return b.op("tf.RealDiv", *[_pool(b, "Avg", b.op("tf.Pad", data, zeros), axes, "VALID") for data in pair])

    return channels_last(b, x, layer)


def _define_global(op_type: str, op: str) -> None:
    @define(op_type, "x")
    def definition(node: Node, b: Builder) -> Value:
        (x,) = node.inputs
        return b.op(op, x, list(range(2, x.static_rank())), keep_dims=True)


_define_global("GlobalAveragePool", "tf.Mean")
_define_global("GlobalMaxPool", "tf.Max")


def _norm(node: Node, b: Builder, summed: Callable[[Value], Value]) -> Value:
    return b.op("tf.Pow", summed(b.op("tf.Pow", b.op("tf.Abs", node.inputs[0]), node["p"])), 1 / node["p"])


@define("LpPool", "x", ceil_mode=0, p=2, own_types=True)
def _lp_pool(node: Node, b: Builder) -> Value:
    axes = _rounded_up(node, window_axes(node, node.inputs[0], node["kernel_shape"]))

    def layer(image: Value) -> Value:
        image = b.op("tf.Pad", image, paddings([axis.explicit for axis in axes]))
        return scaled(b, _pool(b, "Avg", image, axes, "VALID"), math.prod(node["kernel_shape"]))

    return _norm(node, b, lambda x: channels_last(b, x, layer))


@define("GlobalLpPool", "x", p=2)
def _global_lp_pool(node: Node, b: Builder) -> Value:
    return _norm(node, b, lambda x: b.op("tf.Sum", x, list(range(2, x.static_rank())), keep_dims=True))
