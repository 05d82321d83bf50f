"""A graph as text, one node a line."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .graph import Graph
from .node import CONST, INPUT, NONE, Node, Value

_LONGEST_ATTRIBUTE = 48


def format_graph(graph: Graph) -> str:
    return "\n".join(_graph_lines(graph, ""))


def _graph_lines(graph: Graph, indent: str) -> Iterator[str]:
    inputs = ", ".join(f"%{value.label}: {value.type}" for value in graph.inputs)
    yield f"{indent}graph {graph.name}({inputs}) {{"
    for node in graph.ordered():
        if node.op in (INPUT, NONE) or (node.op == CONST and _is_small(node.output)):
            continue
        yield f"{indent}  {format_node(node)}"
        for nested in node.graphs:
            yield from _graph_lines(nested, indent + "    ")
    outputs = (f"{_operand(value)} as {name}" for value, name in zip(graph.outputs, graph.output_names))
    yield f"{indent}  return {', '.join(outputs)}"
    yield f"{indent}}}"


def format_node(node: Node) -> str:
    results = ", ".join(f"%{value.label}: {value.type}" for value in node.outputs) or node.name
    parts = [_operand(value) for value in node.inputs]
    if node.op != CONST:
        parts += [f"{name}={_attribute(value)}" for name, value in node.attrs.items() if not name.startswith("_")]
    after = f" after {', '.join(before.name for before in node.after)}" if node.after else ""
    return f"{results} = {node.op}({', '.join(parts)}){after}"


def _is_small(value: Value) -> bool:
    return value.const is not None and value.const.size <= 8 and not value.type.quant and not value.node.after


def _operand(value: Value) -> str:
    if value.is_absent:
        return "-"
    return _attribute(value.constant().tolist()) if _is_small(value) else f"%{value.label}"


def _attribute(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else " ".join(str(value).split())
    return text if len(text) <= _LONGEST_ATTRIBUTE else text[: _LONGEST_ATTRIBUTE - 3] + "..."
