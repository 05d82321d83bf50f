"""Hub ops in terms of other hub ops, for targets that lack them."""

from surgery.rewrite import Pass, passes_in

from . import (
    activations,
    arithmetic,
    broadcasting,
    composition,
    convolutions,
    element_types,
    finishing,
    functions,
    gathering,
    indexing,
    joining,
    logic,
    matrices,
    narrowing,
    pooling,
    rearranging,
    reductions,
    rounding,
    slicing,
    tensorflow_opencv,
    tensorflow_spellings,
    windows,
)  # fmt: skip

PASSES: list[Pass] = passes_in(
    composition, narrowing, element_types, arithmetic, rounding, functions, activations, logic, broadcasting, slicing,
    joining, rearranging, gathering, indexing, reductions, matrices, windows, convolutions, pooling, finishing,
    tensorflow_spellings, tensorflow_opencv,
)  # fmt: skip
