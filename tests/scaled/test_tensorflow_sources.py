"""TensorFlow's quantized ops and graphs, against TensorFlow."""

import inspect
from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from onnx_models.making import noise
from support import assert_close, require, run_in

import surgery
from surgery.formats import load
from surgery.ir import Builder, numpy_dtype, specs

from .test_onnx_sources import float_ops

IMAGE = noise(1, 6, 6, 4)
WINDOW = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}


def raw(op, *operands, **attrs):
    function = getattr(tf.raw_ops, op)
    return function(**dict(zip(inspect.signature(function).parameters, operands)), **attrs)


def stored(*shape, dtype="quint8"):
    bounds = np.iinfo(numpy_dtype(dtype))
    array = np.random.default_rng(shape).integers(bounds.min, bounds.max, shape, bounds.dtype, endpoint=True)
    return tf.constant(array, getattr(tf, dtype))


def cases():
    for mode, dtype in product(("MIN_COMBINED", "MIN_FIRST", "SCALED"), ("quint8", "qint8", "quint16", "qint16")):
        for ends in ((-1.3, 2.1), (-2.2, 0.4), (0.5, 0.5)):
            yield "QuantizeV2", [IMAGE, *ends], {"T": dtype, "mode": mode}
            yield "Dequantize", [stored(5, 7, dtype=dtype), *ends], {"mode": mode}
    for mode in ("MIN_COMBINED", "SCALED"):
        ends, attrs = ([-1.0, -2, -0.3, 0], [1.0, 0.5, 2, 3]), {"mode": mode, "narrow_range": True}
        yield "QuantizeV2", [IMAGE, *ends], {"T": "qint8", "axis": 3, **attrs}
        yield "Dequantize", [stored(4, 7, dtype="qint8"), *ends], {"axis": 0, **attrs}
    for version, is_given, is_signed in product(("V2", "V4"), (False, True), (False, True)):
        op, attrs = f"QuantizeAndDequantize{version}", {"range_given": is_given, "signed_input": is_signed}
        yield op, [IMAGE, -1.3, 0.9], attrs
        yield op, [IMAGE, 0.0, 1.1], {"num_bits": 4, "round_mode": "HALF_UP", **attrs}
    for is_given in (False, True):
        attrs = {"axis": 3, "narrow_range": True, "range_given": is_given}
        yield "QuantizeAndDequantizeV3", [IMAGE, [-1.0, -2, -0.3, 0], [1.0, 0.5, 2, 3], 8], attrs
    yield from (("QuantizeAndDequantizeV3", [IMAGE, -1.3, 2.1, bits], {}) for bits in (6, 8))
    for attrs in ({}, {"output_range_given": True, "given_y_min": -1.3, "given_y_max": 2.1}):
        yield "QuantizedInstanceNorm", [stored(2, 3, 5, 4), -3.0, 9.0], attrs
    sums, x, ranges = stored(6, 6, dtype="qint32"), stored(1, 6, 6, 4), (-1.3, 2.1, -0.4, 0.3)
    yield "RequantizationRange", [sums, -8.0, 8.0], {}
    yield "Requantize", [sums, -8.0, 8.0, -3.3, 7.0], {"out_type": "quint8"}
    yield "QuantizeDownAndShrinkRange", [sums, -8.0, 8.0], {"out_type": "quint8"}
    yield "QuantizedConv2D", [x, stored(3, 3, 4, 5), *ranges], {"strides": [1, 2, 2, 1], "padding": "SAME"}
    yield "QuantizedMatMul", [stored(3, 8), stored(5, 8), *ranges], {"transpose_b": True}
    yield "QuantizedBiasAdd", [x, stored(4), *ranges], {"out_type": "qint32"}
    yield from ((op, [x, stored(4), *ranges], {}) for op in ("QuantizedAdd", "QuantizedMul"))
    yield from ((op, [x, -3.0, 9.0], {}) for op in ("QuantizedRelu", "QuantizedRelu6"))
    yield from ((op, [x, -3.0, 9.0], WINDOW) for op in ("QuantizedMaxPool", "QuantizedAvgPool"))
    yield from ((op, [x, [9, 16], -3.0, 9.0], {}) for op in ("QuantizedReshape", "QuantizedResizeBilinear"))
    for reach in np.linspace(0.1, 3, 12).tolist():  # zero lies halfway between two steps
        yield "QuantizeV2", [IMAGE, -reach, reach], {"T": "quint8", "mode": "MIN_FIRST"}
        yield "Dequantize", [x, -reach, reach], {"mode": "MIN_FIRST"}
        yield "QuantizedMatMul", [stored(3, 8), stored(8, 5), -1.3, 2.1, -reach, reach], {}
        yield (
            "QuantizedConv2D",
            [x, stored(1, 1, 4, 5), -reach, reach, -1.3, 2.1],
            {"strides": [1] * 4, "padding": "SAME"},
        )
        yield "QuantizedMul", [x, stored(4), -reach, reach, -reach, reach], {}
        yield "QuantizedBiasAdd", [x, stored(4), -reach, reach, -reach, reach], {"out_type": "qint32"}
        yield "QuantizedRelu", [x, -reach, reach], {}
        yield "QuantizedConcat", [3, (x, x), (-reach, -0.07), (reach, 0.09)], {}
    yield "QuantizedConcat", [3, (x, x), (-1.3, -0.4), (2.1, 0.3)], {}


