"""The size of TFLite Micro's tensor arena: computed from the file, or found in the real runtime."""

from .chips import CHIPS, kernels_of
from .search import arena_size
from .total import Arena, Held, compute_arena, confirmed_arena

__all__ = ["CHIPS", "Arena", "Held", "arena_size", "compute_arena", "confirmed_arena", "kernels_of"]
