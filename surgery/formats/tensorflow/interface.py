"""Gives a written graph's inputs and outputs their names. In TensorFlow a tensor is named by its node and its port."""

from __future__ import annotations

from collections.abc import Sequence

from ...errors import Refusal
from ...ir import INPUT, Graph, Node, Value
from .emitter import Emitter, Scope, Tensor
from .naming import node_and_port, reference

Ports = dict[int, Value]


def _grouped(names: Sequence[str], values: Sequence[Value]) -> dict[str, Ports]:
    groups: dict[str, Ports] = {}
    for name, value in zip(names, values, strict=True):
        node, port = node_and_port(name)
        if groups.setdefault(node, {}).setdefault(port, value) is not value:
            raise Refusal(f"Two of the model's inputs and outputs would both be named '{reference(node, port)}'.")
    return groups


class Interface:
    """`reserved` holds the nodes whose names the interface dictates. Other names need an Identity or IdentityN."""

    def __init__(self, out: Emitter, graph: Graph, outputs_wait: bool) -> None:
        self._out = out
        self.reserved: dict[Node, str] = {}
        self._inputs = _grouped([value.label for value in graph.inputs], graph.inputs)
        self._outputs: dict[str, Ports] = {}
        named = [*(value.label for value in graph.inputs), *graph.output_names]
        for name, ports in _grouped(named, [*graph.inputs, *graph.outputs]).items():
            out.names.fresh(name)
            node = next(iter(ports.values())).node
            is_one_node = all(value.node is node and value.index == port for port, value in ports.items())
            if name in self._inputs:
                if ports != self._inputs[name]:
                    raise Refusal(f"An input and an output of the model would both come from a node named '{name}'.")
                if is_one_node:
                    self.reserved[node] = name
                    del self._inputs[name]
            elif is_one_node and not (outputs_wait or node.op == INPUT or node.graphs or node in self.reserved):
                self.reserved[node] = name
            else:
                self._outputs[name] = ports

    def name_inputs(self, tensors: dict[Value, Tensor]) -> None:
        """A Placeholder has only port 0, so an input named `x:1` passes through an IdentityN, where it can be fed."""
        for name, ports in self._inputs.items():
            forwarded = self._forward(name, ports, tensors, ())
            tensors.update({value: forwarded[port] for port, value in ports.items()})

    def name_outputs(self, tensors: dict[Value, Tensor], after: Sequence[str]) -> None:
        for name, ports in self._outputs.items():
            self._forward(name, ports, tensors, after)

    def _forward(self, name: str, ports: Ports, tensors: dict[Value, Tensor], after: Sequence[str]) -> list[Tensor]:
        last = max(ports)
        operands = [tensors[ports.get(port, ports[last])] for port in range(last + 1)]
        return self._out.named(Scope(), "IdentityN" if last else "Identity", name, *operands, after=after)