CASES = list(cases())
# Fixed-point kernels may round the other way. These round a factor too; 255 steps of 32 bits are a third of one of 8.
STEPS = {"QuantizedResizeBilinear": 2, "QuantizedAdd": 255, "QuantizedBiasAdd": 2}


def plain(tensor):
    return np.asarray(tensor).view(numpy_dtype(tensor.dtype.name))


@pytest.mark.parametrize("op", dict.fromkeys(case[0] for case in CASES))
def test_an_op_gives_tensorflows_values(op):
    for _, operands, attrs in (case for case in CASES if case[0] == op):
        tensors = [list(map(tf.constant, x)) if isinstance(x, tuple) else tf.constant(x) for x in operands]
        wanted = tf.nest.flatten(raw(op, *tensors, **attrs))
        b = Builder(growth=1 << 20)
        got = b.emit(f"tf.{op}", *(b.const(plain(x), x.dtype.name) for x in tf.nest.flatten(tensors)), **attrs)
        for own, other in zip(got, wanted, strict=True):
            assert (own.dtype, own.shape) == (other.dtype.name, tuple(other.shape))
            gaps = own.const.astype(float) - plain(other)
            if own.dtype == "float32":
                assert np.abs(gaps).max() <= 2e-5 * max(np.abs(plain(other)).max(), 1), (operands[1:], attrs)
            else:
                assert np.abs(gaps).max() <= STEPS.get(op, 1), (operands[1:], attrs)
                assert own.dtype == "qint32" or abs(gaps.mean()) < 0.1, (operands[1:], attrs)


def test_every_quantized_op_has_a_case():
    described = {
        spec.name[3:] for spec in specs("tf") if spec.name[3:].startswith(("Quantize", "Dequantize", "Requantiz"))
    }
    assert described == {case[0] for case in CASES}


def eight_bit_graph(x, is_frozen):
    """As graph_transforms' quantize_nodes leaves it, with or without freeze_requantization_ranges."""

    def narrowed(sums, *ends):
        low, high = ends if is_frozen else raw("RequantizationRange", *sums)
        return raw("Requantize", *sums, low, high, tf.quint8)

    ends = (-3.0, 3.1) if is_frozen else (tf.reduce_min(x), tf.reduce_max(x))
    x, *ends = tf.quantization.quantize(x, *ends, tf.quint8, "MIN_FIRST")
    x, *ends = narrowed(raw("QuantizedConv2D", x, stored(3, 3, 4, 8), *ends, -0.4, 0.3, [1] * 4, "SAME"), -4.0, 4.3)
    x = narrowed(raw("QuantizedBiasAdd", x, stored(8), *ends, -0.5, 0.6, tf.qint32), -4.4, 4.5)
    x, *ends = raw("QuantizedMaxPool", *raw("QuantizedRelu", *x), **WINDOW)
    x, *ends = raw("QuantizedReshape", x, [1, 72], *ends)
    x = narrowed(raw("QuantizedMatMul", x, stored(72, 10), *ends, -0.3, 0.3), -7.0, 7.2)
    return tf.quantization.dequantize(*x, "MIN_FIRST")


