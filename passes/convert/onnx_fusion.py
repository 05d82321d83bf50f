"""Lowered ONNX nodes in the forms that runtimes are fastest at, and that importers expect."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from surgery.ext import FLOATS, Array, Context, Model, Node, Phase, Rule, RuleBuilder, Value, graph_pass, product, rule

from ..order import Finish
from ..simplify.duplicates import merge_duplicates
from ..simplify.transposes_regions import is_reshape
from .onnx_layouts import QUANTIZATION, order_of
from .onnx_nodes import built, changed, if_legal, is_lowered, known, writes_onnx

Fusion = Callable[[Node, RuleBuilder], Value | None]


def _fuses(name: str, *op_types: str) -> Callable[[Fusion], Rule]:
    """Make a rule for lowered nodes, whose result is kept only if the target takes it."""

    def make(function: Fusion) -> Rule:
        def apply(node: Node, b: RuleBuilder) -> Value | None:
            result = function(node, b) if is_lowered(node) and writes_onnx(b.context) else None
            return result and if_legal(b, result)

        apply.__doc__, apply.__module__ = function.__doc__, function.__module__
        ops = [f"onnx.{op_type}" for op_type in op_types]
        return rule(name, *ops, phase=Phase.FINISH, priority=Finish.ONNX_FUSION)(apply)

    return make


def _source(value: Value, user: Node, *ops: str) -> Node | None:
    """The lowered node of one of `ops` that gives a value which only `user` reads."""
    return value.node if value.node.op in ops and is_lowered(value.node) and value.sole_user is user else None


@_fuses("fuse-into-layers", "Add")
def fuse_onnx_bias(node: Node, b: RuleBuilder) -> Value | None:
    """Conv -> Add   =>   Conv with a bias        MatMul -> Add   =>   Gemm"""
    x, term = node.inputs if node.inputs[0].const is None else node.inputs[::-1]
    layer = _source(x, node, "onnx.Conv", "onnx.ConvTranspose", "onnx.MatMul")
    if layer is None or len(layer.inputs) > 2 or term.const is None or not x.shape or x.dtype not in FLOATS:
        return None
    channels, shape = (
        x.shape[1] if len(x.shape) > 1 else None,
        (1,) * (len(x.shape) - term.const.ndim) + term.const.shape,
    )
    if not channels or len(shape) > len(x.shape) or term.const.size != shape[1] or shape[1] not in (1, channels):
        return None
    bias = b.const(np.broadcast_to(term.const.reshape(-1), channels), x.dtype)
    if layer.op != "onnx.MatMul":
        return changed(b, layer, [*layer.inputs, bias], [x.type]).output
    return built(b, "Gemm", x.type, *layer.inputs, bias) if all(value.rank == 2 for value in layer.inputs) else None


@_fuses("fuse-padding", "Conv")
def fuse_onnx_padding(node: Node, b: RuleBuilder) -> Value | None:
    """ONNX's Conv takes any amount of zeros on each side."""
    pad = node.inputs[0].node
    amounts = known(pad, "pads") if pad.op == "onnx.Pad" and is_lowered(pad) and "pads" in node.attrs else None
    if (
        amounts is None
        or known(pad, "mode") != "constant"
        or (len(pad.inputs) > 2 and known(pad, "constant_value") != 0)
    ):
        return None
    sides = np.reshape(amounts, (2, -1))
    if sides[:, :2].any() or sides.min() < 0:
        return None
    pads = (sides[:, 2:].ravel() + node["pads"]).tolist()
    return changed(b, node, [pad.inputs[0], *node.inputs[1:]], [node.output.type], pads=pads).output


@_fuses("fuse-into-layers", "ReduceMean")
def mean_to_global_pool(node: Node, b: RuleBuilder) -> Value | None:
    """Runtimes keep an image in their own blocked layout through GlobalAveragePool."""
    x = node.inputs[0]
    if not x.shape or len(x.shape) != 4 or sorted(known(node, "axes") or ()) != [2, 3] or x.dtype not in FLOATS:
        return None
    pooled = built(b, "GlobalAveragePool", x.type.with_shape((*x.shape[:2], 1, 1)), x)
    return pooled if node["keepdims"] else built(b, "Flatten", node.output.type, pooled, axis=1)


