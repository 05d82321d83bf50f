"""Gives a graph ONNX's own ops, where it has not been repaired for an ONNX target or that left some to tf2onnx.

No runtime's kernels are asked for here. An op is lowered, or else replaced by its definition. What remains goes to
tf2onnx, one straight-line graph at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...dialects.onnx.lowering import lower
from ...errors import Decline, Refusal, UsageError
from ...ir import CONST, INPUT, NONE, Builder, Graph, Model, Node, Type, Value, live_nodes
from ...limits import Limits
from ...ops.declare import expand
from ..tensorflow import tensor_name
from . import DEFAULT_OPSET

_OLDEST_OPSET = 11


def in_onnx_ops(model: Model, limits: Limits) -> Model:
    """`model` itself if it has only ONNX's ops; else a converted copy."""
    if len(model.graphs) > 1:
        keys = ", ".join(signature.key for signature in model.signatures)
        raise UsageError(f"an .onnx file has one entry point; choose one with --signature ({keys})")
    if all(_is_native(node) for node in model.walk()):
        return model
    opset = model.opset or DEFAULT_OPSET
    if opset < _OLDEST_OPSET:
        raise Refusal(f"these ops need opset {_OLDEST_OPSET}, and the model has {opset}. Try: --target onnx")
    return replace(model, graphs=[_Exporter(opset, limits).graph(model.graph)])


def _is_native(node: Node) -> bool:
    return node.op in (CONST, INPUT, NONE, "if") or node.op.startswith("onnx.")


class _Exporter:
    def __init__(self, opset: int, limits: Limits) -> None:
        self._opset = opset
        self._limits = limits

    def graph(self, source: Graph) -> Graph:
        graph = source.copy()
        pending = graph.ordered()[::-1]
        while pending:
            node = pending.pop()
            pending += [] if _is_native(node) else self._spell_out(graph, node)[::-1]
        graph.prune()
        for node in graph.nodes:
            node.graphs = tuple(self.graph(nested) for nested in node.graphs)
            for value in node.outputs:
                value.type = Type(value.dtype, value.shape)
        if hub := [node for node in graph.ordered() if not _is_native(node)]:
            self._convert(graph, hub)
        return graph

    def _spell_out(self, graph: Graph, node: Node) -> list[Node]:
        """Replace a node, unless it is left to tf2onnx. Returns what was added."""
        b = Builder()
        try:
            results = lower(node, b, self._opset)
            results = expand(node, b) if results is None and node.spec and node.spec.definition else results
        except Decline as reason:
            raise Refusal(f"{node.op} '{node.name}' cannot be written as ONNX: {reason}") from reason
        if results is None and node.op.startswith("tf."):
            return []
        if results is None:
            advice = "--passes state-to-io" if node.op.startswith("state.") else "--target onnx"
            raise Refusal(f"an .onnx file cannot hold {node.op} '{node.name}'. Try: {advice}")
        added = live_nodes(b.nodes, results)
        for new in added:
            new.name = new.name or node.name
            graph.add(new)
        for old, value in zip(node.outputs, results):
            value.type = value.type.refine(old.type)
            graph.replace_uses(old, value)
        graph.discard([node])
        return added

    def _convert(self, graph: Graph, hub: Sequence[Node]) -> None:
        """Replace the `hub` nodes by what tf2onnx makes of them."""
        from .through_tf2onnx import convert

        members = set(hub)
        results = (value for node in hub for value in node.outputs)
        leaving = [v for v in results if v.is_output or any(user not in members for user, _ in v.uses)]
        flat, entering = _extracted(hub, leaving)
        converted = convert(flat, self._opset, self._limits)
        outside = {value: entering[value.name] for value in converted.inputs}
        for node in converted.ordered():
            if node.op != INPUT:
                twin = graph.add(node.clone([outside[value] for value in node.inputs]))
                outside.update(zip(node.outputs, twin.outputs))
                for value in twin.outputs:
                    value.origin = None
        for old, value in zip(leaving, converted.outputs, strict=True):
            outside[value].type = old.type
            graph.replace_uses(old, outside[value])
        graph.discard(hub)
        graph.prune()


def _extracted(nodes: Sequence[Node], results: Sequence[Value]) -> tuple[Graph, dict[str, Value]]:
    """A graph of `nodes` alone, and by name the outer value behind each of its inputs."""
    flat, inside, entering = Graph(), dict[Value, Value](), dict[str, Value]()
    for node in nodes:
        for value in (value for value in node.inputs if value not in inside):
            if value.const is not None:
                inside[value] = flat.add(value.node.clone(())).output
            else:
                inside[value] = flat.add_input(f"surgery_operand_{len(entering)}", value.type)
                entering[inside[value].name] = value
        twin = flat.add(node.clone([inside[value] for value in node.inputs]))
        twin.name = f"{tensor_name(node.name)}_{flat.node_count}"
        for old, new in zip(node.outputs, twin.outputs):
            inside[old], new.name = new, ""
    ends = [Node("tf.Identity", [inside[v]], [v.type], name=f"surgery_result_{i}") for i, v in enumerate(results)]
    flat.set_outputs([flat.add(node).output for node in ends])
    return flat, entering
