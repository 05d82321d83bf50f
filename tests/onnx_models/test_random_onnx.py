"""Random ONNX graphs, repaired unverified. Each gives ONNX Runtime's numbers in the real runtime, or is refused."""

import os

import numpy as np
import pytest
from onnx_models.random_onnx import random_model
from support import require, run_in

import surgery

SEEDS = range(int(os.environ.get("SURGERY_RANDOM_GRAPHS", 60)))


def is_repaired(seed, target, runtime, leaves_open=False):
    proto, inputs = random_model(seed, leaves_open)
    try:
        result = surgery.fix(proto, target=target, verify="off")
    except surgery.Refusal:
        return False
    # The optimizer would round the data that meets quantized weights.
    wanted = run_in("onnxruntime-unoptimized", proto, inputs)
    for got, want in zip(run_in(runtime, result.to_bytes(), inputs), wanted, strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(0.1, np.abs(want).max()))
    return True


@pytest.mark.parametrize(
    ("target", "runtime", "leaves_open", "share"),
    [
        ("tflite", "litert", False, 0.95),
        ("tflite", "litert", True, 0.9),
        ("onnx-11", "onnxruntime-1.10", False, 0.95),
        ("opencv-onnx", "opencv-onnx", False, 0.95),
    ],
)
def test_random_graphs_keep_their_numbers(target, runtime, leaves_open, share):
    require(runtime)
    repaired = 0
    for seed in SEEDS:
        try:
            repaired += is_repaired(seed, target, runtime, leaves_open)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert repaired >= share * len(SEEDS)
