"""Every sample on every kind of target: it is either refused, or gives the right numbers in a real runtime."""

import runpy
from pathlib import Path

import pytest
from decompose.checking import run_repaired
from decompose.repairing import FIRST_SAMPLES, HANDFUL, repair_sample, variant
from decompose.samples import FAMILIES, SAMPLES
from support import assert_close, evaluate

ROOT = Path(__file__).parents[2]
TARGETS = [
    "tflite",
    "tflite-micro",
    "nnapi-1.0",
    "nnapi-1.2",
    "armnn",
    "armnn-parser",
    "tf-mobile",
    "opencv",
    "handful",
]


def is_ordinary(model):
    """Whether nothing about a model's inputs and outputs is a reason to refuse it."""
    ports = (*model.graph.inputs, *model.graph.outputs)
    return all(value.dtype == "float32" and 1 <= value.rank <= 4 and None not in value.shape[1:] for value in ports)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", TARGETS)
def test_samples_keep_their_numbers(name, family):
    target = variant("tflite-micro", "ops", HANDFUL) if name == "handful" else name
    for position, sample in enumerate(SAMPLES):
        if not any(sample is member for member in FAMILIES[family]):
            continue
        model, label = sample.model(), f"sample {position}, {sample.op}"
        if name not in ("tflite", "tflite-micro", "nnapi-1.2", "tf-mobile") and not is_worth_trying(position, model):
            continue
        if name == "tf-mobile" and any(node.is_quantized for node in model.walk()):
            continue
        context, refusal = repair_sample(position, target)
        if refusal:
            assert name != "tflite", f"{label}: {refusal}"
            must_follow = (
                name != "opencv" and is_ordinary(model) and is_ordinary(SAMPLES[FIRST_SAMPLES[sample.op]].model())
            )
            assert not must_follow or repair_sample(FIRST_SAMPLES[sample.op], target).refusal, f"{label}: {refusal}"
            continue
        inputs = sample.inputs(batch=1 if context.target.static_shapes else 2)
        expected = evaluate(model, inputs)
        try:
            assert_close(
                run_repaired(model, context, inputs), expected, 2e-3 if expected[0].dtype == "float16" else 1e-5
            )
        except Exception as error:
            error.add_note(label)
            raise


def is_worth_trying(position, model):
    """The targets with few types would only refuse the rest."""
    is_quantized = any(value.type.quant for value in model.graph.inputs)
    return (
        position in FIRST_SAMPLES.values()
        or is_ordinary(model)
        or (is_quantized and model.graph.outputs[0].dtype == "uint8")
    )


def test_the_op_table_is_current():
    page = runpy.run_path(str(ROOT / "tools" / "op_table.py"))["page"]()
    assert (ROOT / "docs" / "ops.md").read_text() == page, "run: python tools/op_table.py"
