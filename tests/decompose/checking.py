"""Holds a repaired model, in its target's real runtime, against the original in the evaluator."""

from support import assert_close, evaluate, run_in

from surgery.testing import op_counts

from .repairing import repair


def run_repaired(model, context, inputs):
    kept = {value.label for value in context.model.graph.inputs}
    arrays = [array for array, value in zip(inputs, model.graph.inputs, strict=True) if value.label in kept]
    return run_in(context.target.runtime, context.model, arrays)


def assert_runs(model, target, inputs, tolerance=1e-5):
    """Returns the context of the repair, and how often each op occurs afterwards, by its name without a dialect."""
    context, refusal = repair(model, target)
    assert not refusal, refusal
    assert_close(run_repaired(model, context, inputs), evaluate(model, inputs), tolerance)
    return context, {op.rpartition(".")[2]: count for op, count in op_counts(context.model).items()}
