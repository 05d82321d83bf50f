"""Finds the arena in the real TFLite Micro by trying sizes: the figure that it reports is too small to load."""

from __future__ import annotations

from pathlib import Path

from ..process import RuntimeFailure, RuntimeUnavailable, Worker, Workers

_STEP = 256
_LARGEST = 1 << 30


def arena_size(model: Path | bytes) -> int:
    """The smallest multiple of 256 bytes in which the model loads and runs here, with the reference kernels.

    Raises `RuntimeFailure`, with the runtime's message, if it runs in no arena.
    """
    with Workers() as workers:
        return smallest_arena(workers["tflite-micro"], model)


def smallest_arena(worker: Worker, model: Path | bytes, too_small: int = 0) -> int:
    def fits(size: int) -> bool:
        try:
            worker.try_arena(model, size)
        except RuntimeFailure as failure:
            if size >= _LARGEST or isinstance(failure, RuntimeUnavailable):
                raise
            return False
        return True

    too_small = too_small // _STEP * _STEP
    enough = too_small + (1 << 20)
    while not fits(enough):
        too_small, enough = enough, min(enough * 32, _LARGEST)
    while enough - too_small > _STEP:
        middle = (too_small + enough) // 2 // _STEP * _STEP
        too_small, enough = (too_small, middle) if fits(middle) else (middle, enough)
    return enough
