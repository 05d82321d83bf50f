"""Random TensorFlow graphs, quantized: close to TensorFlow in the real runtime, or refused.

For a long run: pytest tests/quantizer/test_random_quantized.py --hypothesis-profile thorough
"""

import tempfile

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties.recorded import recorded
from support import run_many

import surgery


def assert_close_or_refused(sample, target, mode):
    """Returns whether a file was written. It is calibrated and measured on the runs that TensorFlow recorded."""
    data = {name: np.stack([inputs[name] for inputs, _ in sample.runs]) for name in sample.runs[0][0]}
    try:
        result = surgery.fix(sample.model, target=target, outputs=sample.outputs, quantize=mode, data=data)
    except surgery.Refusal:
        return False
    except surgery.VerificationError as error:
        assert getattr(error.verdict, "loss", None), error  # only the loss may stand in the way
        return False
    ports = [value.label for value in result.model.graph.inputs]
    feeds = [[inputs[port.removesuffix(":0")] for port in ports] for inputs, _ in sample.runs]
    actual = run_many("litert" if target == "tflite" else target, result.to_bytes(), feeds)
    for got, wanted in zip(zip(*actual), zip(*(outputs for _, outputs in sample.runs)), strict=True):
        assert np.shape(got) == np.shape(wanted)
        assert np.linalg.norm(np.subtract(got, wanted)) <= 0.1001 * (np.linalg.norm(wanted) or 1) + 1e-6
    return True


@given(st.integers(0, 2**32), st.sampled_from(["tflite", "tflite-micro"]), st.sampled_from(["int8", "int16"]))
def test_a_quantized_graph_is_close_or_refused(seed, target, mode):
    with tempfile.TemporaryDirectory() as folder:
        assert_close_or_refused(recorded(seed, folder), target, mode)


def test_a_branch_that_gives_floats_may_round_inside(tmp_path):
    assert assert_close_or_refused(recorded(349, tmp_path), "tflite", "int8")


def test_the_coarse_table_of_a_16_bit_rsqrt_counts_as_loss(tmp_path):
    assert assert_close_or_refused(recorded(476, tmp_path), "tflite", "int16")
