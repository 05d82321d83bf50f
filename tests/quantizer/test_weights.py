"""`--quantize weights` and `float16`."""

import numpy as np
import pytest
from quantizer.networks import classifier, dense, error_of, types_of

import surgery
from surgery.testing import build_model, f32, weights


@pytest.mark.parametrize(
    ("mode", "dtype", "share", "limit"), [("weights", "int8", 0.45, 0.02), ("float16", "float16", 0.62, 0.001)]
)
@pytest.mark.parametrize("target", ["tflite", "tflite-2.7"])
def test_weights_are_stored_small_and_need_no_data(target, mode, dtype, share, limit):
    model = classifier()
    result = surgery.fix(model, target=target, quantize=mode)
    assert result.verdict.status == "verified"
    assert any("made-up inputs" in warning for warning in result.verdict.warnings)
    assert {type.dtype for type in types_of(result, "tfl.DEQUANTIZE", 0)} == {dtype}
    assert result.size_after < share * surgery.fix(model, verify="off").size_after
    assert 0 < error_of(result, model) < limit


@pytest.mark.parametrize("mode", ["weights", "float16"])
def test_packed_weights_are_a_valid_input(mode):
    packed = surgery.fix(classifier(), quantize=mode, verify="off")
    again = surgery.fix(packed, quantize="weights")
    assert {type.dtype for type in types_of(again, "tfl.DEQUANTIZE", 0)} == {"int8"}
    assert error_of(again, classifier()) < 0.02


@pytest.mark.parametrize("target", ["tflite-micro", "ethos-u55"])
def test_a_microcontroller_is_told_to_use_int8(target):
    with pytest.raises(surgery.Refusal, match="--quantize int8"):
        surgery.fix(classifier(), target=target, quantize="weights")


def test_weights_that_float16_cannot_hold_stay_as_they_are_and_are_named():
    def body(b, x):
        return b.op("tfl.MUL", dense(b, x, 64), np.full(64, 1e6, np.float32) + weights(64)[:, None])

    model = build_model([f32(1, 16)], body)
    result = surgery.fix(model, quantize="float16")
    assert any("weights of MUL" in note.text for note in result.notes)
    assert error_of(result, model) < 0.001