def trained_graph(x, per_channel):
    """As quantization-aware training leaves it."""

    def weights(*shape):
        array = noise(*shape) / 4
        if not per_channel:
            return tf.quantization.fake_quant_with_min_max_vars(array, -0.5, 0.7, narrow_range=True)
        reach = np.abs(array).reshape(-1, shape[-1]).max(0)
        return tf.quantization.fake_quant_with_min_max_vars_per_channel(array, -reach, reach, narrow_range=True)

    x = tf.quantization.fake_quant_with_min_max_args(x, -3.0, 3.1)
    x = tf.nn.relu6(tf.nn.conv2d(x, weights(3, 3, 4, 8), 2, "SAME") + noise(8))
    x = tf.reshape(tf.quantization.fake_quant_with_min_max_vars(x, -1.0, 7.0), [1, 72])
    return tf.quantization.fake_quant_with_min_max_vars(x @ weights(72, 10) + noise(10), -7.0, 7.2)


def rounded_graph(x, is_narrow):
    """As training for TensorRT leaves it."""

    def rounded(x, reach, **options):
        return raw("QuantizeAndDequantizeV3", x, -reach, reach, 8, narrow_range=is_narrow, **options)

    kernel = noise(3, 3, 4, 8) / 5
    x = tf.nn.conv2d(rounded(x, 3.0), rounded(kernel, np.abs(kernel).max((0, 1, 2)), axis=3), 2, "SAME")
    return rounded(tf.nn.relu(x + noise(8)), 7.0)


def saved(folder, build):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, IMAGE.shape, "x")
        wanted = session.run(tf.identity(build(x), "y"), {x: IMAGE})
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "model.pb", wanted


@pytest.mark.parametrize(("target", "runtime"), [("tflite", "litert"), ("tflite-micro", "tflite-micro")])
@pytest.mark.parametrize(
    ("build", "flag"), [(eight_bit_graph, True), *product((trained_graph, rounded_graph), (False, True))]
)
def test_fixed_ranges_give_an_integer_model(tmp_path, build, flag, target, runtime):
    path, wanted = saved(tmp_path, lambda x: build(x, flag))
    result = surgery.fix(path, target=target)
    assert result.verdict.status == "verified"
    assert float_ops(load(result.to_bytes())) == {"tfl.QUANTIZE": 1, "tfl.DEQUANTIZE": 1}
    np.testing.assert_allclose(run_in(runtime, result.to_bytes(), [IMAGE])[0], wanted, atol=2.1 * 14.2 / 255)


@pytest.mark.parametrize(("target", "runtime"), [("tflite", "litert"), ("onnx", "onnxruntime")])
def test_computed_ranges_are_computed_as_before(tmp_path, target, runtime):
    path, wanted = saved(tmp_path, lambda x: eight_bit_graph(x, False))
    result = surgery.fix(path, target=target)
    assert result.verdict.status == "verified"
    np.testing.assert_allclose(run_in(runtime, result.to_bytes(), [IMAGE])[0], wanted, atol=np.ptp(wanted) / 255)


def test_a_quantized_output_is_refused_by_name(tmp_path):
    path, _ = saved(tmp_path, lambda x: tf.quantization.quantize(x, -1.0, 1.0, tf.quint8)[0])
    with pytest.raises(surgery.Refusal, match="QuantizeV2"):
        surgery.fix(path, target="tflite")


@pytest.mark.parametrize(("mode", "low"), [("MIN_FIRST", -0.3), ("MIN_COMBINED", -0.55), ("MIN_COMBINED", -0.3)])
def test_weights_stay_in_8_bits_or_the_user_is_told(tmp_path, mode, low):
    def layer(x):
        return tf.reshape(x, [1, 144]) @ tf.quantization.dequantize(stored(144, 64), low, 2.0, mode)

    path, wanted = saved(tmp_path, layer)
    result, misses_zero = surgery.fix(path, target="tflite"), (mode, low) == ("MIN_COMBINED", -0.3)
    assert_close(run_in("litert", result.to_bytes(), [IMAGE]), [wanted])
    assert any("--quantize weights" in note.text for note in result.notes) == misses_zero
    assert (result.size_after > 2 * 144 * 64) == misses_zero
    if misses_zero:
        assert surgery.fix(path, target="tflite", quantize="weights").size_after < 2 * 144 * 64


def test_a_source_with_fixed_ranges_needs_no_flag_for_an_npu(tmp_path):
    require("vela")
    path, wanted = saved(tmp_path, lambda x: trained_graph(x, True))
    result = surgery.fix(path, target="ethos-u55")
    np.testing.assert_allclose(run_in("litert", result.to_bytes(), [IMAGE])[0], wanted, atol=2.1 * 14.2 / 255)
