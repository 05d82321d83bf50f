"""Which tensors stand for a variable, and which nodes write to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from surgery.ext import CONST, Decline, Graph, Node, Value

from .editing import add_node
from .vocabulary import (
    ADDS,
    ASSIGNS,
    DECREMENTS,
    ENTERS,
    EXITS,
    HANDING_ON,
    IDENTITIES,
    MERGES,
    NEXT_ITERATIONS,
    READ,
    RESOURCE,
    SWITCHES,
    VARIABLES,
    is_write,
)

_JOINING = MERGES | NEXT_ITERATIONS | EXITS


class Handles:
    """`variable_of` maps each tensor that is a variable, not a copy of its contents, to the variable's node.

    A ref variable's Identity shares its memory, so in TensorFlow what reads one sees every write that came before the
    reader. Such an Identity therefore stands for the variable too. A constant that is written to, as a naive freeze
    leaves them, counts as a variable. `handing_on` holds each node and operand position that only passes one along.
    """

    def __init__(self, graph: Graph) -> None:
        self.variable_of: dict[Value, Node] = {}
        self.writes: dict[Node, list[Node]] = {node: [] for node in graph.find(*VARIABLES, nested=True)}
        self.handing_on: set[tuple[Node, int]] = set()
        self._owner = {nested: node for node in graph.walk() for nested in node.graphs} if graph.nested else {}
        self._entangled: dict[Node, Value] = {}
        writers = [node for node in graph.find(is_write, nested=True) if node.inputs]
        for node in writers:
            if (root := self._root(node.inputs[0])).op == CONST:
                self.writes[root] = []
        for variable in self.writes:
            self._spread(variable)
        for node in writers:
            if node.inputs[0] in self.variable_of:
                self.writes[self.variable_of[node.inputs[0]]].append(node)

    def check_unambiguous(self, even_if_unwritten: bool = False) -> None:
        """Declines if a write may go to one of several variables."""
        if any(even_if_unwritten or self.writes[variable] for variable in self._entangled):
            value = next(iter(self._entangled.values()))
            raise Decline(f"'{value.label}' is one of several variables, depending on the data")

    def read_variable(self, value: Value) -> Node | None:
        """The variable whose contents a tensor holds."""
        while value not in self.variable_of and (value.node.op == READ or value.node.op in HANDING_ON):
            value = value.node.inputs[0]
        return self.variable_of.get(value)

    def is_moving_average(self, write: Node) -> bool:
        """Whether a write is `v -= (v - x) * rate` or `v = v * decay + x * rate`."""
        if write.op not in DECREMENTS and write.op not in ASSIGNS:
            return False
        variable = self.variable_of.get(write.inputs[0])
        step = handed_on(write.inputs[1]).node
        inner = [handed_on(value).node for value in step.inputs]
        if write.op in DECREMENTS:
            terms = [node for node in inner if node.op == "tf.Sub" and step.op == "tf.Mul"]
        else:
            terms = inner if step.op in ADDS and all(node.op == "tf.Mul" for node in inner) else []
        return variable is not None and any(self.read_variable(x) is variable for node in terms for x in node.inputs)

    def _root(self, value: Value) -> Node:
        while True:
            node = value.node
            if node.op in HANDING_ON or is_write(node.op):
                value = node.inputs[0]
            elif node.graph in self._owner and value in node.graph.inputs:
                owner = self._owner[node.graph]
                value = owner.inputs[node.graph.inputs.index(value) + (owner.op == "if")]
            else:
                return node

    def _spread(self, variable: Node) -> None:
        pending, seen = [variable.output], {variable.output}
        while pending:
            value = pending.pop()
            if (first := self.variable_of.setdefault(value, variable)) is not variable:
                self._entangled.update(dict.fromkeys((first, variable), value))
            is_resource = variable.op == RESOURCE or value.dtype == "resource"
            for alias in self._aliases(value, is_resource):
                if alias not in seen:
                    seen.add(alias)
                    pending.append(alias)

    def _aliases(self, value: Value, is_resource: bool) -> Iterator[Value]:
        for user, slot in value.uses:
            if results := _handed_on_as(user, slot, is_resource):
                self.handing_on.add((user, slot))
                yield from results
        graph = value.node.graph
        if is_resource and graph in self._owner:
            owner = self._owner[graph]
            for position in (position for position, output in enumerate(graph.outputs) if output is value):
                yield owner.outputs[position]
                yield from (nested.inputs[position] for nested in owner.graphs if owner.op == "while")


def _handed_on_as(user: Node, slot: int, is_resource: bool) -> Sequence[Value]:
    """The tensors that stand for a variable because one operand of a node does."""
    if user.op == "tf.Snapshot" and not is_resource:
        return ()
    if user.op == "tf.IdentityN":
        return [user.outputs[slot]]
    if user.op in _JOINING or (user.op in ENTERS and not user.attrs.get("is_constant")):
        return user.outputs[:1] if is_resource or user.op.startswith("tf.Ref") else ()
    if slot == 0 and (user.op in HANDING_ON or (is_write(user.op) and not is_resource)):
        return user.outputs
    if user.graphs and is_resource:
        return [nested.inputs[slot - (user.op == "if")] for nested in user.graphs]
    return ()


def handed_on(value: Value) -> Value:
    """A tensor where it is computed, behind the nodes that only hand it on."""
    while value.node.op in HANDING_ON:
        value = value.node.inputs[0]
    return value


def share_predicates(graph: Graph) -> None:
    """A condition on a variable reads it anew for each Switch. Let those that wait for the same nodes read it once."""
    shared: dict[tuple[Value, frozenset[Node]], Value] = {}
    for node in graph.find(*SWITCHES) if graph.find(*VARIABLES) else ():
        source, leaders = node.inputs[1], node.after
        while source.node.op in IDENTITIES or source.node.op == READ:
            leaders += source.node.after
            source = source.node.inputs[0]
        if handed_on(source).node.op in VARIABLES:
            key = source, frozenset(leaders)
            if key not in shared:
                shared[key] = add_node(node, "tf.Snapshot", [node.inputs[1]], [node.inputs[1].type]).output
                for before in node.after:
                    graph.add_order(before, shared[key].node)
            graph.set_input(node, 1, shared[key])
