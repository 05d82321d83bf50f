"""Plain functions that were called on a model's tensors: those of `keras.ops`, and in Keras 2 those of TensorFlow.

Each function here takes a builder and then the arguments of the original, under any name that they have had.
"""

from __future__ import annotations

import base64
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import Decline
from ...ir import INTEGERS, Builder, Value, find_spec
from ...ops.slicing import MASKS
from ..onnx.building import clamped, moved, reshaped
from .activations import FUNCTIONS
from .describe import Call, Mask, layer

Function = Callable[..., Any]

_SYNONYMS = {
    "keepdims": "keep", "keep_dims": "keep", "newshape": "shape", "new_shape": "shape", "perm": "axes", "x2": "y",
    "b": "y", "repeats": "multiples", "x_min": "low", "x_max": "high", "clip_value_min": "low", "slice_spec": "key",
    "clip_value_max": "high", "num_or_size_splits": "parts", "indices_or_sections": "parts", "paddings": "pad_width",
    "negative_slope": "alpha",
}  # fmt: skip
_UNARY = {
    **{name.lower(): name for name in "Abs Ceil Cos Erf Exp Floor Log Log1p Round Rsqrt Sign Sin Sqrt Square".split()},  # noqa: SIM905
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
    if not isinstance(parts, int):
        raise Decline("only a split into equal parts is understood")
    return b.emit("tf.Split", axis, x, num_split=parts)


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


_FUNCTIONS: dict[str, Function] = {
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
    "split": _split,
    "squeeze": lambda b, x, axis=(): b.op("tf.Squeeze", x, squeeze_dims=np.ravel(axis).astype(int).tolist()),
    "stack": lambda b, xs, axis=0: b.op("tf.Pack", *_tensors(b, *xs), axis=axis),
    "swapaxes": _swap_axes,
    "tile": lambda b, x, multiples: b.op("tf.Tile", x, b.vector(multiples)),
    "transpose": _transpose,
    "where": lambda b, test, x=None, y=None, x1=None: b.op(
        "tf.SelectV2", test, *_tensors(b, x1 if x is None else x, y)
    ),
}


def _called(call: Call, name: str) -> Any:
    given = {key: item for key, item in call.options.items() if key not in ("name", "trainable", "function")}
    kwargs = {_SYNONYMS.get(key, key): item for key, item in given.items() if item is not None}
    if name != "cast" and not call.layer.is_operation:
        kwargs.pop("dtype", None)  # the layer's own
    if name not in _FUNCTIONS:
        raise Decline(f"the function '{name}' is not one that surgery knows")
    try:
        inspect.signature(_FUNCTIONS[name]).bind(call.b, *call.args, **kwargs)
    except TypeError as error:
        raise Decline(f"these arguments of '{name}' are not understood: {error}") from error
    return _FUNCTIONS[name](call.b, *call.args, **kwargs)


def apply_operation(call: Call) -> Any:
    """A node of `keras.ops`, whose class is named after its function."""
    return _called(call, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", call.layer.kind).lower())


@layer("TFOpLambda SlicingOpLambda", mask=Mask.UNCERTAIN)
def _tensorflow_function(call: Call) -> Any:
    call.read.update(call.options)
    return _called(call, call["function"].rpartition(".")[2])


def _attribute(stored: dict[str, Any]) -> Any:
    """One attribute of a NodeDef, from protobuf's JSON."""
    kind, item = next(iter((stored or {"list": {}}).items()))
    if kind == "list":
        return [_attribute({inner: part}) for inner, parts in item.items() for part in parts]
    if kind == "type":
        return {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_HALF": "float16"}.get(item, item[3:].lower())
    return base64.b64decode(item).decode() if kind == "s" else int(item) if kind == "i" else item


@layer("TensorFlowOpLayer", mask=Mask.DROPPED)
def _tensorflow_op(call: Call) -> list[Value]:
    """How TensorFlow 2.0 to 2.3 stored a function: as the one op that it ran."""
    node, operands = call["node_def"], list[Any](call.inputs)
    op, attrs = f"tf.{node['op']}", {name: _attribute(item) for name, item in node.get("attr", {}).items()}
    if (spec := find_spec(op)) is None or spec.infer is None or not spec.pure:
        raise Decline(f"the op {node['op']} is not one that surgery knows")
    for position, constant in sorted((int(at), item) for at, item in call.get("constants", {}).items()):
        operands.insert(position, constant)
    return call.b.emit(op, *operands, **attrs)
