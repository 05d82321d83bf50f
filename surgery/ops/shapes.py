"""Ops that read shapes, change them, or make a tensor of a given shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..errors import Decline
from ..ir import Array, Builder, Node, Shape, Type, Value, numpy_dtype
from .declare import composite, primitive
from .sizes import (
    Size,
    broadcast_shapes,
    common_dtype,
    exact_quotient,
    flat,
    given_shape,
    known_int,
    known_ints,
    moved_type,
    normalize_axes,
    normalize_axis,
    product,
    same_size,
    unknown_sizes,
    with_new_axis,
    zero_of,
)  # fmt: skip

_OUT_TYPE = {"out_type": "int32"}


def _infer_shapes(node: Node) -> list[Type]:
    return [Type(node["out_type"], (value.rank,)) for value in node.inputs]


def _known_shapes(node: Node) -> list[Shape | None]:
    # A list is a scalar to TensorFlow, whatever its length.
    return [None if value.dtype == "list" else value.shape for value in node.inputs]


@primitive("tf.Shape", "input", _infer_shapes, _OUT_TYPE, known=_known_shapes)
def _shapes(node: Node, *arrays: Array) -> list[Array]:
    return [np.array(np.shape(x), node["out_type"]) for x in arrays]


@composite("tf.ShapeN", "*input", _OUT_TYPE, infer=_infer_shapes, kernel=_shapes, known=_known_shapes, respelling=True)
def _shape_n(node: Node, b: Builder) -> list[Value]:
    return [b.op("tf.Shape", value, out_type=node["out_type"]) for value in node.inputs]


@primitive(
    "tf.Size", "input", lambda node: Type(node["out_type"], ()), _OUT_TYPE,
    known=lambda node: [[node.inputs[0].type.size]],
)  # fmt: skip
def _size(node: Node, x: Array) -> Array:
    return np.array(x.size, node["out_type"])


@primitive("tf.Rank", "input", lambda node: Type("int32", ()), known=lambda node: [[node.inputs[0].rank]])
def _rank(node: Node, x: Array) -> Array:
    return np.array(x.ndim, np.int32)


def _known_broadcast(node: Node) -> list[Shape | None]:
    return [broadcast_shapes(*map(given_shape, node.inputs))]


def _infer_broadcast_args(node: Node) -> Type:
    (shape,) = _known_broadcast(node)
    return Type(common_dtype(node.inputs), (None if shape is None else len(shape),))


@primitive("tf.BroadcastArgs", "s0:index s1:index", _infer_broadcast_args, known=_known_broadcast)
def _broadcast_args(node: Node, first: Array, second: Array) -> Array:
    return np.array(broadcast_shapes(tuple(flat(first)), tuple(flat(second))), first.dtype)


def _reshaped(x: Value, shape: Sequence[Size] | None) -> Type:
    """The type of `x` in another shape. Quantization per channel survives if the channels stay an axis."""
    quant = x.type.quant
    if quant and quant.per_channel and x.shape and shape:
        channel = normalize_axis(quant.axis, len(x.shape))
        before = product(x.shape[:channel])
        for axis, size in enumerate(shape):
            if size == len(quant.scale) and before is not None and product(shape[:axis]) == before:
                return Type(x.dtype, tuple(shape), quant._replace(axis=axis))
    return moved_type(x, shape)


def _infer_reshape(node: Node) -> Type:
    x, wanted = node.inputs
    sizes = wanted.ints()
    if sizes is None:
        return _reshaped(x, None)
    if sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes):
        raise ValueError(f"{sizes} is not a shape")
    shape = [None if size == -1 else size for size in sizes]
    count, rest = x.type.size, product(size for size in shape if size is not None)
    if None not in shape:
        same_size(count, rest)
    elif shape.count(None) == 1 and rest:
        shape[shape.index(None)] = exact_quotient(count, rest)
    elif -1 in sizes and None not in sizes and x.shape and None not in x.shape:
        shape[shape.index(None)] = _size_beside_zeros(x.static_shape(), sizes)
    return _reshaped(x, shape)


def _size_beside_zeros(old: Sequence[Size], new: Sequence[Size]) -> int:
    """What -1 stands for in a shape with no elements: TensorFlow leaves the zeros out of both products."""
    return math.prod(size for size in old if size) // math.prod(abs(size) for size in new if size)


@primitive("tf.Reshape", "tensor shape:index", _infer_reshape, moves_data=True)
def _reshape(node: Node, x: Array, shape: Array) -> Array:
    sizes = flat(shape)
    if 0 in sizes and -1 in sizes:
        sizes[sizes.index(-1)] = _size_beside_zeros(x.shape, sizes)
    return x.reshape(sizes)


def _infer_expand_dims(node: Node) -> Type:
    x, axis = node.inputs[0], known_int(node.inputs[1])
    if x.shape is None or axis is None:
        return _reshaped(x, None if x.shape is None else unknown_sizes(len(x.shape) + 1))
    return _reshaped(x, with_new_axis(x.shape, axis, 1))


@primitive("tf.ExpandDims", "input axis:index", _infer_expand_dims, moves_data=True)
def _expand_dims(node: Node, x: Array, axis: Array) -> Array:
    return np.expand_dims(x, axis.item())


def _squeezed(shape: Shape | None, axes: Sequence[int]) -> Shape | None:
    if shape is None or (not axes and None in shape):
        return None
    dropped = normalize_axes(axes, len(shape)) or [axis for axis, size in enumerate(shape) if size == 1]
    same_size(1, *[shape[axis] for axis in dropped])
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


def _infer_squeeze(node: Node) -> Type:
    (x,) = node.inputs
    return _reshaped(x, _squeezed(x.shape, node["squeeze_dims"]))


@primitive("tf.Squeeze", "input", _infer_squeeze, {"squeeze_dims": ()}, moves_data=True)
def _squeeze(node: Node, x: Array) -> Array:
    return x.squeeze(normalize_axes(node["squeeze_dims"], x.ndim) or None)


def _infer_broadcast_to(node: Node) -> Type:
    x, shape = node.inputs[0], given_shape(node.inputs[1])
    if x.shape is not None and shape is not None:
        if len(x.shape) > len(shape):
            raise ValueError("broadcasting cannot lower the rank")
        sizes = (1,) * (len(shape) - len(x.shape)) + x.shape
        shape = tuple(
            new if old == 1 else new if old is None else same_size(old, new) for old, new in zip(sizes, shape)
        )
    return moved_type(x, shape)


@primitive("tf.BroadcastTo", "input shape:index", _infer_broadcast_to, moves_data=True)
def _broadcast_to(node: Node, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, flat(shape))


def _infer_fill(node: Node) -> Type:
    return moved_type(node.inputs[1], given_shape(node.inputs[0]))


@primitive("tf.Fill", "dims:index value", _infer_fill, moves_data=True)
def _fill(node: Node, dims: Array, value: Array) -> Array:
    return np.broadcast_to(value.reshape(()), flat(dims))


def _describe_filled_like(name: str, one: bool) -> None:
    def element(x: Value, dtype: np.dtype[np.generic]) -> Array:
        if one and x.type.quant:
            return x.type.quant.quantize(np.ones((), np.float32), x.dtype)
        return np.array(1 if one else zero_of(x, np.empty((), dtype)), dtype)

    def kernel(node: Node, x: Array) -> Array:
        return np.broadcast_to(element(node.inputs[0], x.dtype), x.shape)

    @composite(name, "x", infer=lambda node: node.inputs[0].type, kernel=kernel)
    def definition(node: Node, b: Builder) -> Value:
        (x,) = node.inputs
        if x.dtype in ("unknown", "variant", "list", "resource"):
            raise Decline(f"a constant of type {x.dtype} cannot be made")
        return b.op("tf.Fill", b.op("tf.Shape", x), b.const(element(x, numpy_dtype(x.dtype)), x.type))


_describe_filled_like("tf.ZerosLike", one=False)
_describe_filled_like("tf.OnesLike", one=True)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0 or (last - first) * step < 0:
        raise ValueError(f"steps of {step} do not lead from {first} to {last}")
    if start.dtype.kind in "iu":
        return len(range(first, last, step))
    return math.ceil(np.abs((limit - start) / delta).item())  # rounded in the operands' own precision


def _infer_range(node: Node) -> Type:
    # A bound such as a tensor's rank is known before it is folded into a constant.
    known = [value.partial[0] if value.partial and value.partial[1].all() else value.const for value in node.inputs]
    bounds = [bound for bound in known if bound is not None]
    return Type(common_dtype(node.inputs), (_range_length(*bounds) if len(bounds) == 3 else None,))


@primitive("tf.Range", "start limit delta", _infer_range)
def _range(node: Node, start: Array, limit: Array, delta: Array) -> Array:
    return start + np.arange(_range_length(start, limit, delta)).astype(start.dtype) * delta


def _infer_lin_space(node: Node) -> Type:
    return Type(common_dtype(node.inputs[:2]), given_shape(node.inputs[2]) or (None,))


@primitive("tf.LinSpace", "start stop num:index", _infer_lin_space)
def _lin_space(node: Node, start: Array, stop: Array, count: Array) -> Array:
    return np.linspace(start.item(), stop.item(), count.item(), dtype=start.dtype)


def _infer_transpose(node: Node) -> Type:
    x, order = node.inputs[0], node.inputs[1].ints()
    if order is None:
        return moved_type(x, unknown_sizes(x.rank))
    rank = len(order)
    same_size(x.rank, rank)
    axes = [None if axis is None else normalize_axis(axis, rank) for axis in order]
    if known_ints(node.inputs[1]) and len(set(axes)) != rank:
        raise ValueError(f"{order} is not a permutation")
    shape = tuple(None if axis is None or x.shape is None else x.shape[axis] for axis in axes)
    quant = x.type.quant
    if quant and quant.per_channel and quant.axis % rank in axes:
        return Type(x.dtype, shape, quant._replace(axis=axes.index(quant.axis % rank)))
    return moved_type(x, shape)


@primitive("tf.Transpose", "x perm:index", _infer_transpose, moves_data=True)
def _transpose(node: Node, x: Array, order: Array) -> Array:
    return x.transpose(flat(order))


@primitive("tf.InvertPermutation", "x", lambda node: node.inputs[0].type)
def _invert_permutation(node: Node, order: Array) -> Array:
    if sorted(flat(order)) != list(range(order.size)):
        raise ValueError(f"{flat(order)} is not a permutation")
    return np.argsort(order)


def _infer_bitcast(node: Node) -> Type:
    (x,) = node.inputs
    if x.shape is None or x.dtype == "unknown":
        return Type(node["type"])
    if "bfloat16" in (x.dtype, node["type"]):
        raise Decline("the bits of bfloat16 values are not kept")
    old, new = numpy_dtype(x.dtype).itemsize, numpy_dtype(node["type"]).itemsize
    if old < new:
        same_size(x.shape[-1], new // old)
    return Type(node["type"], x.shape if old == new else x.shape[:-1] if old < new else (*x.shape, old // new))


@primitive("tf.Bitcast", "input", _infer_bitcast)
def _bitcast(node: Node, x: Array) -> Array:
    dtype = np.dtype(node["type"])
    if x.itemsize == dtype.itemsize:
        return x.view(dtype)
    if x.itemsize > dtype.itemsize:
        return np.ascontiguousarray(x[..., None]).view(dtype)
    return np.ascontiguousarray(x).view(dtype).squeeze(-1)
