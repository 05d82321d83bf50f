"""Reductions, running totals and the largest elements along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Array, Builder, Node, Shape, Type, Value
from .declare import composite, primitive
from .elementwise import divide
from .sizes import flat, known_int, known_ints, moved_type, normalize_axes, unknown_sizes, with_size


def lowest(dtype: np.dtype[Any]) -> Any:
    """The element that never wins a maximum."""
    return np.iinfo(dtype).min if dtype.kind in "iu" else False if dtype.kind == "b" else -np.inf


def highest(dtype: np.dtype[Any]) -> Any:
    return np.iinfo(dtype).max if dtype.kind in "iu" else True if dtype.kind == "b" else np.inf


def _reduced_shape(x: Value, axis: Value, keep_dims: bool) -> Shape | None:
    if x.shape is None:
        return None
    named = known_ints(axis)
    if named is None and keep_dims:
        return tuple(1 if size == 1 else None for size in x.shape)
    if named is None:
        return unknown_sizes(len(x.shape) - 1) if x.shape and axis.type.size == 1 else None
    axes = normalize_axes(named, len(x.shape))
    return tuple(1 if i in axes else size for i, size in enumerate(x.shape) if keep_dims or i not in axes)


def _describe_reduction(name: str, function: Callable[[Array, tuple[int, ...]], Any], picks: bool = False) -> None:
    """A reduction that `picks` one of the elements keeps their quantization."""

    def infer(node: Node) -> Type:
        x, axis = node.inputs
        shape = _reduced_shape(x, axis, node["keep_dims"])
        return moved_type(x, shape) if picks else Type(x.dtype, shape)

    @primitive(f"tf.{name}", "input axis:index", infer, {"keep_dims": False})
    def kernel(node: Node, x: Array, axis: Array) -> Array:
        axes = normalize_axes(flat(axis), x.ndim)
        result = np.asarray(function(x, axes)).astype(x.dtype, copy=False)
        return np.expand_dims(result, axes) if node["keep_dims"] else result


def _sum(x: Array, axes: tuple[int, ...]) -> Array:
    # Along outer axes NumPy adds one row at a time, which in single precision loses digits.
    return np.asarray(x.sum(axes, np.float64 if x.dtype.kind == "f" else None))


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    count, sums = math.prod(x.shape[axis] for axis in axes), _sum(x, axes)
    return divide(sums, np.array(max(count, 1) if x.dtype.kind in "iu" else count, sums.dtype))


_describe_reduction("Sum", _sum)
_describe_reduction("Mean", _mean)
_describe_reduction("Prod", np.prod)
_describe_reduction("All", np.all)
_describe_reduction("Any", np.any)
_describe_reduction("EuclideanNorm", lambda x, axes: np.sqrt(_sum(np.square(np.abs(x)), axes)))
_describe_reduction("Max", lambda x, axes: x.max(axes, initial=lowest(x.dtype)), picks=True)
_describe_reduction("Min", lambda x, axes: x.min(axes, initial=highest(x.dtype)), picks=True)


def _infer_position(node: Node) -> Type:
    return Type(node["output_type"], _reduced_shape(node.inputs[0], node.inputs[1], keep_dims=False))


@primitive("tf.ArgMax", "input axis:index", _infer_position, {"output_type": "int64"})
def _arg_max(node: Node, x: Array, axis: Array) -> Array:
    return x.argmax(axis.item())


@primitive("tf.ArgMin", "input axis:index", _infer_position, {"output_type": "int64"})
def _arg_min(node: Node, x: Array, axis: Array) -> Array:
    return x.argmin(axis.item())


def _describe_scan(name: str, combine: np.ufunc) -> None:
    def infer(node: Node) -> Type:
        return Type(node.inputs[0].dtype, node.inputs[0].shape)

    @primitive(f"tf.{name}", "x axis:index", infer, {"exclusive": False, "reverse": False})
    def kernel(node: Node, x: Array, axis: Array) -> Array:
        direction = -1 if node["reverse"] else 1
        totals = combine.accumulate(np.moveaxis(x, axis.item(), 0)[::direction], 0, x.dtype)
        if node["exclusive"]:
            totals = np.concatenate([np.full_like(totals[:1], combine.identity), totals[:-1]])
        return np.moveaxis(totals[::direction], 0, axis.item())


_describe_scan("Cumsum", np.add)
_describe_scan("Cumprod", np.multiply)


def _check_count(count: int | None, size: int | None) -> None:
    if count is not None and (count < 0 or (size is not None and count > size)):
        raise ValueError(f"there are no {count} largest among {size} elements")


def _infer_top_k(node: Node) -> list[Type]:
    x, count = node.inputs[0], known_int(node.inputs[1])
    shape = None if x.shape is None else with_size(x.shape, -1, count)
    _check_count(count, x.shape[-1] if x.shape else None)
    return [moved_type(x, shape), Type(node["index_type"], shape)]


@primitive("tf.TopKV2", "input k:index", _infer_top_k, {"sorted": True, "index_type": "int32"})
def _top_k(node: Node, x: Array, count: Array) -> list[Array]:
    _check_count(count.item(), x.shape[-1])
    # Sorted backwards, so that the first of equal elements wins without negating, which unsigned types cannot.
    order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., : count.item()]
    return [np.take_along_axis(x, order, -1), order]


@composite(
    "tf.L2Loss", "t", infer=lambda node: Type(node.inputs[0].dtype, ()),
    kernel=lambda node, x: np.square(x, dtype=np.float64).sum() / 2,
)  # fmt: skip
def _l2_loss(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    x = b.reshape(x, [-1]) if x.rank in (None, 0) else x
    return b.op("tf.Mul", b.op("tf.Sum", b.op("tf.Mul", x, x), list(range(x.static_rank()))), 0.5)
