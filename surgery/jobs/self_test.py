"""Records one run of a model, for a board to repeat: inputs, the outputs that they give, and how close is right."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import Refusal
from ..ir import INTEGERS, Array, Model, Value
from ..limits import Limits
from ..runtimes import Call, CannotEvaluate, EvaluationError, Evaluator, RuntimeFailure, RuntimeUnavailable, Worker
from ..verification.pairing import pair
from ..verification.samples import INTEGER_RANGES, OTHER_STYLES, STANDARD, Sampler

# Libraries and chips round differently. These allow for that, and are far below what a wrong kernel does.
_FLOAT_SHARE = 1e-3  # of an output's largest value
_STEPS = 4  # of an 8-bit tensor
_STYLES = (STANDARD, *OTHER_STYLES[:2])


class Recording(NamedTuple):
    """Each output may be off by its tolerance, in the units that it is stored in."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]
    tolerances: Sequence[float]


def record(model: Model, contents: bytes, worker: Worker, limits: Limits) -> Recording:
    """The first run of a fresh model, on the generated input whose outputs tell most: a saturated one proves little."""
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.dtype not in (*INTEGERS, "bool", "float32"):
            raise Refusal(f"C++ has no plain type for {value.dtype}")
    pairing = pair(model, model, {})
    sampler = Sampler(model, pairing.before[0], pairing.after[0], {}, limits)
    shapes = tuple(value.static_shape() for value in model.graph.inputs)
    fault = "its outputs are not finite"
    for integers in INTEGER_RANGES if sampler.has_integers else (None,):
        runs = []
        for style in _STYLES:
            inputs = sampler.draw(shapes, style, integers)
            try:
                outputs = _run(model, contents, worker, inputs)
            except (RuntimeFailure, CannotEvaluate, EvaluationError) as failure:
                fault = str(failure)
                break
            runs += [(inputs, outputs)] if all(np.isfinite(output).all() for output in outputs) else []
        if runs:
            inputs, outputs = max(runs, key=lambda run: sum(np.unique(output).size for output in run[1]))
            return Recording(inputs, outputs, [_tolerance(*each) for each in zip(model.graph.outputs, outputs)])
    raise Refusal(f"no generated input runs: {fault}")


def _run(model: Model, contents: bytes, worker: Worker, inputs: Sequence[Array]) -> Sequence[Array]:
    with suppress(RuntimeUnavailable):
        return worker.run(contents, [Call(inputs, output_names=model.graph.output_names)])[0]
    return Evaluator(model).run(inputs)


def _tolerance(value: Value, array: Array) -> float:
    if array.dtype.kind != "f":
        return _STEPS * 256 ** (array.itemsize - 1) if value.is_quantized else 0
    return max([_FLOAT_SHARE * float(np.abs(array).max(initial=0)), *_rounding(value)])


def _rounding(value: Value) -> Iterator[float]:
    """How far a float may be off for the quantized tensors that it was last made from."""
    pending, seen = [value], {value}
    for made in pending:
        for operand in made.node.inputs:
            if operand.const is None and operand.type.quant is not None:
                yield max(operand.type.quant.scale) * _STEPS * (256 if operand.dtype == "int16" else 1)
            elif operand not in seen:
                seen.add(operand)
                pending.append(operand)