def _rows_taken(b: RuleBuilder, weights: Value, rows: Array, user: Node) -> Value | None:
    """A matrix with its rows in another order, which stays as small in the file as it was."""
    node = weights.node
    if weights.sole_user is not user or weights.rank != 2:
        return None
    if weights.const is not None:
        return b.const(weights.const[rows], weights.dtype)
    if node.op not in ("onnx.DequantizeLinear", "onnx.Cast", "onnx.Mul") or not is_lowered(node):
        return None
    is_per_axis = node.op == "onnx.DequantizeLinear" and node.inputs[1].rank == 1
    by_row = [
        is_per_axis and node["axis"] == 0,
        *(term.shape[0] != 1 for term in node.inputs[1:] if term.shape and term.rank == 2),
    ]
    source = None if any(by_row) else _rows_taken(b, node.inputs[0], rows, node)
    return source and changed(b, node, [source, *node.inputs[1:]], [weights.type]).output


@_fuses("cancel-transposes", "MatMul", "Gemm")
def flatten_in_any_order(node: Node, b: RuleBuilder) -> Value | None:
    """Transpose -> Reshape -> MatMul(w)   =>   Reshape -> MatMul(w with its rows in the other order)"""
    x, user, steps = node.inputs[0], node, list[Node]()
    while (step := _source(x, user, "onnx.Reshape", *QUANTIZATION)) and (
        step.op == "onnx.Reshape" or not step.inputs[1].rank
    ):
        x, user, steps = step.inputs[0], step, [step, *steps]
    order, flat = order_of(x.node), node.inputs[0].shape
    sizes = (x.node.inputs[0].shape or ())[1:] if order else ()
    if not order or order[0] != 0 or not steps or not flat or not flat[-1] or product(sizes) != flat[-1]:
        return None
    if any(step.op == "onnx.Reshape" and step.output.shape != flat for step in steps):
        return None
    places = np.arange(flat[-1]).reshape(1, *sizes).transpose(order).ravel()
    weights = _rows_taken(b, node.inputs[1], np.argsort(places), node)
    x = x.node.inputs[0]
    for step in steps:
        type = step.output.type.with_shape(flat if step.op == "onnx.Reshape" else x.shape)
        x = changed(b, step, [x, *step.inputs[1:]], [type]).output
    return weights and changed(b, node, [x, weights, *node.inputs[2:]], [node.output.type]).output


@_fuses("cancel-transposes", "Transpose")
def onnx_transpose_to_reshape(node: Node, b: RuleBuilder) -> Value | None:
    order, x, shape = order_of(node), node.inputs[0], node.output.shape
    if not order or not x.shape or not shape or not is_reshape(x.shape, order):
        return None
    return built(b, "Reshape", node.output.type, x, shape=[size or -1 for size in shape])


@_fuses("simplify", "Reshape")
def merge_onnx_reshapes(node: Node, b: RuleBuilder) -> Value | None:
    x, sizes = node.inputs[0], known(node, "shape")
    if sizes is None or 0 in sizes:
        return None
    if x.node.op in ("onnx.Reshape", "onnx.Squeeze", "onnx.Unsqueeze", "onnx.Flatten") and is_lowered(x.node):
        return changed(b, node, [x.node.inputs[0], node.inputs[1]], [node.output.type]).output
    return x if x.shape is not None and x.shape == node.output.shape and x.shape.count(None) < 2 else None


@_fuses("simplify", "Cast")
def cancel_onnx_casts(node: Node, b: RuleBuilder) -> Value | None:
    """A trip through a wider type, or through the int32 in which the hub holds sizes."""
    (between,) = node.inputs
    x = between.node.inputs[0] if between.node.op == "onnx.Cast" and is_lowered(between.node) else None
    if x is None or x.dtype != node.output.dtype or "bfloat16" in (x.dtype, between.dtype):
        return None
    is_wider = x.dtype != "string" != between.dtype and np.can_cast(x.dtype, between.dtype) and x.dtype[-2:] != "64"
    return x if is_wider or (x.node.op in ("onnx.Shape", "onnx.Size") and between.dtype == "int32") else None


@graph_pass("simplify", Phase.FINISH, priority=Finish.ONNX_VERSIONS)
def merge_lowered_duplicates(model: Model, context: Context) -> None:
    if writes_onnx(context) and context.cleanup:
        merge_duplicates.function(model, context)
