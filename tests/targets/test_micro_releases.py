"""TFLite Micro's targets, held against the interpreter of each year. Today's stands in for one that is missing."""

from functools import cache

import numpy as np
import pytest
from decompose.repairing import repair
from support import evaluate, run_in
from support.builtin_samples import forms, sample
from support.micro_samples import samples
from tflite_dialect.making import inputs_for

from surgery.targets import load_target

# Each target, and the oldest interpreter that can be installed for it.
RUNTIME_OF = {f"tflite-micro-{year}": f"tflite-micro-{max(year, 2023)}" for year in range(2022, 2027)}
RUNTIME_OF["tflite-micro"] = "tflite-micro"
NEXT = dict(zip(RUNTIME_OF, list(RUNTIME_OF)[1:]))
# What no repair reaches: numbers that are quantized as int32, and bools that the oldest kernels cannot read.
BEYOND_REPAIR = ("to int32", "int32 to", "CAST bool", "SELECT_V2", "LOGICAL_OR rank")


@cache
def cases():
    found = [(name, model, inputs_for(model)) for name, model in samples()]
    for type_name, rank in (("qint16", 4), ("float32", 5)):
        found += [(f"{form} {type_name}", *sample(form, type_name, rank)) for form in forms(rank)]
    return found


def takes(target, model):
    return load_target(target).objection(model.graph.outputs[0].node, final=True) is None


def assert_right(name, runtime, original, model, inputs):
    output = original.graph.outputs[0]
    for got, want in zip(run_in(runtime, model, inputs), evaluate(original, inputs), strict=True):
        steps = {"int8": 2, "uint8": 2, "int16": 200}.get(output.dtype, 1) if output.is_quantized else 0
        margin = 1e-4 * np.abs(want).max() if want.dtype.kind == "f" else steps
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=margin, err_msg=name)


@pytest.mark.parametrize("target", list(RUNTIME_OF)[1:])
def test_what_a_year_takes_is_right_in_its_interpreter(target):
    """Each year runs what it is the first to take, and a share of the rest. The oldest and the newest run all."""
    before = next(older for older, newer in NEXT.items() if newer == target)
    stride = 1 if target in ("tflite-micro-2023", "tflite-micro") else 5
    taken = [case for case in cases() if takes(target, case[1])]
    taken = [case for place, case in enumerate(taken) if place % stride == 0 or not takes(before, case[1])]
    assert len(taken) > 100
    for name, model, inputs in taken:
        assert_right(name, RUNTIME_OF[target], model, model, inputs)


@pytest.mark.parametrize("target", RUNTIME_OF)
def test_what_a_year_is_the_last_to_refuse_is_repaired(target):
    repaired = 0
    for name, model, inputs in cases():
        is_new = takes(NEXT[target], model) if target in NEXT else not name.endswith(("qint16", "float32"))
        if is_new and not takes(target, model) and not any(words in name for words in BEYOND_REPAIR):
            context, refusal = repair(model, target)
            assert not refusal or "rank" in name, f"{name}: {refusal}"
            if not refusal:
                assert_right(name, RUNTIME_OF[target], model, context.model, inputs)
                repaired += 1
    assert repaired > 10


@pytest.mark.parametrize("target", NEXT)
def test_a_year_keeps_every_limit_of_the_next(target):
    """Its `checks` and `quirks` replace the inherited ones, so one could be dropped unseen."""
    older, newer = load_target(target), load_target(NEXT[target])
    assert older.quirks >= newer.quirks
    for op, limits in newer.definition.limits.items():
        assert set(older.definition.limits[op].get("checks", ())) >= set(limits.get("checks", ())), op
    assert all(takes(newer.name, model) for _, model, _ in cases() if takes(target, model))
