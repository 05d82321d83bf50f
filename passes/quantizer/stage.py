"""The pass that `--quantize` runs."""

from __future__ import annotations

from surgery.ext import Context, Model, Phase, graph_pass

from ..order import Quantize


@graph_pass("quantize", Phase.QUANTIZE, priority=Quantize.ROUNDING)
def quantize(model: Model, context: Context) -> None:
    """With --quantize, round a model to 8 or 16 bits, in the forms that the target runs."""
    from .steps import run_steps  # a dozen modules that other jobs do without

    run_steps(model, context)
