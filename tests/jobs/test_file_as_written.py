"""The file that `fix` writes is held to the target, and to the original's numbers."""

import pytest

import surgery
from surgery import formats
from surgery.testing import f32, one_op


def write_instead(monkeypatch, model):
    contents = b"".join(formats.serialize(model, "tflite"))
    monkeypatch.setattr(formats, "serialize", lambda *arguments: [contents])


def test_an_op_that_the_writer_brings_in_is_refused(tmp_path, monkeypatch):
    write_instead(monkeypatch, one_op("tfl.SQUARE", f32(1, 4)))
    with pytest.raises(surgery.Refusal, match="as it was written"):
        surgery.fix(one_op("tf.Square", f32(1, 4)), tmp_path / "out.tflite", target="nnapi-1.0")
    assert list(tmp_path.iterdir()) == []


def test_numbers_that_the_writer_changes_are_a_mismatch(tmp_path, monkeypatch):
    write_instead(monkeypatch, one_op("tfl.LOGISTIC", f32(1, 4)))
    with pytest.raises(surgery.VerificationError, match="No pass caused it"):
        surgery.fix(one_op("tf.Tanh", f32(1, 4)), tmp_path / "out.tflite", target="tflite")
    assert list(tmp_path.iterdir()) == []
