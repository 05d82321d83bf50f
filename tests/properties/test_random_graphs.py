"""Real TensorFlow on a random graph, against the real runtime on its repair: equal, or refused.

For a long run: pytest tests/properties --hypothesis-profile thorough
"""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties.random_graphs import make_sample
from support import assert_close, run_in, run_many

import surgery
from surgery.targets import load_target
from surgery.testing import build_model, f32, weights

TARGETS = [
    "tflite",
    "tflite-2.7",
    "tflite-micro",
    "nnapi-1.0",
    "nnapi-1.2",
    "armnn",
    "armnn-parser",
    "tf-mobile",
    "opencv",
    "onnx",
]


def assert_equal_or_refused(sample, name):
    """Returns whether the graph was repaired. Verification is off, so that it cannot hide a wrong repair."""
    target = load_target(name)
    try:
        result = surgery.fix(sample.model, target=target, outputs=sample.outputs, verify="off")
    except surgery.Refusal:
        assert name != "tflite", "LiteRT can express every one of these graphs"
        return False
    is_open = not target.static_shapes and not any("fixed batch" in note.text for note in result.notes)
    runs = [*sample.runs, *([sample.resized] if sample.resized and is_open else [])]
    ports = [value.label for value in result.model.graph.inputs]
    feeds = [{port: inputs[port.removesuffix(":0")] for port in ports} for inputs, _ in runs]
    runtime = target.runtime or "tensorflow"
    fetched = sample.outputs if target.format == "pb" else None
    for actual, (_, wanted) in zip(run_many(runtime, result.to_bytes(), feeds, fetched), runs, strict=True):
        for got, want in zip(actual, wanted, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(1, np.abs(want).max()))
    return True


@given(st.integers(0, 2**32))
def test_a_repair_is_equal_or_refused(seed):
    with tempfile.TemporaryDirectory() as folder:
        sample = make_sample(seed, Path(folder))
        repaired = [name for name in TARGETS if assert_equal_or_refused(sample, name)]
    assert "tflite" in repaired


def test_a_square_after_a_pool_to_one_pixel_keeps_its_shape_in_onnx():
    def squared(b, x):
        pooled = b.op("tf.MaxPool", x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
        return b.op("tf.Square", b.op("tf.Tanh", pooled))

    x = weights(2, 2, 2, 3)
    result = surgery.fix(build_model([f32(2, 2, 2, 3)], squared), target="onnx", verify="off")
    assert_close(run_in("onnxruntime", result.to_bytes(), [x]), [np.tanh(x.max((1, 2), keepdims=True)) ** 2])
