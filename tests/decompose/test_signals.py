"""Audio front ends and complex numbers, on targets with few or no complex ops."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support import assert_close, evaluate, run_in

import surgery
from surgery.testing import build_model, f32, i32, one_op, op_counts, weights


def spectrum(b, x, length=16):
    return b.op("tf.RFFT", x, [length])


def filtered(b, x):
    response = (weights(9) + 1j * weights(9, seed=1)).astype(np.complex64)
    return b.op("tf.IRFFT", b.op("tf.Mul", b.op("tf.Conj", spectrum(b, x)), response), [16])


def from_polar(b, x):
    z = b.op("tf.Mul", b.op("tf.Exp", b.op("tf.Complex", 0.0, x)), b.cast(x, "complex64"))
    z = b.op("tf.IFFT", b.transpose(b.op("tf.RealDiv", z, np.array(2 + 1j, np.complex64)), [0, 2, 1]))
    return b.op("tf.Imag", b.op("tf.Sub", z, b.op("tf.Sum", z, [1], keep_dims=True)))


def speech(b, x):
    power = b.op("tf.AudioSpectrogram", b.reshape(x, [-1, 2]), window_size=30, stride=8, magnitude_squared=True)
    return b.op(
        "tf.Mfcc", power, 8000, filterbank_channel_count=4, dct_coefficient_count=3, upper_frequency_limit=3500.0
    )


FRONT_ENDS = {
    **{f"size {n}": lambda b, x, n=n: b.op("tf.ComplexAbs", spectrum(b, x, n)) for n in (16, 37, 400, 2048)},
    "two axes": lambda b, x: b.op("tf.IRFFT2D", b.op("tf.Square", b.op("tf.RFFT2D", x, [4, 15])), [4, 15]),
    "filter": filtered,
    "polar": from_polar,
    "speech": speech,
}


@pytest.mark.parametrize(
    ("target", "runtime"), [("tflite", "litert"), ("tflite-micro", "tflite-micro"), ("onnx", "onnxruntime")]
)
@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_front_end_keeps_its_numbers(name, target, runtime):
    model, x = build_model([f32(2, 3, 20)], FRONT_ENDS[name]), weights(2, 3, 20)
    result = surgery.fix(model, None, target=target, verify="off")
    assert_close(run_in(runtime, result.to_bytes(), [x]), evaluate(model, [x]), 1e-4)


def test_litert_keeps_its_own_transform():
    result = surgery.fix(build_model([f32(None, 20)], FRONT_ENDS["size 2048"]), None, target="tflite")
    assert op_counts(result.model)["tfl.RFFT2D"] == 1
    assert result.verdict.status == "verified"


def test_a_long_transform_has_small_constants():
    model = build_model([f32(1, 4096)], lambda b, x: b.op("tf.ComplexAbs", spectrum(b, x, 4096)))
    assert surgery.fix(model, None, target="tflite-micro").size_after < 50_000


def test_a_complex_output_is_refused_where_the_target_has_no_such_type():
    with pytest.raises(surgery.Refusal, match="RFFT"):
        surgery.fix(build_model([f32(1, 16)], spectrum), None, target="tflite-micro")


def test_the_custom_ops_of_litert_mean_what_they_compute_there():
    def front_end(b, x):
        sizes = {"window_size": 60, "stride": 20, "magnitude_squared": True}
        limits = {"lower_frequency_limit": 20.7, "upper_frequency_limit": 3500.9}
        bands = {"filterbank_channel_count": 6, "dct_coefficient_count": 4, **limits}
        power = b.op("custom.AudioSpectrogram", x, options=bytes(flexbuffers.Dumps(sizes)))
        return b.op("custom.Mfcc", power, [8000], options=bytes(flexbuffers.Dumps(bands)))

    model, x = build_model([f32(200, 1)], front_end), weights(200, 1)
    result = surgery.fix(model, None, target="tflite-micro", verify="off")
    assert_close(run_in("tflite-micro", result.to_bytes(), [x]), run_in("litert", model, [x]), 1e-4)


@pytest.mark.parametrize(
    ("op", "target"),
    [("Add", "tflite"), ("Add", "tflite-micro"), ("Sub", "tflite"), ("Max", "tflite"), ("Min", "tflite")],
)
def test_a_scatter_combines_repeated_indices(op, target):
    model = one_op(f"tf.TensorScatter{op}", f32(4, 3, 2), i32(5, 2), f32(5, 2))
    inputs = [weights(4, 3, 2), np.array([[0, 1], [3, 2], [0, 1], [1, 0], [0, 1]], np.int32), weights(5, 2)]
    result = surgery.fix(model, None, target=target, verify="off")
    assert_close(
        run_in(target.replace("tflite", "litert", target == "tflite"), result.to_bytes(), inputs),
        evaluate(model, inputs),
    )


MOVES = {
    "transpose": lambda b, z: b.transpose(z, [1, 0, 2]),
    "slice": lambda b, z: b.op("tf.Slice", z, [0, 1, 0], [1, 2, 2]),
    "select": lambda b, z: b.op("tf.SelectV2", np.array([True, False, True]), z, b.op("tf.ReverseV2", z, [0])),
    "diagonal": lambda b, z: b.op("tf.MatrixDiag", z),
    "conjugate transpose": lambda b, z: b.op("tf.ConjugateTranspose", z, [1, 0, 2]),
    "inverse": lambda b, z: b.op("tf.Complex", 0.0, b.op("tf.IRFFT2D", z, [4, 4])),
    "running sum": lambda b, z: b.op("tf.Cumsum", z, 1),
}


@pytest.mark.parametrize(("target", "runtime"), [("tflite", "litert"), ("tflite-2.11", "tflite-2.11")])
@pytest.mark.parametrize("name", MOVES)
def test_a_spectrum_is_moved_in_parts_where_the_kernel_takes_no_complex_numbers(name, target, runtime):
    model = build_model([f32(2, 4, 4)], lambda b, x: b.op("tf.Imag", MOVES[name](b, b.op("tf.RFFT2D", x, [4, 4]))))
    result, inputs = surgery.fix(model, target=target, verify="off"), [weights(2, 4, 4)]
    assert_close(run_in(runtime, result.to_bytes(), inputs), run_in("tensorflow", model, inputs))
