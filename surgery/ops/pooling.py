"""Maximum and average pools. A box is separable, so each is computed one axis at a time."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from ..ir import Array, Node, Shape, Type
from ..ir.traits import ByNode
from .declare import primitive
from .matrices import widened
from .padding import pad_array
from .reductions import lowest
from .sizes import moved_type, shape_of_rank
from .traits import Sliding
from .windows import axis_windows, channels_last, spatial_windows

_TRAITS = [ByNode(Sliding, lambda node: Sliding(spatial_windows(node, channels_last(node, node["ksize"])[1:-1])))]


def _pooled_shape(node: Node) -> Shape:
    windows = axis_windows(node, node["ksize"])
    return tuple(window.positions(size) for window, size in zip(windows, shape_of_rank(node.inputs[0], len(windows))))


def _infer_max_pool(node: Node) -> Type:
    return moved_type(node.inputs[0], _pooled_shape(node))


def _infer_avg_pool(node: Node) -> Type:
    return Type(node.inputs[0].dtype, _pooled_shape(node))


def _pool(node: Node, x: Array, combine: np.ufunc, fill: Any) -> Array:
    windows, lengths = axis_windows(node, node["ksize"]), x.shape
    x = pad_array(x, [window.pads(length) for window, length in zip(windows, lengths, strict=True)], fill)
    for axis, (window, length) in enumerate(zip(windows, lengths)):
        x = reduce(combine, [x[(*[slice(None)] * axis, tap)] for tap in window.taps(length)])
    return x


@primitive("tf.MaxPool", "input", _infer_max_pool, {"data_format": "NHWC", "explicit_paddings": ()}, traits=_TRAITS)
@primitive("tf.MaxPool3D", "input", _infer_max_pool, {"data_format": "NDHWC"}, traits=_TRAITS)
def _max_pool(node: Node, x: Array) -> Array:
    return _pool(node, x, np.maximum, lowest(x.dtype))


@primitive("tf.AvgPool", "value", _infer_avg_pool, {"data_format": "NHWC"}, traits=_TRAITS)
@primitive("tf.AvgPool3D", "input", _infer_avg_pool, {"data_format": "NDHWC"}, traits=_TRAITS)
def _avg_pool(node: Node, x: Array) -> Array:
    """Padding is left out of the count."""
    ones = np.ones([1 if window == 1 else size for size, window in zip(x.shape, node["ksize"])], np.float32)
    return _pool(node, widened(x), np.add, 0) / _pool(node, ones, np.add, 0)
