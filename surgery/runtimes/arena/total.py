"""Adds up the arena: the planned buffers at its head, and Micro's records of the model at its tail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...errors import ModelError
from ...ir.inference import MALFORMED
from ..process import RuntimeFailure, RuntimeUnavailable, Worker
from ..registry import RUNTIMES
from .chips import kernels_of
from .kernels import OLD_LIBRARIES, OWN_DATA, Kernels, needs_of
from .layout import Operator, Subgraph, Tensor, aligned, read_subgraphs
from .planner import Buffer, Timeline, place
from .search import smallest_arena

_LAST_OLD_YEAR = 2023
# The sizes of Micro's records on a 64-bit host.
_ALLOCATOR = 480 + 48  # and what aligning the records may waste
_SUBGRAPH, _OPERATOR, _TENSOR, _SCRATCH_HANDLE, _VARIABLE = 24, 64, 24, 8, 40
_FULL_TENSOR, _QUANTIZATION, _POINTER = 64, 32, 8
# While the model loads, these lie where the buffers will be.
_REQUEST, _SPARE_REQUESTS, _LIFETIME, _PLANNER_ENTRY = 16, 12, 32, 40
_REOPENED = 2 * (_FULL_TENSOR + _QUANTIZATION)  # many kernels open their input and their result once more


class Held(NamedTuple):
    """A buffer that is alive at the peak. `name` may be empty; `origin` says what made it, such as "CONV_2D result"."""

    name: str
    origin: str
    type: str
    bytes: int


@dataclass(frozen=True)
class Arena:
    """`size` bytes hold the model, and `buffers` of them are tensors and scratch. The rest is bookkeeping and state.

    `peak` has the buffers alive while `peak_op` runs, largest first. `unknown_ops` have kernels whose needs are not
    counted. `is_confirmed` says that the real runtime ran the model in the arena for its own kernels.
    """

    size: int
    buffers: int
    operators: int
    peak_op: str
    peak: tuple[Held, ...]
    chip: str | None = None
    unknown_ops: tuple[str, ...] = ()
    is_confirmed: bool = False
    steps: tuple[tuple[str, int], ...] = ()  # each operator in turn, and the bytes of the buffers alive as it runs


def compute_arena(contents: bytes, chip: str | None = None, runtime: str | None = None) -> Arena:
    """The arena that a .tflite file needs with a chip's kernels, or with the reference ones. It runs nothing.

    `runtime` is a target's, such as "tflite-micro-2022".
    """
    release = RUNTIMES[runtime].release if runtime and runtime in RUNTIMES else ""
    is_old = release.isdecimal() and int(release) <= _LAST_OLD_YEAR
    kernels = [kernels_of(chip), OLD_LIBRARIES if is_old else {}]
    try:
        return replace(_add_up(read_subgraphs(contents), kernels), chip=chip)
    except (*MALFORMED, RecursionError) as error:
        raise ModelError(f"the arena cannot be worked out, since an operator is malformed: {error!r}") from error


def confirmed_arena(contents: bytes, chip: str | None, worker: Worker, runtime: str | None = None) -> Arena:
    """As `compute_arena`, and tried once in the real TFLite Micro. What that needs beyond the figure is added.

    Without the runtime, the figure stays unconfirmed. Raises `RuntimeFailure` if the model runs in no arena.
    """
    arena = compute_arena(contents, chip, runtime)
    reference = compute_arena(contents).size
    try:
        try:
            worker.try_arena(contents, reference)
            missing = 0
        except RuntimeUnavailable:
            raise
        except RuntimeFailure:
            missing = smallest_arena(worker, contents, too_small=reference) - reference
    except RuntimeUnavailable:
        return arena
    return replace(arena, size=arena.size + missing, unknown_ops=(), is_confirmed=True)


def _add_up(subgraphs: Sequence[Subgraph], kernels: Sequence[Kernels]) -> Arena:
    operators = [op for subgraph in subgraphs for op in subgraph.operators]
    tensors = [tensor for subgraph in subgraphs for tensor in subgraph.tensors]
    timeline = Timeline(subgraphs, lambda op: needs_of(op, kernels).scratch)
    scratch = sum(buffer.tensor is None for buffer in timeline.buffers)
    records = _ALLOCATOR + _SUBGRAPH * len(subgraphs) + _TENSOR * len(tensors) + _SCRATCH_HANDLE * scratch
    records += sum(_OPERATOR + needs_of(op, kernels).kept for op in operators)
    state = sum(aligned(t.bytes) for t in tensors if t.is_variable and t.offset is None) + _resources(operators)
    head = place(timeline.buffers)
    ports = sum(
        aligned(_POINTER * len(side)) + sum(map(_full_record, side))
        for side in (subgraphs[0].inputs, subgraphs[0].outputs)
    )
    planning = _POINTER * len(subgraphs) + _LIFETIME * (len(tensors) + scratch) + _PLANNER_ENTRY * len(timeline.buffers)
    preparing = max((_opened(op) * (1 + needs_of(op, kernels).reopens) for op in operators), default=0)
    loading = _REQUEST * (scratch + _SPARE_REQUESTS) + max(aligned(planning) + state, preparing + _REOPENED)
    load = timeline.alive()
    step = load.index(max(load))
    alive = sorted((b for b in timeline.buffers if b.first <= step <= b.last), key=lambda buffer: -buffer.bytes)
    running = next((op for op in reversed(timeline.steps[: step + 1]) if op), None)
    return Arena(
        size=aligned(records) + aligned(max(head + ports + state, loading)),
        buffers=head,
        operators=len(operators),
        peak_op=running.name if running else "",
        peak=tuple(map(_held, alive)),
        steps=tuple((op.name, count) for op, count in zip(timeline.steps, load) if op),
        unknown_ops=tuple(dict.fromkeys(op.name for op in operators if op.name not in OWN_DATA)),
    )


def _full_record(tensor: Tensor) -> int:
    """Only ports, and the operands of the kernel that is preparing, have more than the short record."""
    return _FULL_TENSOR + (_QUANTIZATION + aligned(4 * (tensor.scales - 1), 8) if tensor.scales else 0)


def _opened(op: Operator) -> int:
    return sum(map(_full_record, [*op.inputs.values(), *op.outputs]))


def _resources(operators: Sequence[Operator]) -> int:
    """The table of resource variables, and their contents."""
    names = {
        op.outputs[0]: (op.options.get("container"), op.options.get("shared_name"))
        for op in operators
        if op.name == "VAR_HANDLE"
    }
    sizes = {names.get(op.inputs[0]): op.inputs[1].bytes for op in operators if op.name == "ASSIGN_VARIABLE"}
    table = 32 + aligned(_VARIABLE * len(set(names.values()))) if names else 0
    return table + sum(map(aligned, sizes.values()))


def _held(buffer: Buffer) -> Held:
    tensor, maker = buffer.tensor, buffer.maker
    if tensor is None:
        return Held("", f"{maker.name if maker else ''} scratch", "", buffer.bytes)
    type = f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]"
    return Held(tensor.name, f"{maker.name} result" if maker else "input", type, buffer.bytes)
