"""The call by which a pass sees the model at work on the user's data."""

from __future__ import annotations

from collections.abc import Callable

from ..ir import Array, Model, Value
from ..rewrite import Context


def run_on_data(
    model: Model, context: Context, *observers: Callable[[Value, Array], Array | None], most: int | None = None
) -> list[list[list[Array]]]:
    """Run a model in NumPy on the samples of `--data` that are not kept for measuring, once for each observer.

    An observer sees each input and each array that a node computes, in loops too, and may return one to take its place.
    With `most`, only that many samples are run, and their outputs are returned: by observer, then by sample.
    """
    from ..verification import calibration  # few jobs need it, and it is slow to import

    return calibration.run_on_data(model, context, observers, most)
