"""Ops that read shapes, change them, or make a tensor of a given shape."""

from __future__ import annotations

import numpy as np

from ...errors import Decline, Reason
from ...ir import Builder, Node, Value, dtype_name
from ...ops.sizes import normalize_axes, normalize_axis
from .building import (
    as_index,
    as_scalar,
    element,
    given,
    joined,
    optional,
    product,
    reshaped,
    size_of,
    sizes_of,
    sliced,
    split,
)  # fmt: skip
from .declare import define
from .protos import COMPUTABLE


@define("Shape", "x")
def _shape(node: Node, b: Builder) -> Value:
    run = slice(node.get("start"), node.get("end"))
    return b.cast(sliced(b, b.op("tf.Shape", node.inputs[0]), {0: run}), "int64")


@define("Size", "x")
def _size(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.cast(b.op("tf.Size", x), "int64") if x.type.size is None else b.const(x.type.size, "int64")


def _elements(shape: Value) -> list[int | None]:
    sizes = shape.ints()
    if sizes is None:
        raise Decline(Reason.unsized(f"the length of '{shape.label}' is unknown"))
    return sizes


@define("Reshape", "x shape:index", allowzero=0)
def _reshape(node: Node, b: Builder) -> Value:
    x = node.inputs[0]
    shape = as_index(b, given(node, b, "shape", "int64") or node.inputs[1])
    sizes = _elements(shape)
    if node["allowzero"]:
        return b.op("tf.Reshape", x, shape)

    # A zero stands for the operand's size on that axis. A size that was read from a tensor is zero only if it is empty.
    def resolved(axis: int, size: int | None) -> Value | int:
        if size is not None:
            return size or size_of(b, x, axis)
        wanted = element(b, shape, axis)
        if shape.node.op in ("tf.Shape", "tf.ConcatV2") or shape.partial or axis >= x.static_rank():
            return wanted
        return b.op("tf.SelectV2", b.op("tf.Equal", wanted, 0), size_of(b, x, axis), wanted)

    return reshaped(b, x, [resolved(axis, size) for axis, size in enumerate(sizes)])


@define("Flatten", "x", axis=1)
def _flatten(node: Node, b: Builder) -> Value:
    sizes = sizes_of(b, node.inputs[0])
    return reshaped(b, node.inputs[0], [product(b, sizes[: node["axis"]]), product(b, sizes[node["axis"] :])])


@define("Squeeze", "x axes:index")
def _squeeze(node: Node, b: Builder) -> Value:
    x, axes = node.inputs[0], np.ravel(optional(node, "axes", [])).tolist()
    axes = axes or [axis for axis, size in enumerate(x.static_shape()) if size == 1]
    return b.op("tf.Squeeze", x, squeeze_dims=list(normalize_axes(axes, x.static_rank()))) if axes else x


@define("Unsqueeze", "x axes:index")
def _unsqueeze(node: Node, b: Builder) -> Value:
    x, axes = node.inputs[0], np.ravel(node["axes"]).tolist()
    for axis in normalize_axes(axes, x.static_rank() + len(axes)):
        x = b.op("tf.ExpandDims", x, axis)
    return x


@define("Transpose", "x")
def _transpose(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.transpose(x, node.get("perm") or range(x.static_rank())[::-1])


@define("Concat", "*values", axis=1)
def _concat(node: Node, b: Builder) -> Value:
    axis = normalize_axis(node["axis"], node.inputs[0].static_rank())
    filled = [value for value in node.inputs if not (value.shape and value.shape[axis] == 0)]
    return joined(b, filled or node.inputs[:1], axis)


@define("Split", "x split:index", axis=0)
def _split(node: Node, b: Builder) -> list[Value]:
    x, sizes, count = node.inputs[0], given(node, b, "split", "int64"), len(node.outputs)
    axis = normalize_axis(node["axis"], x.static_rank())
    if sizes is not None and sizes.type.size != 0:
        return b.emit("tf.SplitV", x, as_index(b, sizes), axis, num_split=count)
    whole = size_of(b, x, axis)
    if "num_outputs" not in node.attrs or (whole.const is not None and whole.const % count == 0):
        return split(b, x, axis, count)
    part = b.op("tf.FloorDiv", b.op("tf.Add", whole, count - 1), count)
    rest = b.op("tf.Sub", whole, b.op("tf.Mul", part, count - 1))
    return b.emit("tf.SplitV", x, b.vector([*[part] * (count - 1), rest]), axis, num_split=count)


@define("Tile", "x repeats:index")
def _tile(node: Node, b: Builder) -> Value:
    x, repeats = node.inputs
    return b.op("tf.Tile", x, as_index(b, repeats))


@define("Expand", "x shape:index")
def _expand(node: Node, b: Builder) -> Value:
    x, shape = node.inputs[0], as_index(b, node.inputs[1])
    wanted: list[Value] = [element(b, shape, axis) for axis in range(len(_elements(shape)))]
    own, one = sizes_of(b, x), b.const(1)
    extra = len(wanted) - len(own)

    def broadcast(first: Value, second: Value) -> Value:
        for size, other in ((first, second), (second, first)):
            if size.const is not None:
                return other if size.const == 1 else size
        return b.op("tf.SelectV2", b.op("tf.Equal", first, 1), second, first)

    sizes = b.vector(list(map(broadcast, [one] * extra + own, [one] * -extra + wanted)))
    return x if x.type.is_static and sizes.ints() == list(x.static_shape()) else b.op("tf.BroadcastTo", x, sizes)


@define("ConstantOfShape", "shape:index", value=np.zeros(1, np.float32))
def _constant_of_shape(node: Node, b: Builder) -> Value:
    if dtype_name(node["value"]) not in COMPUTABLE:
        raise Decline(f"a constant of type {dtype_name(node['value'])} cannot be converted")
    return b.op("tf.Fill", as_index(b, node.inputs[0]), node["value"].reshape(()))


@define("Range", "start limit delta")
def _range(node: Node, b: Builder) -> Value:
    start, limit, delta = (as_scalar(b, value) for value in node.inputs)
    # Where the limit lies behind the start, ONNX gives nothing and the hub fails.
    ahead, behind = b.op("tf.Maximum", limit, start), b.op("tf.Minimum", limit, start)
    if delta.const is None:
        return b.op("tf.Range", start, b.op("tf.SelectV2", b.op("tf.Greater", delta, 0), ahead, behind), delta)
    return b.op("tf.Range", start, ahead if delta.const > 0 else behind, delta)


def _shuffled(b: Builder, x: Value, rows: Value | int, columns: Value | int) -> Value:
    """`x` with its last axis read as a matrix and transposed."""
    sizes = sizes_of(b, x)
    return reshaped(b, b.transpose(reshaped(b, x, [product(b, sizes[:-1]), rows, columns]), (0, 2, 1)), sizes)


@define("DepthToSpace", "x", mode="DCR")
def _depth_to_space(node: Node, b: Builder) -> Value:
    x, block = b.transpose(node.inputs[0], (0, 2, 3, 1)), node["blocksize"]
    if node["mode"] == "CRD":
        x = _shuffled(b, x, b.op("tf.FloorDiv", size_of(b, x, -1), block * block), block * block)
    return b.transpose(b.op("tf.DepthToSpace", x, block_size=block) if block > 1 else x, (0, 3, 1, 2))


@define("SpaceToDepth", "x", mode="DCR")
def _space_to_depth(node: Node, b: Builder) -> Value:
    x, block = b.transpose(node.inputs[0], (0, 2, 3, 1)), node["blocksize"]
    packed = b.op("tf.SpaceToDepth", x, block_size=block) if block > 1 else x
    if node["mode"] == "CRD":
        packed = _shuffled(b, packed, block * block, size_of(b, x, -1))
    return b.transpose(packed, (0, 3, 1, 2))
