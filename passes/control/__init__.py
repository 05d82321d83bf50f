"""Loops, branches, lists and state."""

from surgery.rewrite import Pass, passes_in

from . import (
    branches,
    carried,
    dense_lists,
    functions,
    idle_state,
    ordering,
    spliced_rows,
    state_to_io,
    structure,
    tensor_arrays,
    tflite_variables,
    unroll,
    variables,
)

PASSES: list[Pass] = passes_in(
    functions,
    variables,
    structure,
    ordering,
    tflite_variables,
    tensor_arrays,
    carried,
    idle_state,
    state_to_io,
    branches,
    unroll,
    dense_lists,
    spliced_rows,
)
