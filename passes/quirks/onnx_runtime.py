"""Legal ONNX that ONNX Runtime's kernels or its optimizer trip over."""

from __future__ import annotations

from surgery.ext import Context, Model, Node, Phase, Role, RuleBuilder, Value, graph_pass, rule

from ..convert.onnx_nodes import built, is_lowered, writes_onnx
from ..decompose.views import pad, strided_slice
from ..order import Finish, Tier

# The optimizer quantizes the result of each of these whose operand was dequantized.
_MOVES = tuple(f"onnx.{name}" for name in ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"))
_NAMES_TYPES = 21  # from this opset on, it names the type in what it adds, and then makes int8 uint8 all the same


def _trips_optimizer(move: Node, is_signed: bool) -> bool:
    users = [user for user, _ in move.output.uses]
    onward = [user for user in users if user.op in _MOVES]
    is_quantized = any(user.op == "onnx.QuantizeLinear" for user in users)
    stays_float = not is_quantized and (move.output.is_output or len(onward) < len(users))
    is_captured = any(user.graphs for user in users)
    return is_captured or (is_signed and stays_float) or any(_trips_optimizer(user, is_signed) for user in onward)


@graph_pass("lower-to-onnx", Phase.FINISH, priority=Finish.ONNX_VERSIONS, role=Role.LOWERS)
def shield_moved_values(model: Model, context: Context) -> None:
    """It aborts if a loop or a branch reads such a result from outside, and refuses its own work if that is int8.

    DequantizeLinear -> Reshape -> Loop   =>   DequantizeLinear -> Sum -> Reshape -> Loop
    """
    nodes = [node for node in model.walk() if context.cleanup or is_lowered(node)] if writes_onnx(context) else []
    for node in nodes:
        if node.op == "onnx.QuantizeLinear" and node.get("output_dtype") and node.operand(2):
            if node.output.dtype == "int8":
                del node.attrs["output_dtype"]  # the zero point says the same
                context.record()
        elif node.op in _MOVES and node.graph and (source := node.inputs[0].node).op == "onnx.DequantizeLinear":
            stored, opset = source.inputs[0], context.target.opset_for(model) or 0
            if _trips_optimizer(node, stored.dtype == "int8" and stored.const is None and opset >= _NAMES_TYPES):
                b = RuleBuilder(context)
                copy = built(b, "Sum", source.output.type, source.output)
                copy.node.name = f"{source.output.label}/copy"
                b.add_to(node.graph)
                node.graph.set_input(node, 0, copy)
                context.record(added=b.nodes)


@rule("plain-cumsum", "onnx.CumSum", priority=Tier.OTHER_OPERANDS)
def inclusive_sum(node: Node, b: RuleBuilder) -> Value | None:
    """An exclusive sum is the inclusive one of the data shifted by one."""
    if not node["exclusive"]:
        return None
    x, is_reversed = node.inputs[0], bool(node["reverse"])
    axis = node.inputs[1].constant().item() % x.static_rank()
    margins, kept = ((0, 1), slice(1, None)) if is_reversed else ((1, 0), slice(0, -1))
    sums = b.op("tf.Cumsum", pad(b, x, {axis: margins}), axis, reverse=is_reversed)
    return strided_slice(b, sums, {axis: kept})


@rule("decompose", "onnx.ConvInteger", "onnx.MatMulInteger", priority=Tier.OTHER_KERNEL)
def share_zero_point(node: Node, b: RuleBuilder) -> Value | None:
    """Zero points that are all the same become one, and the integer kernel stays."""
    alike = [x for x in node.inputs[2:] if x.const is not None and x.const.size > 1 and len(set(x.const.flat)) == 1]
    if not alike:
        return None
    twin = node.clone([b.const(x.constant().flat[0], x.dtype) if x in alike else x for x in node.inputs])
    b.nodes.append(twin)
    return twin.output
