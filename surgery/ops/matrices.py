"""Matrix products."""

from __future__ import annotations

import numpy as np

from ..ir import Array, Node, Shape, Type
from ..ir.traits import ByNode
from .declare import primitive
from .sizes import broadcast_shapes, common_dtype, same_size, shape_of_rank
from .traits import Layer


def widened(x: Array) -> Array:
    """Half precision as single: NumPy has no fast products for it, and sums in it lose most digits."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def matrix_layer(transposed: str) -> ByNode:
    """The `Layer` of a product whose second operand is transposed if the attribute `transposed` says so."""

    def layer(node: Node) -> Layer | None:
        rank = node.inputs[1].rank or 0
        return Layer((rank - 1 - bool(node.get(transposed)),)) if rank > 1 else None

    return ByNode(Layer, layer)


def _product_shape(left: Shape, right: Shape, flip_left: bool, flip_right: bool) -> Shape:
    rows, inner = left[-2:][::-1] if flip_left else left[-2:]
    shared, columns = right[-2:][::-1] if flip_right else right[-2:]
    same_size(inner, shared)
    return (*(broadcast_shapes(left[:-2], right[:-2]) or ()), rows, columns)


def _infer_mat_mul(node: Node) -> Type:
    left, right = (shape_of_rank(value, 2) for value in node.inputs)
    return Type(common_dtype(node.inputs), _product_shape(left, right, node["transpose_a"], node["transpose_b"]))


@primitive(
    "tf.MatMul",
    "a b",
    _infer_mat_mul,
    {"transpose_a": False, "transpose_b": False},
    traits=[matrix_layer("transpose_b")],
)
def _mat_mul(node: Node, left: Array, right: Array) -> Array:
    return widened(left.T if node["transpose_a"] else left) @ widened(right.T if node["transpose_b"] else right)


def _infer_batch_mat_mul(node: Node) -> Type:
    left, right = (value.shape for value in node.inputs)
    shape = None if left is None or right is None else _product_shape(left, right, node["adj_x"], node["adj_y"])
    return Type(common_dtype(node.inputs), shape)


def _adjoint(x: Array, wanted: bool) -> Array:
    if not wanted:
        return widened(x)
    return (x.conj() if x.dtype.kind == "c" else widened(x)).swapaxes(-1, -2)


@primitive(
    "tf.BatchMatMulV2", "x y", _infer_batch_mat_mul, {"adj_x": False, "adj_y": False}, traits=[matrix_layer("adj_y")]
)
def _batch_mat_mul(node: Node, left: Array, right: Array) -> Array:
    return _adjoint(left, node["adj_x"]) @ _adjoint(right, node["adj_y"])
