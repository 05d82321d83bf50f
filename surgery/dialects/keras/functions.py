"""Plain functions that were called on a model's tensors: those of `keras.ops`, and in Keras 2 those of TensorFlow.

Each function here takes a builder and then the arguments of the original, under any name that they have had.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import Decline
from ...ir import INTEGERS, Builder, Value
from ...ops.slicing import MASKS
from ..onnx.building import clamped, moved, reshaped, sizes_of
from .activations import FUNCTIONS
from .shapes import resized

Function = Callable[..., Any]

_UNARY = {
    **{name.lower(): name for name in "Abs Ceil Cos Erf Exp Floor Log Log1p Round Rsqrt Sign Sin Sqrt Square".split()},  # noqa: SIM905
    **{name.lower(): name for name in ("Cosh", "Erfc", "Expm1", "Sinh", "Tan")},
    **{arc + name: f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh") for arc in ("a", "arc")},
    **{prefix + name.lower(): f"Is{name}" for name in ("Finite", "Inf", "Nan") for prefix in ("is", "is_")},
    "absolute": "Abs", "negative": "Neg", "reciprocal": "Reciprocal", "logical_not": "LogicalNot",
    "identity": "Identity", "stop_gradient": "Identity", "convert_to_tensor": "Identity", "zeros_like": "ZerosLike",
    "ones_like": "OnesLike",
}  # fmt: skip
_BINARY = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "RealDiv", "truediv": "RealDiv", "pow": "Pow",
    "true_divide": "RealDiv", "power": "Pow", "maximum": "Maximum", "minimum": "Minimum", "equal": "Equal",
    "eq": "Equal", "not_equal": "NotEqual", "ne": "NotEqual", "less": "Less", "less_equal": "LessEqual",
    "greater": "Greater", "greater_equal": "GreaterEqual", "logical_and": "LogicalAnd", "logical_or": "LogicalOr",
    "squared_difference": "SquaredDifference", "floordiv": "FloorDiv", "floor_divide": "FloorDiv",
    "mod": "FloorMod", "floormod": "FloorMod", "arctan2": "Atan2", "divide_no_nan": "DivNoNan",
}  # fmt: skip


def _tensors(b: Builder, *given: Any, as_floats: bool = False) -> list[Value]:
    """Numbers take the tensors' type, and integers become floats beside floats."""
    dtypes = [item.dtype for item in given if isinstance(item, Value)]
    has_float = as_floats or any(not isinstance(item, Value) and np.asarray(item).dtype.kind == "f" for item in given)
    floats = [dtype for dtype in dtypes if dtype not in (*INTEGERS, "bool")] + ["float32"] * has_float
    dtype = (floats or dtypes)[0]
    return [b.cast(item, dtype) if isinstance(item, Value) else b.const(item, dtype) for item in given]


def _unary(op: str) -> Function:
    return lambda b, x: b.op(f"tf.{op}", x)


def _binary(op: str) -> Function:
    return lambda b, x, y: b.op(f"tf.{op}", *_tensors(b, x, y, as_floats=op == "RealDiv"))


def _reduction(op: str) -> Function:
    def reduce(b: Builder, x: Value, axis: Any = None, keep: bool = False) -> Value:
        axes = list(range(x.static_rank())) if axis is None else np.ravel(axis).tolist()
        return b.op(f"tf.{op}", b.cast(x, "bool") if op in ("Any", "All") else x, axes, keep_dims=bool(keep))

    return reduce


def _get_item(b: Builder, x: Value, key: Any) -> Value:
    items = key if isinstance(key, list) else [key]
    if not all(item is None or item is ... or isinstance(item, int | slice) for item in items):
        raise Decline("only an index of numbers and slices is understood")
    runs = [
        item if isinstance(item, slice) else slice(item, item + 1) if isinstance(item, int) else slice(0)
        for item in items
    ]
    bounds = [b.vector([getattr(run, end) or int(end == "step") for run in runs]) for end in ("start", "stop", "step")]
    flags = [
        [isinstance(item, slice) and item.start is None, isinstance(item, slice) and item.stop is None]
        + [item is ..., item is None, isinstance(item, int)]
        for item in items
    ]
    masks = {name: sum(row[at] << axis for axis, row in enumerate(flags)) for at, name in enumerate(MASKS)}
    return b.op("tf.StridedSlice", x, *bounds, **masks)


