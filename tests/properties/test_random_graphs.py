"""Real TensorFlow on a random graph, against the real runtime on its repair: equal, or refused.

For a long run, which keeps the graphs for the next:

    SURGERY_RANDOM_GRAPHS=1000 SURGERY_GRAPH_CACHE=../graphs pytest -s tests/properties/test_random_graphs.py
"""

import os

import numpy as np
import pytest
from properties.recorded import recorded
from support import assert_close, require, run_in, run_many

import surgery
from surgery.runtimes import RUNTIMES, RuntimeFailure
from surgery.targets import load_target, target_names
from surgery.testing import build_model, f32, weights

COUNT = int(os.environ.get("SURGERY_RANDOM_GRAPHS", 30))
# The NPUs take no float graph, and the GPU has tests of its own.
TARGETS = [name for name in target_names() if not name.startswith(("ethos", "litert-gpu"))]
TARGETS += ["tflite-2.7", "tflite-2.11", "onnxruntime-1.10"]
NO_WHEEL = ["tflite-micro-2022"]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return os.environ.get("SURGERY_GRAPH_CACHE") or tmp_path_factory.mktemp("graphs")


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
    fetched = sample.outputs if target.format == "pb" else None
    for actual, (_, wanted) in zip(run_many(target.runtime, result.to_bytes(), feeds, fetched), runs, strict=True):
        for got, want in zip(actual, wanted, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(1, np.abs(want).max()))
    return True


@pytest.mark.parametrize("name", TARGETS)
def test_a_repair_is_equal_or_refused(name, cache):
    """Where the runtime is missing, the graphs run in its stand-in before the test is skipped."""
    ran, faults = 0, []
    for seed in range(4 * COUNT):
        try:
            ran += assert_equal_or_refused(recorded(seed, cache), name)
        except (AssertionError, RuntimeFailure) as error:
            ran, faults = ran + 1, [*faults, f"seed {seed}: {' '.join(str(error).split())[:300]}"]
        if ran == COUNT:
            break
    print(f"{name}: {ran} of {seed + 1} graphs were repaired and run, {len(faults)} wrongly")
    assert not faults, "\n".join(faults)
    assert ran == COUNT
    if RUNTIMES[runtime := load_target(name).runtime].adapter and runtime not in NO_WHEEL:
        require(runtime)


def test_a_square_after_a_pool_to_one_pixel_keeps_its_shape_in_onnx():
    def squared(b, x):
        pooled = b.op("tf.MaxPool", x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
        return b.op("tf.Square", b.op("tf.Tanh", pooled))

    x = weights(2, 2, 2, 3)
    result = surgery.fix(build_model([f32(2, 2, 2, 3)], squared), target="onnx", verify="off")
    assert_close(run_in("onnxruntime", result.to_bytes(), [x]), [np.tanh(x.max((1, 2), keepdims=True)) ** 2])
