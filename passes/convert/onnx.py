"""ONNX graphs: tidied in their own ops, and raised to the hub when the target is not ONNX."""

from __future__ import annotations

from surgery.ext import (
    INTEGERS,
    Decline,
    Node,
    Phase,
    Role,
    RuleBuilder,
    Value,
    constant_node,
    expand,
    infer_graph,
    infer_node,
    onnx,
    rule,
)

from ..order import Simplify


@rule("inline-onnx-functions", "onnx.*", phase=Phase.FREEZE)
def inline_function(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Replace each call of one of an ONNX model's own functions by its body."""
    if "_function" not in node.attrs:
        return None
    body = node["_function"]()
    if len(body.inputs) != len(node.inputs):
        raise Decline("it has more operands than its function takes")
    infer_graph(body, [value.type for value in node.inputs])
    return b.inline(body, node.inputs)


@rule("simplify", "onnx.Identity", "onnx.Dropout", "onnx.Cast", phase=Phase.SIMPLIFY)
def drop_onnx_identity(node: Node, b: RuleBuilder) -> list[Value] | None:
    x = node.inputs[0]
    if node.op == "onnx.Cast":
        return [x] if x.dtype == node.output.dtype != "unknown" else None
    training = node.operand("training_mode")
    if (training and training.constant().any()) or any(mask.is_used for mask in node.outputs[1:]):
        return None
    return [x] * len(node.outputs)


@rule("raise-onnx", "onnx.*", phase=Phase.SIMPLIFY, priority=Simplify.CONVERSION, role=Role.RAISES)
def raise_onnx(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Turn ONNX ops into TensorFlow's, for a target that is not ONNX.

    It comes after folding, because many definitions need constants and ranks that only folding brings out. One that
    declines is tried again in the next round. For an ONNX target it raises only the loops that are to be unrolled.
    """
    is_unrolled = bool(node.graphs) and ("unroll" in b.context.requested or not b.target.has(node.op))
    if isinstance(b.target, onnx.OnnxTarget) and not is_unrolled:
        return None
    if node.graphs:
        node = node.clone(node.inputs)
        _move_constants_inside(node)
        infer_node(node)
    return expand(node, b) if node.spec and node.spec.definition else inline_standard_body(node, b)


def _move_constants_inside(node: Node) -> None:
    """The types in a body may depend on the axes and sizes that it reads from outside."""
    captured = node.inputs[::-1][: len(node.inputs) - 1 if node.op == "if" else node.get(onnx.CAPTURES, 0)]
    for graph in node.graphs:
        for inner, outer in zip(graph.inputs[::-1], captured):
            if outer.const is not None and outer.dtype in INTEGERS:
                graph.replace_uses(inner, graph.add(constant_node(outer.const, outer.type)).output)
        for nested in graph.nodes:
            _move_constants_inside(nested)


def inline_standard_body(node: Node, b: RuleBuilder) -> list[Value] | None:
    """ONNX defines many of its newer ops by older ones."""
    is_typed = all(value.rank is not None or value.is_absent for value in node.inputs)
    body = onnx.standard_body(node, b.context.limits) if is_typed and not node.graphs else None
    if body is None:
        return None
    infer_graph(body, [value.type for value in node.inputs])
    return b.inline(body, node.inputs)


@rule("decompose", "onnx.com.microsoft.nchwc.*")
def explain_blocked_layout(node: Node, b: RuleBuilder) -> None:
    raise Decline(
        "ONNX Runtime's optimizer laid it out for one processor; "
        "use the model from before that, or save it at the level ORT_ENABLE_EXTENDED"
    )
