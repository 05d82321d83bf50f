"""Legal ONNX that ONNX Runtime's own optimizer trips over."""

from __future__ import annotations

from surgery.ext import Context, Model, Phase, Role, RuleBuilder, Value, graph_pass

from ..convert.onnx_nodes import built, is_lowered, writes_onnx
from ..order import Finish

# The optimizer quantizes the result of each of these whose operand was dequantized.
_MOVES = tuple(f"onnx.{name}" for name in ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"))


def _is_requantized(value: Value) -> bool:
    source = value
    while source.node.op in _MOVES:
        source = source.node.inputs[0]
    return source is not value and source.node.op == "onnx.DequantizeLinear"


@graph_pass("lower-to-onnx", Phase.FINISH, priority=Finish.ONNX_VERSIONS, role=Role.LOWERS)
def shield_captured_values(model: Model, context: Context) -> None:
    """It aborts if a loop or a branch reads such a result from outside. A Sum of one operand keeps them apart.

    DequantizeLinear -> Reshape -> Loop   =>   DequantizeLinear -> Reshape -> Sum -> Loop
    """
    for node in list(model.walk()) if writes_onnx(context) else ():
        for slot, value in enumerate(node.inputs if node.graphs else ()):
            if node.graph is not None and is_lowered(value.node) and _is_requantized(value):
                b = RuleBuilder(context)
                copy = built(b, "Sum", value.type, value)
                copy.node.name = f"{value.label}/copy"
                b.add_to(node.graph)
                node.graph.set_input(node, slot, copy)
                context.record(added=b.nodes)
