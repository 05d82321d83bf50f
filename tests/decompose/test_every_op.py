"""Every sample on every kind of target: it is either refused, or gives the right numbers in a real runtime."""

import runpy
from functools import cache
from pathlib import Path

import pytest
from decompose.checking import run_repaired
from decompose.repairing import FIRST_SAMPLES, repair_sample
from decompose.samples import FAMILIES, SAMPLES
from support import assert_close, evaluate

ROOT = Path(__file__).parents[2]
TARGETS = ["tflite", "tflite-micro", "nnapi-1.0", "nnapi-1.2", "tf-mobile"]


def is_ordinary(model):
    """Whether nothing about a model's inputs and outputs is a reason to refuse it."""
    ports = (*model.graph.inputs, *model.graph.outputs)
    return all(
        value.dtype == "float32" and value.rank in (1, 2, 3, 4) and None not in value.shape[1:] for value in ports
    )


@cache
def prepared(position):
    return SAMPLES[position].model()


@cache
def recorded(position, batch):
    inputs = SAMPLES[position].inputs(batch)
    return inputs, evaluate(prepared(position), inputs)


def is_worth_trying(position, name):
    """A target with few types would refuse most of the others, and slowly."""
    model = prepared(position)
    if any(node.is_quantized for node in model.walk()):
        return name in ("tflite", "tflite-micro", "nnapi-1.0")
    return name in ("tflite", "tflite-micro", "nnapi-1.2", "tf-mobile") or is_ordinary(model)


def check(position, target):
    model, first = prepared(position), FIRST_SAMPLES[SAMPLES[position].op]
    context, refusal = repair_sample(position, target)
    if refusal:
        # LiteRT takes everything, and the others every ordinary form of an op that docs/ops.md promises.
        is_promised = is_ordinary(model) and is_ordinary(prepared(first)) and not repair_sample(first, target).refusal
        assert target != "tflite", refusal
        assert not is_promised, refusal
        return
    inputs, expected = recorded(position, 1 if context.target.static_shapes else 2)
    assert_close(run_repaired(model, context, inputs), expected, 2e-3 if expected[0].dtype == "float16" else 1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("target", TARGETS)
def test_samples_keep_their_numbers(target, family):
    members = set(map(id, FAMILIES[family]))
    for position, sample in enumerate(SAMPLES):
        if id(sample) in members and is_worth_trying(position, target):
            try:
                check(position, target)
            except Exception as error:
                error.add_note(f"sample {position}, {sample.op}")
                raise


def test_the_op_table_is_current():
    page = runpy.run_path(str(ROOT / "tools" / "op_table.py"))["page"]()
    assert (ROOT / "docs" / "ops.md").read_text() == page, "run: python tools/op_table.py"
