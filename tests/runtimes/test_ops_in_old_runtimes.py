"""The op samples in the runtimes that `.ci/runtimes` installs: what a target lets through must run, and be right."""

import numpy as np
import pytest
from decompose.checking import run_repaired
from decompose.repairing import repair_sample
from decompose.samples import SAMPLES
from support import assert_close, evaluate, require, run_in
from support.builtin_samples import forms, sample

import surgery
from surgery.runtimes import RuntimeFailure
from surgery.targets import load_target
from surgery.testing import f32, one_op, weights

BUILTIN_TARGETS = ["tflite-2.7", "tflite-2.11", "armnn-parser", "tflite-micro-2023"]
TARGETS = [*BUILTIN_TARGETS, "opencv", "onnxruntime-1.10"]  # test_every_op.py has tf-mobile


def assert_no_faults(cases, check, at_least):
    """`check` says whether it ran a case. All faults are listed, since one cause often has many."""
    ran, faults = 0, []
    for label, case in cases:
        try:
            ran += check(case)
        except (AssertionError, RuntimeFailure) as error:
            faults.append(f"{label}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)
    assert ran >= at_least


@pytest.mark.parametrize("name", TARGETS)
def test_each_op_is_repaired_rightly_or_refused(name):
    require(load_target(name).runtime)

    def check(position):
        context, refusal = repair_sample(position, name)
        if refusal:
            return False
        model, is_fixed = SAMPLES[position].model(), context.target.static_shapes or context.fixes_batch
        inputs = SAMPLES[position].inputs(1 if is_fixed else 2)
        expected = evaluate(model, inputs)
        assert_close(run_repaired(model, context, inputs), expected, 2e-3 if expected[0].dtype == "float16" else 1e-4)
        return True

    assert_no_faults([(f"sample {at}, {item.op}", at) for at, item in enumerate(SAMPLES)], check, at_least=100)


@pytest.mark.parametrize("name", BUILTIN_TARGETS)
def test_each_builtin_that_is_accepted_runs_and_is_right(name):
    target = load_target(name)
    require(target.runtime)

    def check(case):
        try:
            model, inputs = sample(*case)
        except ValueError:
            return False  # the op means nothing for this type
        if target.objection(model.graph.outputs[0].node, final=True):
            return False
        for got, want in zip(run_in(target.runtime, model, inputs), evaluate(model, inputs), strict=True):
            np.testing.assert_allclose(got.astype(float), want.astype(float), atol=3 if case[1] == "qint8" else 1e-4)
        return True

    kinds = [("float32", 4), ("float32", 6), ("qint8", 4), ("int32", 4), ("bool", 2)]
    cases = [(form, type_name, rank) for type_name, rank in kinds for form in forms(rank)]
    assert_no_faults([(case, case) for case in cases], check, at_least=30)


@pytest.mark.parametrize("reverse", [False, True])
def test_an_exclusive_sum_of_one_element_is_zero_in_old_onnx_runtime(reverse):
    require("onnxruntime-1.10")
    model = one_op("tf.Cumsum", f32(None, 1), -1, exclusive=True, reverse=reverse)
    repaired = surgery.fix(model, target="onnxruntime-1.10", verify="off").to_bytes()
    assert_close(run_in("onnxruntime-1.10", repaired, [weights(3, 1)]), [np.zeros((3, 1), np.float32)])
