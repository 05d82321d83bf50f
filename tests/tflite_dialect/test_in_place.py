"""LiteRT overwrites a shared tensor through a RESHAPE, unless it is copied."""

import numpy as np
import pytest
from support import assert_close, run_in

import surgery
from surgery.testing import build_model, f32, weights

X = weights(2, 3)


def reused_after_a_reshape(first):
    def body(b, x):
        shared = first(b, b.op("tfl.SIN", x))
        scaled = b.op("tfl.MUL", b.op("tfl.RESHAPE", shared, [6]), np.float32([2]))
        return b.op("tfl.CONCATENATION", b.op("tfl.RESHAPE", b.op("tfl.COS", scaled), [2, 3]), shared, axis=0)

    return build_model([f32(2, 3)], body)


@pytest.mark.parametrize("target", ["tflite", "nnapi-1.2"])
def test_the_shared_tensor_survives(target):
    model = reused_after_a_reshape(lambda b, x: b.op("tfl.ADD", x, np.float32([1])))
    shared = np.sin(X) + 1
    result = surgery.fix(model, target=target, verify="off")
    assert_close(run_in("litert", result.to_bytes(), [X]), [np.concatenate([np.cos(2 * shared), shared])])


def test_nothing_is_copied_where_litert_sees_the_other_reader():
    result = surgery.fix(reused_after_a_reshape(lambda b, x: b.op("tfl.TANH", x)), target="tflite")
    assert result.ops_after["CONCATENATION"] == 1
