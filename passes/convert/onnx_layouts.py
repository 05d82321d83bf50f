"""Lowering wraps each convolution and pool in transposes. These passes leave them only where the layout must change."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from surgery.ext import (
    INPUT,
    Context,
    Graph,
    Model,
    Node,
    Phase,
    RuleBuilder,
    Shape,
    Value,
    graph_pass,
    onnx,
    replace,
)

from ..order import Finish
from ..simplify.transposes_regions import Order, Regions, Vocabulary, composed, inverse, is_identity
from .onnx_nodes import built, changed, if_legal, is_lowered, known, writes_onnx


def _ops(names: str) -> frozenset[str]:
    return frozenset(f"onnx.{name}" for name in names.split())


ELEMENTWISE = _ops("""
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Clip Cos Cosh Div
    Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less
    LessOrEqual Log Max Min Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Sub Tan Tanh Where
""")
QUANTIZATION = _ops("QuantizeLinear DequantizeLinear")
_REDUCTIONS = _ops("ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
_POSITIONS = _ops("ArgMax ArgMin")
_SOFTMAXES = _ops("Softmax LogSoftmax")
_RESHAPES = _ops("Reshape Squeeze Unsqueeze")
# For each op, the argument that names its axes or has an entry for every axis.
_AXES = {
    **dict.fromkeys(_ops("Concat CumSum Gather LpNormalization Split TopK") | _POSITIONS | _SOFTMAXES, "axis"),
    **dict.fromkeys(_REDUCTIONS | _ops("Slice"), "axes"),
    "onnx.Pad": "pads",
    "onnx.Tile": "repeats",
}
_ANY_AXIS_SOFTMAX_OPSET = 13
_ROUNDS = 8


def order_of(node: Node) -> Order | None:
    is_plain = node.op == "onnx.Transpose" and is_lowered(node) and node.inputs[0].shape is not None
    return tuple(node["perm"]) if is_plain else None


def _moved(value: Value, order: Order) -> Shape:
    return tuple((value.shape or ())[axis] for axis in order)


def _transposed(b: RuleBuilder, x: Value, order: Order) -> Value:
    missing = len(order) - x.static_rank()
    if x.const is not None:
        return b.const(x.const.reshape((1,) * missing + x.const.shape).transpose(order), x.dtype)
    if missing:
        x = built(b, "Unsqueeze", x.type.with_shape((1,) * missing + (x.shape or ())), x, axes=list(range(missing)))
    elif earlier := order_of(x.node):
        x, order = x.node.inputs[0], composed(earlier, order)
    return x if is_identity(order) else built(b, "Transpose", x.type.with_shape(_moved(x, order)), x, perm=list(order))


def _is_last_axis_op(node: Node) -> bool:
    is_old = node.op in _SOFTMAXES and node[onnx.OPSET] < _ANY_AXIS_SOFTMAX_OPSET
    return is_old and is_lowered(node) and (node.output.rank or 0) > 2


def _laid_out_slots(node: Node) -> list[int]:
    rank = node.output.rank if is_lowered(node) and node.outputs else None
    if (rank or 0) < 2 or any(value.rank is None and not value.is_absent for value in node.inputs):
        return []
    if node.op in ELEMENTWISE:
        return [slot for slot, value in enumerate(node.inputs) if value.rank]
    if node.op in QUANTIZATION:
        return [0] if node.inputs[1].rank == 0 else []
    if node.op not in _AXES or node.inputs[0].rank != rank or known(node, _AXES[node.op]) is None:
        return []
    if (node.op == "onnx.Gather" and node.inputs[1].rank != 1) or (
        node.op in _SOFTMAXES and node[onnx.OPSET] < _ANY_AXIS_SOFTMAX_OPSET
    ):
        return []
    return list(range(len(node.inputs))) if node.op == "onnx.Concat" else [0]


def _absorbs(node: Node, order: Order) -> bool:
    if not is_lowered(node) or node.op not in _REDUCTIONS | _POSITIONS or node["keepdims"]:
        return is_lowered(node) and node.op == "onnx.Shape"
    dropped = known(node, _AXES[node.op])
    dropped = [dropped] if isinstance(dropped, int) else dropped
    return dropped is not None and min(dropped) >= 0 and is_identity([axis for axis in order if axis not in dropped])


def _mapped(name: str, old: Any, order: Order) -> Any:
    if name in ("axis", "axes"):
        return inverse(order)[old] if name == "axis" else [inverse(order)[axis] for axis in old]
    return [old[start + axis] for start in range(0, len(old), len(order)) for axis in order]


def _rebuilt(node: Node, b: RuleBuilder, order: Order, moved: Mapping[int, Value]) -> list[Value]:
    operands = [moved.get(slot, value) for slot, value in enumerate(node.inputs)]
    types = [value.type for value in node.outputs]
    if node.op == "onnx.Shape":
        sizes = changed(b, node, operands, types).output
        return [built(b, "Gather", sizes.type, sizes, b.const(inverse(order), "int64"))]
    if node.output.rank == len(order):
        types = [value.type.with_shape(_moved(value, order)) for value in node.outputs]
    arguments = {name: _mapped(name, known(node, name), order) for name in filter(None, [_AXES.get(node.op)])}
    return list(changed(b, node, operands, types, **arguments).outputs)


_ONNX = Vocabulary(order_of, _transposed, _laid_out_slots, _is_last_axis_op, _absorbs, _rebuilt)


def _kept_axes(long: Shape | None, short: Shape | None) -> list[int] | None:
    """The axes of `long` that are left in `short`, if that only lacks some of size 1."""
    if long is None or short is None or len(long) <= len(short):
        return None
    kept: list[int] = []
    for axis, size in enumerate(long):
        if short[len(kept) : len(kept) + 1] == (size,):
            kept.append(axis)
        elif size != 1:
            return None
    return kept if len(kept) == len(short) > 1 else None


def _squeezed_axes(node: Node) -> list[int] | None:
    """For a node that only drops or adds axes of size 1: the axes of the longer shape that both have."""
    if node.op not in _RESHAPES or not is_lowered(node):
        return None
    shapes = sorted((node.inputs[0].shape or (), node.output.shape or ()), key=len, reverse=True)
    if node.op == "onnx.Reshape":
        return _kept_axes(*shapes) if shapes[0].count(None) < 2 else None
    ones = known(node, "axes")
    return [axis for axis in range(len(shapes[0])) if axis not in ones] if ones and len(shapes[1]) > 1 else None


def _ranks(axes: list[int]) -> Order:
    return tuple(sorted(axes).index(axis) for axis in axes)


def _on_fewer_axes(node: Node, b: RuleBuilder) -> Value | None:
    """A sequence is convolved as an image of height 1. Its transposes meet only where it is a sequence again.

    Transpose -> Squeeze   =>   Squeeze -> Transpose        Unsqueeze -> Transpose   =>   Transpose -> Unsqueeze
    """
    between = node.inputs[0]
    x, rank = between.node.inputs[0], between.rank or 0
    if (order := order_of(between.node)) and (kept := _squeezed_axes(node)) and len(kept) < rank:
        left = [order[axis] for axis in kept]
        ones = [axis for axis in range(rank) if axis not in left]
        squeezed = built(b, "Squeeze", x.type.with_shape(_moved(x, tuple(sorted(left)))), x, axes=ones)
        return _transposed(b, squeezed, _ranks(left))
    if (order := order_of(node)) and (kept := _squeezed_axes(between.node)) and len(kept) < rank:
        ones = [place for place, axis in enumerate(order) if axis not in kept]
        turned = _transposed(b, x, _ranks([axis for axis in order if axis in kept]))
        return built(b, "Unsqueeze", node.output.type, turned, axes=ones)
    return None


def _shortened(node: Node, b: RuleBuilder) -> Value | None:
    """A node that reads a Transpose, or is one, with one Transpose less or a smaller one."""
    earlier, later = order_of(node.inputs[0].node), order_of(node)
    if earlier and later:
        return _transposed(b, node.inputs[0], later)
    if earlier and _absorbs(node, inverse(earlier)):
        return _rebuilt(node, b, inverse(earlier), {0: node.inputs[0].node.inputs[0]})[0]
    result = _on_fewer_axes(node, b) if (earlier or later) and node.inputs[0].node.inputs else None
    return result and if_legal(b, result)


def _shorten_all(graph: Graph, context: Context) -> None:
    for node in graph.ordered():
        if node.graph is graph and node.inputs and (result := _shortened(node, b := RuleBuilder(context))):
            replace(node, b, result)


def _sink(transpose: Node, regions: Regions) -> None:
    """A Transpose that stays goes after its layer's bias and activation, which runtimes then fuse with the layer."""
    while (order := order_of(transpose)) and (user := transpose.output.sole_user):
        computed = {value for value in user.inputs if value.const is None and not value.is_absent}
        slots = _laid_out_slots(user) if user.op in ELEMENTWISE | QUANTIZATION else []
        source, rank = transpose.inputs[0], user.output.rank
        if not slots or len(computed) > 1 or rank != len(order) or source.node.op == INPUT or not source.sole_user:
            return
        regions.move({user: slots}, inverse(order))
        moved = source.sole_user
        if moved is None or (following := moved.output.sole_user) is None:
            return
        transpose = following


def _hoist(transpose: Node, regions: Regions) -> None:
    """And it goes before the padding of the layer that it leads to, which the layer can then take in."""
    order = order_of(transpose)
    pad = transpose.inputs[0].node if order else None
    if order and pad and pad.op == "onnx.Pad" and pad.output.sole_user is transpose and _laid_out_slots(pad):
        regions.move({pad: [0]}, order)


@graph_pass("cancel-transposes", Phase.FINISH, priority=Finish.ONNX_LAYOUTS)
def cancel_lowered_transposes(model: Model, context: Context) -> None:
    """Conv -> Transpose -> Relu -> Transpose back -> Conv   =>   Conv -> Relu -> Conv"""
    regions = Regions(_ONNX, context)
    for graph in model.all_graphs() if writes_onnx(context) else ():
        for _ in range(_ROUNDS):
            if not any(map(order_of, graph.nodes)):
                break
            revision = context.revision
            _shorten_all(graph, context)
            regions.improve(graph)
            for node in graph.ordered() if context.revision == revision else ():
                if node.graph is graph:
                    _sink(node, regions)
                if node.graph is graph:
                    _hoist(node, regions)
            if context.revision == revision:
                break
