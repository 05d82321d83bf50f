"""Collects the NodeDefs of a graph that is being written, and knows what TF1 control flow asks of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...ir import Array, dtype_name
from .. import wire
from .encoding import Encoded, encode_constant, encode_op, node_def
from .naming import Names, reference
from .reader import NODE
from .signatures import op_signature


class Tensor(NamedTuple):
    node: str
    port: int
    dtype: str


@dataclass
class Scope:
    """The top level, a branch, or the condition or body of a loop.

    A node runs whenever its inputs arrive. One that has none, or only `invariants` of the loop, would run outside its
    branch or once too often, so it is made to wait for the `pivot`. Reads and writes of state wait for `gate`.
    """

    prefix: str = ""
    pivot: str | None = None
    invariants: set[Tensor] = field(default_factory=set)
    gate: Sequence[str] = ()
    depth: int = 0

    def nested(self, prefix: str, pivot: str, invariants: set[Tensor] | None = None, gate: Sequence[str] = ()) -> Scope:
        return Scope(f"{prefix}/", pivot, invariants or set(), gate, self.depth + 1)


class Emitter:
    """`pieces` are the file so far. An array among them stands for its raw bytes."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.pieces: list[bytes | memoryview | Array] = []
        self._ops: set[str] = set()

    def write(
        self, scope: Scope, op: str, name: str, inputs: Sequence[Tensor], after: Sequence[str], encoded: Encoded
    ) -> list[Tensor]:
        """Write a node under a name that has been reserved for it."""
        if scope.pivot is not None and scope.invariants.issuperset(inputs):
            after = [*after, scope.pivot]
        references = [reference(tensor.node, tensor.port) for tensor in inputs]
        if after:
            references += [f"^{leader}" for leader in dict.fromkeys(after)]
        trailing = 0 if encoded.content is None else encoded.content.nbytes
        self.pieces.append(wire.delimited(NODE, node_def(name, op, references, encoded.fields), trailing))
        if encoded.content is not None:
            self.pieces.append(encoded.content)
        self._ops.add(op)
        return [Tensor(name, port, dtype) for port, dtype in enumerate(encoded.dtypes)]

    def copy(self, op: str, encoded: memoryview) -> None:
        """Write a NodeDef as it was read."""
        self.pieces += [wire.header(NODE, len(encoded)), encoded]
        self._ops.add(op)

    def named(
        self, scope: Scope, op: str, name: str, /, *inputs: Tensor, after: Sequence[str] = (), **attrs: Any
    ) -> list[Tensor]:
        """Write a node of the writer's own, under a reserved name."""
        return self.write(scope, op, name, inputs, after, encode_op(op, [tensor.dtype for tensor in inputs], attrs))

    def op(
        self, scope: Scope, op: str, owner: str, /, *inputs: Tensor, after: Sequence[str] = (), **attrs: Any
    ) -> list[Tensor]:
        """Write a node of the writer's own, named after the one that it serves."""
        return self.named(scope, op, self.names.fresh(f"{owner}/{op}"), *inputs, after=after, **attrs)

    def effect(
        self, scope: Scope, op: str, owner: str, /, *inputs: Tensor, after: Sequence[str] = (), **attrs: Any
    ) -> str:
        """As `op`, for a node without results. Returns its name, for others to wait for."""
        name = self.names.fresh(f"{owner}/{op}")
        self.named(scope, op, name, *inputs, after=after, **attrs)
        return name

    def constant(self, scope: Scope, owner: str, array: Array, dtype: str | None = None) -> Tensor:
        encoded = encode_constant(array, dtype or dtype_name(array))
        return self.write(scope, "Const", self.names.fresh(f"{owner}/Const"), (), (), encoded)[0]

    def scalar(self, scope: Scope, owner: str, tensor: Tensor, rank: int | None) -> Tensor:
        """A tensor of one element, as the scalar that Switch and LoopCond insist on."""
        if rank == 0:
            return tensor
        return self.op(scope, "Reshape", owner, tensor, self.constant(scope, owner, np.zeros(0, np.int32)))[0]

    def newest_version(self, wanted: int) -> int:
        """The highest GraphDef version, up to `wanted`, that still has every op that was written."""
        signatures = filter(None, map(op_signature, self._ops))
        return min([wanted, *(signature.removed_in - 1 for signature in signatures if signature.removed_in)])
