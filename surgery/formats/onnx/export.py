"""Turns a repaired hub graph into ONNX's own ops.

tf2onnx is given one straight-line graph at a time. Loops, branches and quantization are spelt out here and put back
around what it returns, so that they keep the types that we inferred and never depend on its pattern matching.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...dialects.onnx.names import CAPTURES, OPSET, SUBGRAPHS
from ...errors import Refusal, UsageError
from ...ir import CONST, INPUT, NONE, Builder, Graph, Model, Node, Type, Value, build_graph
from ...limits import Limits
from .origins import ModelOrigin
from .reader import opsets_of
from .writer import DEFAULT_OPSET


def in_onnx_ops(model: Model, limits: Limits) -> Model:
    """`model` itself if it has only ONNX's ops; else a converted copy."""
    if len(model.graphs) > 1:
        keys = ", ".join(signature.key for signature in model.signatures)
        raise UsageError(f"an .onnx file has one entry point; choose one with --signature ({keys})")
    if all(_is_native(node) for node in model.walk()):
        return model
    origin = model.origin
    opset = opsets_of(origin.proto.opset_import).get("") if isinstance(origin, ModelOrigin) else None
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
            if not _is_native(node) and not node.op.startswith("tf."):
                self._spell_out(graph, node)
        graph.prune()
        for node in graph.nodes:
            node.graphs = tuple(self.graph(nested) for nested in node.graphs)
            for value in node.outputs:
                value.type = _plain(value.type)
        if hub := [node for node in graph.ordered() if node.op.startswith("tf.")]:
            self._convert(graph, hub)
        return graph

    def _spell_out(self, graph: Graph, node: Node) -> None:
        b = Builder()
        if node.op == "while":
            results = self._loop(b, node)
        elif node.op in ("tfl.QUANTIZE", "tfl.DEQUANTIZE"):
            results = [self._stored(b, self._real(b, node.inputs[0]), node.output.type)]
        else:
            advice = "--passes state-to-io" if node.op.startswith("state.") else "--target onnx"
            raise Refusal(f"an .onnx file cannot hold {node.op} '{node.name}'. Try: {advice}")
        for new in b.nodes:
            new.name = new.name or node.name
            graph.add(new)
        for old, value in zip(node.outputs, results):
            graph.replace_uses(old, value)
        graph.discard([node])

    def _native(self, b: Builder, op: str, operands: Sequence[Value], types: Sequence[Type], **attrs: int) -> Node:
        node = Node(f"onnx.{op}", operands, types, {OPSET: self._opset, **attrs})
        b.nodes.append(node)
        return node

    def _real(self, b: Builder, x: Value) -> Value:
        if x.type.quant is None:
            return x if x.dtype == "float32" else self._native(b, "Cast", [x], [Type("float32", x.shape)], to=1).output
        return self._linear(b, "DequantizeLinear", x, x.type, Type("float32", x.shape))

    def _stored(self, b: Builder, x: Value, type: Type) -> Value:
        return b.cast(x, type.dtype) if type.quant is None else self._linear(b, "QuantizeLinear", x, type, type)

    def _linear(self, b: Builder, op: str, x: Value, stored: Type, result: Type) -> Value:
        quant = stored.quant
        assert quant is not None
        shape = (len(quant.scale),) if quant.per_channel else ()
        zero_point = quant.zero_point if len(quant.zero_point) == len(quant.scale) else (0,) * len(quant.scale)
        scale, zero = (
            b.const(np.reshape(quant.scale, shape), "float32"),
            b.const(np.reshape(zero_point, shape), stored.dtype),
        )
        attrs = {"axis": quant.axis} if quant.per_channel else {}
        return self._native(b, op, [x, scale, zero], [result], **attrs).output

    def _loop(self, b: Builder, node: Node) -> list[Value]:
        """ONNX tests before the first iteration and at the end of each. Values that never change are captured."""
        condition, body = node.graphs
        fixed = [slot for slot, value in enumerate(body.inputs) if body.outputs[slot] is value]
        carried = [slot for slot in range(len(body.inputs)) if slot not in fixed]
        slots = carried + fixed

        def test(b: Builder, values: Sequence[Value]) -> Value:
            return b.reshape(b.inline(condition, values)[0], [])

        def iteration(b: Builder, count: Value, going: Value, *values: Value) -> list[Value]:
            results = b.inline(body, [values[slots.index(slot)] for slot in range(len(slots))])
            return [test(b, results), *(results[slot] for slot in carried)]

        types = [Type("int64", ()), Type("bool", ()), *(node.outputs[slot].type for slot in slots)]
        operands = [b.absent(), test(b, node.inputs), *(node.inputs[slot] for slot in slots)]
        loop = self._native(b, "Loop", operands, types[2 : 2 + len(carried)])
        loop.attrs.update({SUBGRAPHS: ("body",), CAPTURES: len(fixed)})
        loop.graphs = (build_graph(types, iteration, f"{node.name}/body"),)
        results = dict(zip(carried, loop.outputs))
        return [results.get(slot, value) for slot, value in enumerate(node.inputs)]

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
    flat, inside, entering = Graph(), dict[Value, Value](), {}
    for node in nodes:
        for value in (value for value in node.inputs if value not in inside):
            if value.const is not None:
                inside[value] = flat.add(value.node.clone(())).output
            else:
                inside[value] = flat.add_input(f"surgery_operand_{len(entering)}", value.type)
                entering[inside[value].name] = value
        twin = flat.add(node.clone([inside[value] for value in node.inputs]))
        inside.update(zip(node.outputs, twin.outputs))
    ends = [Node("tf.Identity", [inside[v]], [v.type], name=f"surgery_result_{i}") for i, v in enumerate(results)]
    flat.set_outputs([flat.add(node).output for node in ends])
    return flat, entering
