"""Turns a repaired hub graph into ONNX's own ops.

tf2onnx is given one straight-line graph at a time. Loops, branches and the ops of `direct` are put back around what
it returns, so that they keep the types that we inferred and never depend on its pattern matching.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...errors import Decline, Refusal, UsageError
from ...ir import CONST, INPUT, NONE, Graph, Model, Node, Type, Value, as_values
from ...limits import Limits
from ..tensorflow import tensor_name
from .direct import SPELLINGS, OnnxBuilder
from .origins import ModelOrigin
from .reader import opsets_of
from .writer import DEFAULT_OPSET

_OLDEST_OPSET = 11


def in_onnx_ops(model: Model, limits: Limits) -> Model:
    """`model` itself if it has only ONNX's ops; else a converted copy."""
    if len(model.graphs) > 1:
        keys = ", ".join(signature.key for signature in model.signatures)
        raise UsageError(f"an .onnx file has one entry point; choose one with --signature ({keys})")
    if all(_is_native(node) for node in model.walk()):
        return model
    origin = model.origin
    opset = opsets_of(origin.proto.opset_import).get("") if isinstance(origin, ModelOrigin) else None
    if opset and opset < _OLDEST_OPSET:
        raise Refusal(f"these passes need ops of opset {_OLDEST_OPSET}; upgrade the model with onnx.version_converter")
    return replace(model, graphs=[_Exporter(opset or DEFAULT_OPSET, limits).graph(model.graph)])


def _is_native(node: Node) -> bool:
    return node.op in (CONST, INPUT, NONE, "if") or node.op.startswith("onnx.")


def _plain(type: Type) -> Type:
    return Type(type.dtype, type.shape)


class _Exporter:
    def __init__(self, opset: int, limits: Limits) -> None:
        self._opset = opset
        self._limits = limits

    def graph(self, source: Graph) -> Graph:
        graph = source.copy()
        for node in graph.nodes:
            if node.op in SPELLINGS:
                self._spell_out(graph, node)
            elif not _is_native(node) and not node.op.startswith("tf."):
                advice = "--passes state-to-io" if node.op.startswith("state.") else "--target onnx"
                raise Refusal(f"an .onnx file cannot hold {node.op} '{node.name}'. Try: {advice}")
        graph.prune()
        for node in graph.nodes:
            node.graphs = tuple(self.graph(nested) for nested in node.graphs)
            for value in node.outputs:
                value.type = _plain(value.type)
        if hub := [node for node in graph.ordered() if node.op.startswith("tf.")]:
            self._convert(graph, hub)
        return graph

    def _spell_out(self, graph: Graph, node: Node) -> None:
        b = OnnxBuilder(self._opset)
        try:
            results = SPELLINGS[node.op](node, b)
        except Decline as reason:
            raise Refusal(f"{node.op} '{node.name}' cannot be written as ONNX: {reason}") from reason
        if results is None:
            return
        for new in b.nodes:
            new.name = new.name or node.name
            graph.add(new)
        for old, value in zip(node.outputs, as_values(results)):
            value.type = value.type.refine(old.type)
            graph.replace_uses(old, value)
        graph.discard([node])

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
