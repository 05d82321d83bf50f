"""The ops that belong to no framework: loops, branches and state.

while(*values)            graphs: condition, body. Both take every value; the body returns every value.
if(condition, *operands)  graphs: then, else. Both take every operand. The condition has one bool element.
state.read()              attribute `variable`, a key of `Model.variables`
state.write(value)        likewise; it has no result
"""

from __future__ import annotations

from ..ir import Node, Type, infer_graph
from ..ir.opspec import OpSpec, parse_operands, register


def _infer_while(node: Node) -> list[Type]:
    condition, body = node.graphs
    types = [value.type for value in node.inputs]
    # Each round can only forget a size or learn a list's item type, so this ends within a few.
    while True:
        widened = [entering.widen(leaving) for entering, leaving in zip(types, infer_graph(body, types), strict=True)]
        if widened == types:
            infer_graph(condition, types)
            return types
        types = widened


def _infer_if(node: Node) -> list[Type]:
    operands = [value.type for value in node.inputs[1:]]
    then, otherwise = (infer_graph(branch, operands) for branch in node.graphs)
    return [first.widen(second) for first, second in zip(then, otherwise, strict=True)]


register(OpSpec("while", parse_operands("*values"), infer=_infer_while))
register(OpSpec("if", parse_operands("condition:condition *operands"), infer=_infer_if))
register(OpSpec("state.read", pure=False))
register(OpSpec("state.write", parse_operands("value"), infer=lambda node: [], pure=False))
