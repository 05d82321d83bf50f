"""ONNX Runtime's optimizer aborts if a branch reads a dequantized and reshaped tensor from outside."""

import numpy as np
import pytest
from onnx_models.making import parsed
from support import assert_close, run_in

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


ENDINGS = {
    "a branch": TEXT[TEXT.index("r = ") : -1],
    "an output": "r = Reshape (d, shape) y = Neg (r)",
    "two moves": "t = Transpose (d) u = Transpose (t) r = Reshape (u, shape) y = Neg (r)",
    "a named type": "n = Neg (d) q = QuantizeLinear <output_dtype = 3> (n, s, z) e = DequantizeLinear (q, s, z)"
    "a = Abs (e) r = Reshape (a, shape) y = Neg (r)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_repaired_file_runs_with_the_optimizer(ending):
    text = TEXT[: TEXT.index("r = ")] + ENDINGS[ending] + "}"
    source = parsed(text, opset=21, s=np.float32(0.5), z=np.int8(1), shape=np.array([6]))
    result, x = surgery.fix(source, target="onnx"), np.int8([[1, 2, 3], [4, 5, 6]])
    assert result.verdict.runtimes[1] == "ONNX Runtime"
    assert_close(run_in("onnxruntime", result.to_bytes(), [x, np.array(True)])[0], np.arange(6, dtype="f") / -2)
