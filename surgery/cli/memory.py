"""Prints what a model takes of a device's memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..jobs.memory import Memory
from .terminal import format_bytes, heading, plural, table

if TYPE_CHECKING:
    from ..runtimes.arena import Arena

_SHOWN = 5
_LONGEST_NAME = 60


def arena_rows(memory: Memory | None) -> list[list[str]]:
    """The summary's row for the arena, if the target has one."""
    arenas = [side.arena for side in (memory.before, memory.after) if side and side.arena] if memory else []
    if not arenas:
        return []
    kernels = f"the kernels of {arenas[-1].chip}" if arenas[-1].chip else "the reference kernels"
    return [["arena", f"{' -> '.join(map(_figure, arenas))}, with {kernels}"]]


def say_memory(memory: Memory | None, is_repaired: bool) -> None:
    """For `check`: the figures of the model as it is, and if it `is_repaired`, those of the result."""
    if memory is None:
        return
    if not is_repaired:
        memory = Memory(memory.before)
    heading("Memory, before and after the repair" if memory.after else "Memory")
    sizes = [format_bytes(side.size) for side in (memory.before, memory.after) if side]
    table([["size", " -> ".join(sizes)], *arena_rows(memory)])
    say_peak(memory)


def say_peak(memory: Memory | None) -> None:
    arena = (memory.after or memory.before).arena if memory else None
    if arena is None or not arena.peak or (arena.unknown_ops and memory and not memory.after):
        return
    heading(f"Alive at the arena's peak, while {arena.peak_op} runs")
    rows = [[f"{held.bytes:,}", held.type, held.origin, _shortened(held.name)] for held in arena.peak[:_SHOWN]]
    if rest := arena.peak[_SHOWN:]:
        rows.append([f"{sum(held.bytes for held in rest):,}", "", f"{len(rest):,} more", ""])
    rows.append([f"{arena.size - arena.buffers:,}", "", f"bookkeeping of {plural(arena.operators, 'operator')}", ""])
    table(rows, right=[0])


def _figure(arena: Arena) -> str:
    """In full, since it goes into the firmware's source."""
    return f"{'at least ' if arena.unknown_ops else ''}{arena.size:,} B"


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."
