"""ONNX Runtime's optimizer aborts if a branch reads a dequantized and reshaped tensor from outside."""

import numpy as np
import pytest
from onnx_models.making import parsed

import surgery

TEXT = """g (int8[2,3] x, bool c) => (float[6] y) {
    d = DequantizeLinear (x, s, z)
    r = Reshape (d, shape)
    y = If <then_branch = t () => (float[6] a) { a = Neg (r) }, else_branch = e () => (float[6] b) { b = Abs (r) }> (c)
}"""


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_a_real_runtime_still_verifies(target):
    source = parsed(TEXT, opset=21, s=np.float32(0.1), z=np.int8(1), shape=np.array([6]))
    verdict = surgery.fix(source, target=target).verdict
    assert verdict.status == "verified"
    assert verdict.runtimes[0].startswith("ONNX Runtime")
