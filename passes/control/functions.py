"""TensorFlow's function library: calls are inlined, and If, While and Case get their graphs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from surgery.ext import Context, Effect, Graph, LimitError, Model, ModelError, Node, Phase, Type, Value, graph_pass

from ..order import Freeze
from ..training.editing import add_constant, add_node, splice, substitute
from ..training.vocabulary import CHECKS, is_write, tf_ops

_CALLS = tf_ops("PartitionedCall StatefulPartitionedCall")
_IFS = tf_ops("If StatelessIf _If")
_WHILES = tf_ops("While StatelessWhile _While")
_CASES = tf_ops("Case StatelessCase")
_NAMING_FUNCTIONS = _CALLS | _IFS | _WHILES | _CASES


@graph_pass("inline-functions", Phase.FREEZE, priority=Freeze.FUNCTIONS)
def inline_functions(model: Model, context: Context) -> None:
    """Inline TensorFlow's function calls, and put each If, While and Case together with its functions."""
    if model.dialect == "tf":
        library = _Library(model, context)
        for graph in model.graphs:
            library.expand(graph, ())


class _Library:
    """Expands each function once, however often it is called."""

    def __init__(self, model: Model, context: Context) -> None:
        self._functions = model.functions
        self._context = context
        self._expanded: dict[str, Graph] = {}

    def expand(self, graph: Graph, callers: tuple[str, ...]) -> None:
        limits, added = self._context.limits, 0
        for node in graph.find(*_NAMING_FUNCTIONS, *(f"tf.{name}" for name in self._functions)):
            added += self._expand_node(node, callers)
            self._context.record([node], name="inline-functions")
            if added > limits.unrolled_nodes:
                raise LimitError(f"inlining '{node.name}' adds too many nodes; {limits.describe('unrolled_nodes')}")

    def _expand_node(self, node: Node, callers: tuple[str, ...]) -> int:
        """Returns how many nodes it took."""

        def function(name: object, operands: Sequence[Value], results: int = len(node.outputs)) -> Graph:
            body = self._function(name, node, callers)
            if (len(body.inputs), len(body.outputs)) != (len(operands), results):
                raise ModelError(f"{node.op} '{node.name}' does not match the arguments and results of '{name}'")
            return body

        attrs, operands = node.attrs, node.inputs[1:]
        if node.op in _WHILES:
            graphs = [
                function(attrs.get("cond"), node.inputs, 1).copy(),
                function(attrs.get("body"), node.inputs).copy(),
            ]
            graphs[0].outputs = [_as_condition(graphs[0].outputs[0])]
            new = Node("while", node.inputs, _result_types(node), graphs=graphs)
        elif node.op in _IFS:
            graphs = [function(attrs.get(key), operands).copy() for key in ("then_branch", "else_branch")]
            new = Node("if", [_as_condition(node.inputs[0]), *operands], _result_types(node), graphs=graphs)
        elif node.op in _CASES and len(attrs.get("branches", ())) > 1:
            branches = [function(name, operands) for name in attrs["branches"]]
            if len(branches) > (limits := self._context.limits).nesting_depth:
                raise LimitError(f"'{node.name}' has {len(branches)} branches; {limits.describe('nesting_depth')}")
            new = _case_as_if(node, node, node.inputs, branches, 0)
        elif node.op in _CASES:
            return len(splice(node, function(next(iter(attrs.get("branches", ())), None), operands), operands))
        else:
            name = attrs.get("f") if node.op in _CALLS else node.op.removeprefix("tf.")
            return _count(splice(node, function(name, node.inputs), node.inputs, node.name))
        return _count([substitute(node, new)])

    def _function(self, name: object, caller: Node, callers: tuple[str, ...]) -> Graph:
        if not isinstance(name, str) or name not in self._functions:
            raise ModelError(f"{caller.op} '{caller.name}' calls the function '{name}', which is not in the file")
        if name in callers:
            raise ModelError(f"the function '{name}' calls itself, and recursion cannot be inlined")
        if len(callers) >= (limits := self._context.limits).nesting_depth:
            raise LimitError(f"the calls around '{name}' are nested too deeply; {limits.describe('nesting_depth')}")
        if name not in self._expanded:
            body = self._functions[name].copy()
            for node in body.nodes:
                # Unlike a session, a function runs its side effects whether or not a result needs them.
                if node.op in CHECKS or is_write(node.op):
                    node.effect = Effect.WRITES
            self.expand(body, (*callers, name))
            body.prune()
            self._expanded[name] = body
        return self._expanded[name]


def _count(nodes: Sequence[Node]) -> int:
    return len(nodes) + sum(inner.node_count for node in nodes for graph in node.graphs for inner in graph.graphs())


def _result_types(node: Node) -> list[Type]:
    return [value.type for value in node.outputs]


def _as_condition(value: Value) -> Value:
    """TensorFlow's truth: a scalar is true unless it is zero, any other tensor unless it is empty."""
    if value.rank:
        value = add_node(value.node, "tf.Size", [value], [Type("int32", ())], out_type="int32").output
    if value.dtype in ("bool", "unknown"):
        return value
    zero = add_constant(value.node, np.zeros((), value.dtype))
    return add_node(value.node, "tf.NotEqual", [value, zero], [Type("bool", ())]).output


def _case_as_if(case: Node, beside: Node, inputs: Sequence[Value], branches: Sequence[Graph], number: int) -> Node:
    """A detached `if` that takes branch `number` or goes on to the next. The last branch is the default."""
    index = inputs[0]
    wanted = add_constant(beside, np.array(number, np.int32))
    is_chosen = add_node(beside, "tf.Equal", [index, wanted], [Type("bool", ())]).output
    then = _taking_index(branches[number], index)
    if number + 2 == len(branches):
        otherwise = _taking_index(branches[-1], index)
    else:
        otherwise = Graph(f"{case.name}/else_{number}")
        parameters = [otherwise.add_input(f"{case.name}/input_{at}", value.type) for at, value in enumerate(inputs)]
        rest = otherwise.add(_case_as_if(case, parameters[0].node, parameters, branches, number + 1))
        otherwise.set_outputs(rest.outputs)
    node = Node(
        "if", [is_chosen, *inputs], _result_types(case), name=f"{case.name}/if_{number}", graphs=[then, otherwise]
    )
    node.source = case.source
    return node


def _taking_index(branch: Graph, index: Value) -> Graph:
    copy = branch.copy()
    copy.add_input("branch_index", index.type)
    copy.inputs.insert(0, copy.inputs.pop())
    return copy
