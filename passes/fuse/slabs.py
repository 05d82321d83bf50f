"""Memory for many new weights at once."""

from __future__ import annotations

import numpy as np

from surgery.ext import Array

_SLAB, _WORTH_IT, _ALIGNMENT = 16 << 20, 256 << 10, 64  # bytes


class Slabs:
    """Cuts arrays out of large blocks. Those get huge pages, and so fill five times as fast as arrays of their own."""

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)

    def empty_like(self, array: Array) -> Array:
        if not (_WORTH_IT <= array.nbytes <= _SLAB and array.flags.c_contiguous):
            return np.empty_like(array)
        if array.nbytes > self._free.size:
            self._free = np.empty(_SLAB, np.uint8)
        taken, self._free = self._free[: array.nbytes], self._free[array.nbytes + -array.nbytes % _ALIGNMENT :]
        return taken.view(array.dtype).reshape(array.shape)
