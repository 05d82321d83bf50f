"""TensorFlow's other names for hub ops, old and new, and the ops that only pass a value on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...errors import Decline
from ...ir import INTEGERS, Array, Builder, Node, Type, Value, find_spec
from ...ir.opspec import OpSpec, register
from ...ir.traits import SameAs, give_traits
from ...ops.declare import composite, expand
from ...ops.indexing import check_indices
from ...ops.sizes import first_operand_type, index_into, moved_type, same_shape, unknown_sizes

# Every other name that a hub op has had.
_SPELLINGS = {
    "AddV2": SameAs("tf.Add"),
    "BatchMatMul": SameAs("tf.BatchMatMulV2", is_older=True),
    "BatchMatMulV3": SameAs("tf.BatchMatMulV2"),
    "Concat": SameAs("tf.ConcatV2", is_older=True),
    "Div": SameAs("tf.RealDiv", also="tf.TruncateDiv", is_older=True),
    "Gather": SameAs("tf.GatherV2", is_older=True),
    "Inv": SameAs("tf.Reciprocal", also="tf.RealDiv", is_written=False, is_older=True),  # later releases forbid it
    "Reverse": SameAs("tf.ReverseV2"),
    "Rint": SameAs("tf.Round"),
    **{
        name: SameAs(f"tf.{hub}", is_written=False)
        for name, hub in {
            "AccumulateNV2": "AddN", "BatchMatrixBandPart": "MatrixBandPart", "BatchMatrixDiag": "MatrixDiag",
            "BiasAddV1": "BiasAdd", "ParallelDynamicStitch": "DynamicStitch", "ResourceGather": "GatherV2",
            "ScatterNdNonAliasingAdd": "TensorScatterAdd", "ShapeN": "Shape", "TruncateMod": "Mod",
        }.items()
    },
}  # fmt: skip
# Those whose operands and attributes are the hub op's too.
_RENAMED = ("AddV2", "Inv", "Rint", "TruncateMod", "BiasAddV1", "BatchMatMul", "BatchMatrixBandPart", "BatchMatrixDiag",
            "ParallelDynamicStitch", "AccumulateNV2", "ScatterNdNonAliasingAdd")  # fmt: skip
_DIAGONAL_OPERANDS = "diagonal k:index num_rows:index num_cols:index padding_value"


def _hub_spec(name: str) -> OpSpec:
    spec = find_spec(name)
    assert spec is not None
    return spec


def _rename(old: str, new: OpSpec) -> None:
    def definition(node: Node, b: Builder) -> list[Value]:
        return b.emit(new.name, *node.inputs, **{key: node.attrs[key] for key in new.defaults if key in node.attrs})

    register(replace(new, name=f"tf.{old}", definition=definition, respelling=True))


for _name, _trait in _SPELLINGS.items():
    give_traits(f"tf.{_name}", _trait)
for _name in _RENAMED:
    _rename(_name, _hub_spec(_SPELLINGS[_name].op))


def _pass_on(node: Node, b: Builder) -> Value:
    return b.op("tf.Identity", node.inputs[0])


def _describe_pass_through(name: str, operands: str, infer: Callable[[Node], Type] = first_operand_type) -> None:
    composite(f"tf.{name}", operands, infer=infer, kernel=lambda node, x, *shown: [x], respelling=True)(_pass_on)
    give_traits(f"tf.{name}", SameAs("tf.Identity", is_written=False))


def _infer_ensured(node: Node) -> Type:
    (x,) = node.inputs
    return x.type.with_shape(same_shape(x.shape, node.attrs.get("shape")))


for _name in ("Snapshot", "StopGradient", "PreventGradient", "RefIdentity", "GuaranteeConst", "DebugGradientIdentity"):
    _describe_pass_through(_name, "input")
_describe_pass_through("CheckNumerics", "tensor")
_describe_pass_through("CheckNumericsV2", "tensor")
_describe_pass_through("Print", "input *data")
_describe_pass_through("EnsureShape", "input", _infer_ensured)


def _is_float_division(node: Node) -> bool:
    dtype = node.attrs.get("T") if node.inputs[0].dtype == "unknown" else node.inputs[0].dtype
    return dtype is not None and dtype not in INTEGERS


_DIVISION = _hub_spec("tf.RealDiv")


@composite(
    "tf.Div", "x y", infer=_DIVISION.infer, kernel=_DIVISION.kernel, respelling=_is_float_division, elementwise=True
)
def _div(node: Node, b: Builder) -> Value:
    return b.op("tf.RealDiv" if _is_float_division(node) else "tf.TruncateDiv", *node.inputs)


@composite("tf.Concat", "concat_dim:index *values", respelling=True)
def _concat(node: Node, b: Builder) -> Value:
    return b.op("tf.ConcatV2", *node.inputs[1:], node.inputs[0])


def _run_gather(node: Node, x: Array, indices: Array) -> Array:
    check_indices(indices, len(x))
    return index_into(x, [indices])


@composite("tf.Gather", "params indices:index", kernel=_run_gather, respelling=True)
def _gather(node: Node, b: Builder) -> Value:
    return b.op("tf.GatherV2", *node.inputs, 0)


@composite("tf.Reverse", "tensor dims:condition", infer=first_operand_type, respelling=True)
def _reverse(node: Node, b: Builder) -> Value:
    x, flags = node.inputs
    return b.op("tf.ReverseV2", x, np.flatnonzero(flags.constant()).tolist())


@composite("tf.TopK", "input", {"sorted": True}, respelling=True)
def _top_k(node: Node, b: Builder) -> list[Value]:
    return b.emit("tf.TopKV2", node.inputs[0], node["k"], sorted=node["sorted"])


@composite("tf.BatchMatMulV3", "x y", {"adj_x": False, "adj_y": False}, respelling=True)
def _batch_mat_mul_v3(node: Node, b: Builder) -> Value:
    operands = [b.cast(value, node.get("Tout", value.dtype)) for value in node.inputs]
    return b.op("tf.BatchMatMulV2", *operands, adj_x=node["adj_x"], adj_y=node["adj_y"])


def _infer_max_pool_v2(node: Node) -> Type:
    if all(value.const is not None for value in node.inputs[1:]):
        return expand(node, Builder())[0].type
    return moved_type(node.inputs[0], unknown_sizes(4))


@composite(
    "tf.MaxPoolV2",
    "input ksize:index strides:index",
    {"data_format": "NHWC"},
    infer=_infer_max_pool_v2,
    respelling=True,
)
def _max_pool_v2(node: Node, b: Builder) -> Value:
    return b.op(
        "tf.MaxPool", node.inputs[0], **{key: node[key] for key in ("ksize", "strides", "padding", "data_format")}
    )


@composite("tf.SpaceToBatch", "input paddings:index", respelling=True)
@composite("tf.BatchToSpace", "input crops:index", respelling=True)
def _square_blocks(node: Node, b: Builder) -> Value:
    x, amounts = node.inputs
    return b.op(f"{node.op}ND", x, [node["block_size"]] * 2, amounts)


def _main_diagonal_only(node: Node) -> None:
    if np.any(node["k"]):
        raise Decline(f"{node.op} is understood for the main diagonal only")


def _infer_matrix_diag(node: Node) -> Type:
    try:
        return expand(node, Builder())[0].type
    except Decline:
        return Type(node.inputs[0].dtype)


@composite("tf.MatrixDiagV2", _DIAGONAL_OPERANDS, infer=_infer_matrix_diag, respelling=True)
@composite("tf.MatrixDiagV3", _DIAGONAL_OPERANDS, infer=_infer_matrix_diag, respelling=True)
def _matrix_diag(node: Node, b: Builder) -> Value:
    """What `tf.eye` and `tf.linalg.diag` make."""
    _main_diagonal_only(node)
    if (node["num_rows"], node["num_cols"], node["padding_value"]) != (-1, -1, 0):
        raise Decline(f"{node.op} is understood for square matrices filled with zeros only")
    return b.op("tf.MatrixDiag", node.inputs[0])


@composite("tf.MatrixSetDiagV2", "input diagonal k:index", infer=first_operand_type, respelling=True)
@composite("tf.MatrixSetDiagV3", "input diagonal k:index", infer=first_operand_type, respelling=True)
def _matrix_set_diag(node: Node, b: Builder) -> Value:
    _main_diagonal_only(node)
    return b.op("tf.MatrixSetDiag", *node.inputs[:2])


@composite("tf.FusedPadConv2D", "input paddings:index filter")
@composite("tf.FusedResizeAndPadConv2D", "input size:index paddings:index filter", {"resize_align_corners": False})
def _fused_pad_conv(node: Node, b: Builder) -> Value:
    """What TensorFlow 1's `optimize_for_inference` makes of a mirror pad before a convolution."""
    x, *size, paddings, weights = node.inputs
    if size:
        x = b.cast(b.op("tf.ResizeBilinear", x, *size, align_corners=node["resize_align_corners"]), x.dtype)
    if paddings.const is None or paddings.const.any():
        x = b.op("tf.MirrorPad", x, paddings, mode=node["mode"])
    return b.op("tf.Conv2D", x, weights, strides=node["strides"], padding=node["padding"])


@composite("tf.ApproximateEqual", "x y", {"tolerance": 1e-5}, elementwise=True)
def _approximate_equal(node: Node, b: Builder) -> Value:
    return b.op("tf.Less", b.op("tf.Abs", b.op("tf.Sub", *node.inputs)), node["tolerance"])