def _matmul(b: Builder, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return b.op("tf.BatchMatMulV2", *_tensors(b, x, y), adj_x=transpose_a, adj_y=transpose_b)


def _split(b: Builder, x: Value, parts: Any, axis: int = 0) -> list[Value]:
    """Into so many equal parts, or into parts of these sizes."""
    if isinstance(parts, int):
        return b.emit("tf.Split", axis, x, num_split=parts)
    return b.emit("tf.SplitV", x, b.vector(parts), axis, num_split=len(parts))


def _split_at(b: Builder, x: Value, parts: Any, axis: int = 0) -> list[Value]:
    return _split(b, x, parts if isinstance(parts, int) else [*np.diff([0, *parts]).tolist(), -1], axis)


def _unstack(b: Builder, x: Value, num: int | None = None, axis: int = 0) -> list[Value]:
    count = num or (x.shape or ())[axis]
    if count is None:
        raise Decline("the number of its results is not fixed")
    return b.emit("tf.Unpack", x, num=count, axis=axis)


def _variance(b: Builder, x: Value, axis: Any = None, keep: bool = False) -> Value:
    mean = _reduction("Mean")
    return mean(b, b.op("tf.Square", b.op("tf.Sub", x, mean(b, x, axis, True))), axis, keep)


def _deviation(b: Builder, x: Value, axis: Any = None, keep: bool = False) -> Value:
    return b.op("tf.Sqrt", _variance(b, x, axis, keep))


def _norm(b: Builder, x: Value, ord: Any = 2, axis: int | None = None, keep: bool = False) -> Value:
    if ord not in (1, 2, "euclidean") or not isinstance(axis, int):
        raise Decline("only the norms 1 and 2 along one axis are understood")
    total = _reduction("Sum")(b, b.op("tf.Abs" if ord == 1 else "tf.Square", x), axis, keep)
    return total if ord == 1 else b.op("tf.Sqrt", total)


def _one_hot(
    b: Builder, x: Value, depth: int, on_value: Any = 1.0, off_value: Any = 0.0, axis: int = -1, dtype: str = "float32"
) -> Value:
    if dtype == "float32" and not (isinstance(on_value, float) and isinstance(off_value, float)):
        raise Decline("its values are not floats, and the file does not say what type they have")
    marks = (b.const(mark, np.dtype(dtype).name) for mark in (on_value, off_value))
    return b.op("tf.OneHot", x, depth, *marks, axis=axis)


def _position(op: str, dtype: str) -> Function:
    return lambda b, x, axis, output_type=dtype, keep=False: (
        b.op("tf.ExpandDims", b.op(op, x, axis, output_type=output_type), axis)
        if keep
        else b.op(op, x, axis, output_type=output_type)
    )


def _take(b: Builder, x: Value, indices: Any, axis: int) -> Value:
    """As NumPy's: a negative index counts from the end."""
    indices = b.cast(indices, "int32") if isinstance(indices, Value) else b.const(indices, "int32")
    return b.op("tf.GatherV2", x, b.op("tf.FloorMod", indices, b.cast(sizes_of(b, x)[axis], "int32")), axis)


def _repeat(b: Builder, x: Value, multiples: int, axis: int) -> Value:
    size = (x.shape or ())[axis]
    if size is None:
        raise Decline("the size of the axis that it repeats is not fixed")
    return b.op("tf.GatherV2", x, np.repeat(b.arange(size), multiples), axis)


def _resize(
    b: Builder,
    x: Value,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Value:
    if preserve_aspect_ratio or antialias or x.rank != 4:
        raise Decline("only a plain resize of a batch of images is understood")
    return resized(b, x, size if isinstance(size, Value) else b.vector(size), method)


def _pad(b: Builder, x: Value, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Value:
    margins = np.broadcast_to(pad_width, (x.static_rank(), 2)).tolist()
    if mode.lower() == "constant":
        return b.op("tf.PadV2", x, margins, constant_values or 0)
    return b.op("tf.MirrorPad", x, margins, mode={"reflect": "REFLECT", "symmetric": "SYMMETRIC"}[mode.lower()])


def _swap_axes(b: Builder, x: Value, axis1: int, axis2: int) -> Value:
    order = list(range(x.static_rank()))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return b.transpose(x, order)


def _transpose(b: Builder, x: Value, axes: Any = None, conjugate: bool = False) -> Value:
    return b.transpose(x, [axis % x.static_rank() for axis in axes or reversed(range(x.static_rank()))])


_OF_BOTH: dict[str, Function] = {
    **FUNCTIONS,
    **{name: _unary(op) for name, op in _UNARY.items()},
    **{name: _binary(op) for name, op in _BINARY.items()},
    **{
        prefix + name.lower(): _reduction(name)
        for name in ("Mean", "Sum", "Max", "Min", "Prod", "Any", "All")
        for prefix in ("", "reduce_")
    },
    **dict.fromkeys(("concat", "concatenate"), lambda b, xs, axis=0: b.op("tf.ConcatV2", *_tensors(b, *xs), axis)),
    **dict.fromkeys(("clip", "clip_by_value"), lambda b, x, low, high: clamped(b, x, low, high)),
    **dict.fromkeys(("getitem", "get_item"), _get_item),
    "cast": lambda b, x, dtype: b.cast(x, np.dtype(dtype).name),
    "expand_dims": lambda b, x, axis: b.op("tf.ExpandDims", x, axis),
    "l2_normalize": lambda b, x, axis, epsilon=1e-12: b.op("nn.L2Normalize", x, axis=int(axis), epsilon=epsilon),
    "matmul": _matmul,
    "moveaxis": lambda b, x, source, destination: moved(b, x, source, destination),
    "pad": _pad,
    "reshape": lambda b, x, shape: b.op("tf.Reshape", x, shape) if isinstance(shape, Value) else reshaped(b, x, shape),
    "shape": lambda b, x, out_type="int32": b.cast(b.op("tf.Shape", x), out_type),
    "repeat": _repeat,
    "norm": _norm,
    "roll": lambda b, x, shift, axis: b.op("tf.Roll", x, shift, axis),
    "unstack": _unstack,
    "squeeze": lambda b, x, axis=(): b.op("tf.Squeeze", x, squeeze_dims=np.ravel(axis).astype(int).tolist()),
    "stack": lambda b, xs, axis=0: b.op("tf.Pack", *_tensors(b, *xs), axis=axis),
    "swapaxes": _swap_axes,
    "tile": lambda b, x, multiples: b.op("tf.Tile", x, b.vector(multiples)),
    "transpose": _transpose,
    "where": lambda b, test, x=None, y=None, x1=None: b.op(
        "tf.SelectV2", test, *_tensors(b, x1 if x is None else x, y)
    ),
}
OF_TENSORFLOW: dict[str, Function] = {
    **_OF_BOTH,
    "add_n": lambda b, xs: b.op("tf.AddN", *_tensors(b, *xs)),
    "argmax": _position("tf.ArgMax", "int64"),
    "argmin": _position("tf.ArgMin", "int64"),
    "atan2": lambda b, y, x: b.op("tf.Atan2", *_tensors(b, y, x)),
    "bias_add": lambda b, x, bias: b.op("tf.BiasAdd", *_tensors(b, x, bias)),
    "compat.v1.where": lambda b, test, x, y: b.op("tf.Select", test, *_tensors(b, x, y)),
    "cumsum": lambda b, x, axis=0, exclusive=False, reverse=False: b.op(
        "tf.Cumsum", x, axis, exclusive=exclusive, reverse=reverse
    ),
    "depth_to_space": lambda b, x, block_size: b.op("tf.DepthToSpace", x, block_size=block_size),
    "gather": lambda b, x, indices, axis=None, batch_dims=0: b.op(
        "tf.GatherV2", x, indices, batch_dims if axis is None else axis, batch_dims=batch_dims
    ),
    "image.resize": _resize,
    "one_hot": _one_hot,
    "reduce_std": _deviation,
    "reduce_variance": _variance,
    "reverse": lambda b, x, axis: b.op("tf.ReverseV2", x, axis),
    "slice": lambda b, x, begin, size: b.op("tf.Slice", x, b.vector(begin), b.vector(size)),
    "space_to_depth": lambda b, x, block_size: b.op("tf.SpaceToDepth", x, block_size=block_size),
    "split": _split,
}
# Without an axis, several of these flatten their tensor. They are then refused for lacking that argument.
OF_KERAS: dict[str, Function] = {
    **_OF_BOTH,
    "argmax": _position("tf.ArgMax", "int32"),
    "argmin": _position("tf.ArgMin", "int32"),
    "cumsum": lambda b, x, axis: b.op("tf.Cumsum", x, axis),
    "einsum": lambda b, *xs, subscripts: b.op("tf.Einsum", *_tensors(b, *xs), equation=subscripts),
    "flip": lambda b, x, axis: b.op("tf.ReverseV2", x, np.ravel(axis).tolist()),
    "one_hot": lambda b, x, depth, axis=-1, dtype="float32", sparse=False: _one_hot(
        b, b.cast(x, "int32"), depth, axis=axis, dtype=dtype
    ),
    "split": _split_at,
    "std": _deviation,
    "take": _take,
    "var": _variance,
}
