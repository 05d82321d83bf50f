"""Nodes for a model that is being bound. They are of its own dialect, so that its own runtime can still run it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from surgery.ext import Array, Builder, Context, Graph, Model, Node, Type, Value, onnx

_ONNX_TYPES = {"float32": 1, "int32": 6, "int64": 7, "float16": 10, "float64": 11}


def transposed(b: Builder, model: Model, x: Value, order: Sequence[int]) -> Value:
    types = [x.type.with_shape([x.shape and x.shape[at] for at in order])]
    if model.dialect == "onnx":
        return b.emit("onnx.Transpose", x, types=types, perm=tuple(order))[0]
    op = "tfl.TRANSPOSE" if model.dialect == "tfl" else "tf.Transpose"
    return b.emit(op, x, b.const(np.array(order, np.int32)), types=types)[0]


def cast(b: Builder, model: Model, x: Value, dtype: str) -> Value:
    types = [Type(dtype, x.shape)]
    if model.dialect == "onnx":
        return b.emit("onnx.Cast", x, types=types, to=_ONNX_TYPES[dtype])[0]
    return b.emit("tfl.CAST", x, types=types)[0] if model.dialect == "tfl" else b.cast(x, dtype)


def scaled(b: Builder, model: Model, x: Value, scale: Array, offset: Array) -> Value:
    for op, number, neutral in (("Mul", scale, 1), ("Add", offset, 0)):
        if np.any(number != neutral):
            name = {"onnx": f"onnx.{op}", "tfl": f"tfl.{op.upper()}"}.get(model.dialect, f"tf.{op}")
            (x,) = b.emit(name, x, b.const(number), types=[x.type])
    return x


def label(node: Node, name: str, model: Model) -> None:
    """Make a new node look as if the file had had it."""
    node.name, node.source = name, (node.op, name)
    node.attrs.update({onnx.OPSET: model.opset} if node.op.startswith("onnx.") and model.opset else {})


def add_at_port(b: Builder, model: Model, graph: Graph, name: str, context: Context) -> None:
    for position, node in enumerate(b.nodes):
        label(node, f"{name}_{position}" if position else name, model)
    b.add_to(graph)
    model.path = None  # the file has other ports
    context.record([], b.nodes)
