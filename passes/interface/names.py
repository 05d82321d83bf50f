"""Finding the tensor that the user means."""

from __future__ import annotations

import shlex

from surgery.ext import Graph, Model, UsageError, Value, did_you_mean


class Names:
    """The tensors of one graph, by their own names and by signature keys."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self._model = model
        self._graph = graph
        self._inputs = {value.label: value for value in graph.inputs}
        self._outputs = dict(zip(graph.output_names, graph.outputs))
        self.output_keys: dict[str, str] = {}
        for signature in (own for own in model.signatures if model.graphs[own.graph] is graph):
            self.output_keys.update(signature.outputs)
            for table, keys in ((self._inputs, signature.inputs), (self._outputs, signature.outputs)):
                table.update({key: table[name] for key, name in keys.items() if name in table and key not in table})
        for name, edit in graph.edited_ports.items():  # flags use the old names
            for table in (self._inputs, self._outputs):
                table.update(dict.fromkeys(edit.old_names, table[name]) if name in table else {})

    def _tensors(self, like: str | None = None) -> dict[str, Value]:
        """All of them, or only those that may be called `like`, which is far quicker in a large graph."""
        values = [
            value
            for node in self._graph.nodes
            for value in node.outputs
            if (like is None or value.name == like or node.name in like) and not value.is_absent
        ]
        by_node = {value.node.name: value for value in values if value.index == 0 and self._model.dialect == "tf"}
        return by_node | {value.label: value for value in values}

    def find(self, name: str, as_output: bool = False) -> Value | None:
        first, second = (self._outputs, self._inputs) if as_output else (self._inputs, self._outputs)
        spellings = [name] if self._model.dialect == "onnx" else [name, name.removesuffix(":0"), f"{name}:0"]
        for spelling in spellings:
            if found := first.get(spelling) or self._tensors(spelling).get(spelling) or second.get(spelling):
                return found
        return None

    def require(self, name: str, flag: str) -> Value:
        if value := self.find(name, as_output=flag == "--outputs"):
            return value
        node_name = name.rpartition(":")[0] or name
        if node := next((node for node in self._graph.nodes if node.name == node_name), None):
            detail = f" The node '{node_name}' is a {node.op}, with {len(node.outputs)} results."
        else:
            known = [*self._inputs, *self._outputs, *self._tensors()]
            endings = [other for other in known if other.endswith(f"/{name}")]
            detail = f" Did you mean '{endings[0]}'?" if endings else did_you_mean(name, _likely(name, known))
        raise UsageError(f"{flag}: the tensor '{name}' was not found in the model.{detail}")

    def require_input(self, name: str, flag: str) -> Value:
        value = self.find(name)
        if value in self._graph.inputs:
            return value
        if value is not None:
            raise UsageError(f"{flag}: '{name}' is not an input; to make it one, add --inputs {shlex.quote(name)}")
        listed = ", ".join(value.label for value in self._graph.inputs) or "none"
        hint = did_you_mean(name, self._inputs)
        raise UsageError(f"{flag}: the input '{name}' was not found in the model.{hint} Its inputs are: {listed}")


def _likely(name: str, known: list[str]) -> list[str]:
    """Comparing spellings is slow, so in a large graph only the names nearest in letters are compared."""
    letters = set(name)
    return sorted(known, key=lambda other: abs(len(other) - len(name)) + len(letters ^ set(other)))[:2000]
