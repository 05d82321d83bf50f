"""Loops, branches, lists and state."""

from surgery.rewrite import Pass, passes_in

from . import (
    branches,
    carried,
    dense_lists,
    idle_state,
    spliced_rows,
    state_to_io,
    tensor_arrays,
    tflite_variables,
    unroll,
)

PASSES: list[Pass] = passes_in(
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
