"""Whatever is repaired for `litert-gpu` runs whole in the accelerator, and gives the CPU's numbers."""

import random

import numpy as np
import pytest
from decompose.repairing import repair, repair_sample
from decompose.samples import FAMILIES, SAMPLES
from gpu.forms import REFUSED, WRONG, graph
from gpu.random_models import draw, random_model
from support import assert_close, evaluate, run_in

from surgery.targets import load_target
from surgery.testing import f32, op_counts

FORMS = WRONG | REFUSED
SEEDS = 120
# The forms whose repair may add more than 5 ops.
SPELT_OUT = {"computed power": 14, "constant update": 20, "response normalization": 7}


def inputs_for(model):
    return [draw(random.Random(seed), value.type) for seed, value in enumerate(model.graph.inputs)]


def assert_right_on_the_gpu(model, inputs, expected):
    context, refusal = repair(model, "litert-gpu")
    assert not refusal
    assert_close(run_in("litert-gpu", context.model, inputs), expected, 2e-4)
    return context.model


@pytest.mark.parametrize("name", FORMS)
def test_the_form_is_illegal(name):
    target = load_target("litert-gpu")
    assert any(target.objection(node, final=True) for node in FORMS[name].walk() if node.inputs)


@pytest.mark.parametrize("name", FORMS)
def test_the_form_is_repaired(device, name):
    inputs = inputs_for(FORMS[name])
    repaired = assert_right_on_the_gpu(FORMS[name], inputs, evaluate(FORMS[name], inputs))
    assert op_counts(repaired).total() <= op_counts(FORMS[name]).total() + SPELT_OUT.get(name, 5)


def test_an_input_that_is_an_output_is_copied(device):
    model = graph(lambda b, x: [x, b.op("tfl.NEG", x)], f32(2, 3))
    (x,) = inputs_for(model)
    assert_right_on_the_gpu(model, [x], [x, -x])


def test_what_the_gpu_takes_is_left_alone():
    def gates(b, x):
        first, second = b.emit("tfl.SPLIT", b.const(1), x, num_splits=2)
        return [y := b.op("tfl.MUL", b.op("tfl.TANH", first), b.op("tfl.LOGISTIC", second)), b.op("tfl.NEG", y)]

    model = graph(gates, f32(1, 8))
    assert op_counts(repair(model, "litert-gpu").context.model) == op_counts(model)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_op(device, family):
    firsts = {sample.op: sample for sample in reversed(FAMILIES[family])}
    for position, sample in enumerate(SAMPLES):
        if firsts.get(sample.op) is sample and not (outcome := repair_sample(position, "litert-gpu")).refusal:
            model, inputs = sample.model(), sample.inputs(1)
            if len(outcome.context.model.graph.inputs) < len(inputs):
                continue  # it is a constant
            expected = evaluate(model, inputs)
            try:
                assert_close(run_in("litert-gpu", outcome.context.model, inputs), expected, 5e-4)
            except Exception as error:
                error.add_note(f"sample {position}, {sample.op}")
                raise


def test_random_models(device, request):
    """For a long run, add `--hypothesis-profile thorough`."""
    is_thorough = request.config.getoption("hypothesis_profile", None) == "thorough"
    for seed in range(25 * SEEDS if is_thorough else SEEDS):
        model, inputs = random_model(seed)
        expected = evaluate(model, inputs)
        if all(np.abs(array).max() > 0.01 for array in expected):  # so that a share of the largest is a fair measure
            try:
                assert_right_on_the_gpu(model, inputs, expected)
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
