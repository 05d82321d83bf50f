"""An app gets XNNPACK by default, so a file that fails in it must not pass in silence."""

import numpy as np
import pytest

import surgery
from surgery.testing import build_model, f32, weights


def second_stage(b, crops):
    brightness = b.op("tf.Mean", crops, [1, 2, 3])
    chosen = b.op("tf.GatherNd", crops, b.op("tf.Where", b.op("tf.Greater", brightness, 0.0)))
    features = b.op("tf.Conv2D", chosen, weights(3, 3, 2, 4), strides=(1, 1, 1, 1), padding="VALID")
    pooled = b.op("tf.MaxPool", features, ksize=(1, 2, 2, 1), strides=(1, 2, 2, 1), padding="SAME")
    return b.op("tf.MatMul", b.reshape(pooled, [-1, 16]), weights(16, 3))


@pytest.mark.parametrize("finds_nothing", [False, True])
def test_a_failure_in_the_default_delegate_is_a_warning(finds_nothing):
    bright = np.abs(weights(3, 6, 6, 2))
    data = np.stack([bright, 2 * bright, -bright if finds_nothing else bright])
    verdict = surgery.fix(build_model([f32(3, 6, 6, 2)], second_stage), target="tflite", data=data).verdict
    assert verdict.status == "verified"
    assert any("XNNPACK, fails on the given data" in warning for warning in verdict.warnings) == finds_nothing
