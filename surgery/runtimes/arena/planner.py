"""Lays buffers out as TFLite Micro's greedy planner does, so that two share bytes only if never alive together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from .layout import Operator, Subgraph, Tensor, aligned

_SPAN = 32  # steps to a bucket of the index that finds the buffers alive at some time


@dataclass(eq=False, slots=True)
class Buffer:
    """A tensor, or an operator's scratch, and the first and last step at which it is alive."""

    bytes: int
    tensor: Tensor | None
    maker: Operator | None = None
    first: int = -1
    last: int = -1
    offset: int | None = None


class Timeline:
    """The buffers in Micro's order, and the operator of each step. A subgraph's steps lie within its caller's."""

    def __init__(self, subgraphs: Sequence[Subgraph], scratch: Callable[[Operator], Sequence[int]]) -> None:
        self._subgraphs = subgraphs
        self._tensors = {
            tensor: Buffer(aligned(tensor.bytes), tensor, offset=tensor.offset)
            for subgraph in subgraphs
            for tensor in subgraph.tensors
            if tensor.bytes and not tensor.is_constant and (tensor.offset is not None or not tensor.is_variable)
        }
        self._scratch = [
            [[Buffer(aligned(size), None, op) for size in scratch(op)] for op in subgraph.operators]
            for subgraph in subgraphs
        ]
        self.steps: list[Operator | None] = []
        self._visit(0)
        self.buffers = [*self._tensors.values(), *(one for ops in self._scratch for some in ops for one in some)]

    def _visit(self, index: int) -> None:
        subgraph = self._subgraphs[index]
        self.steps.append(None)
        self._touch(self._of(subgraph.inputs))
        for op, scratch in zip(subgraph.operators, self._scratch[index]):
            self.steps.append(op)
            results = self._of(op.outputs)
            for buffer in results:
                buffer.maker = op
            self._touch([*results, *scratch])
            for called in op.calls:
                self._visit(called)
            self._touch([*self._of([*op.inputs.values()]), *results, *scratch])
        self._touch(self._of(subgraph.outputs))

    def _of(self, tensors: Sequence[Tensor]) -> list[Buffer]:
        return [self._tensors[tensor] for tensor in tensors if tensor in self._tensors]

    def _touch(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            buffer.last = len(self.steps) - 1
            if buffer.first < 0:
                buffer.first = buffer.last

    def alive(self) -> list[int]:
        """The bytes that are alive at each step."""
        changes = [0] * (len(self.steps) + 1)
        for buffer in self.buffers:
            if buffer.first >= 0:
                changes[buffer.first] += buffer.bytes
                changes[buffer.last + 1] -= buffer.bytes
        return list(accumulate(changes))[:-1]


def place(buffers: Sequence[Buffer]) -> int:
    """Give each buffer the lowest offset that is free for its whole life, largest first. Returns the bytes spanned."""
    placed: defaultdict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
    end = 0
    # Those with a prescribed offset come first. Of two of one size, the later does.
    for buffer in sorted(buffers, key=lambda buffer: (buffer.offset is not None, buffer.bytes))[::-1]:
        first, last, offset = buffer.first, buffer.last, buffer.offset
        buckets = [placed[number] for number in range(first // _SPAN, last // _SPAN + 1)]
        if offset is None:
            offset = 0
            rivals = {other for bucket in buckets for other in bucket if other[2] <= last and first <= other[3]}
            for start, stop, _, _ in sorted(rivals):
                if start - offset >= buffer.bytes:
                    break
                offset = max(offset, stop)
        for bucket in buckets:
            bucket.append((offset, offset + buffer.bytes, first, last))
        end = max(end, offset + buffer.bytes)
    return end
