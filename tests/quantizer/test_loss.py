"""The request is checked, faults cannot pass as rounding, and the loss is told truly."""

import numpy as np
import pytest
from quantizer.networks import classifier, dense, error_of, quantized, samples
from workbench.commands import surgery_command

import surgery
from surgery.ext import Phase, rule
from surgery.runtimes import Worker
from surgery.testing import build_model, f32
from surgery.verification.calibration import divide


@pytest.fixture
def files(tmp_path):
    surgery.save(classifier(), tmp_path / "model.tflite")
    np.savez(tmp_path / "data.npz", **samples(classifier(), 50))
    return "fix", tmp_path / "model.tflite", "-o", tmp_path / "out.tflite", "--data", tmp_path / "data.npz"


def test_the_loss_is_printed_and_in_the_json(files):
    out = surgery_command(*files, "--quantize", "int8").out
    assert "on 10 samples kept out of the calibration" in out
    assert "top label changed in" in out
    assert "Layers whose rounding costs most" in out
    verification = surgery_command(*files, "--quantize", "int8", "--json").json["verification"]
    assert (verification["status"], verification["target_ran"]) == ("verified", True)
    assert 0 < verification["loss"]["outputs"][0]["error"] == verification["error"] < 0.03


def test_past_the_tolerance_no_file_is_written(files):
    outcome = surgery_command(*files, "--quantize", "int8", "--tolerance", "0.0001")
    assert outcome.status == 1
    assert "0.01% is allowed" in outcome.err
    assert "--quantize int16" in outcome.err
    assert not files[3].exists()


def test_the_loss_is_that_on_the_samples_that_calibration_never_saw():
    model = classifier()
    data, spared = samples(model, 40), list(divide(40, is_stream=False).measuring)
    data["image"][spared] *= 4
    with pytest.raises(surgery.VerificationError) as caught:
        quantized(model, data=data)
    unverified = quantized(model, data=data, verify="off")
    assert caught.value.verdict.error == pytest.approx(
        error_of(unverified, model, {"image": data["image"][spared]}), 0.01
    )


def test_a_few_samples_both_calibrate_and_measure():
    verdict = quantized(classifier(), data=samples(classifier(), 5)).verdict
    assert (verdict.loss.samples, verdict.loss.held_out) == (5, False)
    assert any("fewer than 20 samples" in warning for warning in verdict.warnings)


def test_a_slightly_wrong_repair_does_not_pass_as_rounding():
    @rule("skew", "tf.Tanh", phase=Phase.FUSE)
    def skew(node, b):
        return b.op("tf.Mul", b.op("tfl.LOGISTIC", b.op("tf.Mul", node.inputs[0], 2)), 2.01)

    model = build_model([f32(1, 8)], lambda b, x: b.op("tf.Add", b.op("tf.Tanh", x), 200))
    with pytest.raises(surgery.VerificationError, match="before quantization"):
        quantized(model, passes=[skew])


def test_a_slightly_wrong_kernel_does_not_pass_as_rounding(monkeypatch):
    collect = Worker.collect

    def one_element_off(worker):
        series = collect(worker)
        for array in (array for runs in series for arrays in runs for array in arrays if array.shape == (1, 24)):
            array[0, 0] ^= 4
        return series

    monkeypatch.setattr(Worker, "collect", one_element_off)
    with pytest.raises(surgery.VerificationError, match=r"FULLY_CONNECTED '.*' is off by [345] steps"):
        quantized(classifier())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"quantize": "int8"}, r"numpy\.savez\('data.npz', \*\*\{'image': samples\}\)"),
        ({"quantize": "int4"}, "must be one of"),
        ({"quantize": True}, "must be one of"),
        ({"quantize": "weights", "format": "pb"}, r"needs a \.tflite"),
        ({"quantize": "weights", "passes": "none"}, "--passes none"),
        ({"quantize": "int8", "data": {"picture": np.zeros(3)}}, "no array 'image'"),
        ({"quantize": "int8", "data": {"image": np.zeros((4, 7))}}, "has the shape"),
        ({"port_types": {"image": "int4"}}, "can become"),
    ],
)
def test_a_wrong_request_is_explained(flags, message):
    with pytest.raises(surgery.UsageError, match=message):
        surgery.fix(classifier(), **flags)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_data_that_is_not_finite_is_refused(bad):
    model = build_model([f32(1, 8)], lambda b, x: dense(b, x, 4))
    data = samples(model, 10)
    data["input_0"][3, 0, 2] = bad
    with pytest.raises(surgery.UsageError, match=r"sample 3 .* 'input_0'"):
        quantized(model, data=data)
