"""ONNX's quantized ops, and models from ONNX Runtime's own quantizer, against ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models.making import Fed, fed, noise, one_node, parsed, raised
from support import run_in

import surgery
from surgery.formats import load
from surgery.runtimes.evaluator import Evaluator

F, U, S = np.float32, np.uint8, np.int8


def integers(*shape, dtype=U, reach=128):
    middle = 128 * (dtype is U)
    return np.random.default_rng(shape).integers(middle - reach, middle + reach, shape).astype(dtype)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.01, 0.02, shape).astype(F)


X, Y, IMAGE = (F(0.05), U(120)), (F(0.11), U(131)), Fed(integers(1, 4, 6, 6))
ROWS, MATRIX = Fed(integers(3, 8)), integers(8, 5, dtype=S, reach=60)
BY_COLUMN = (scales(5), np.zeros(5, S))
BIAS = np.arange(-2000, 3000, 1000, np.int32)
STANDARD = [
    ("QuantizeLinear", [Fed(np.arange(-600, 600, dtype=F) / 4), F(0.5), S(3)], {}),
    ("QuantizeLinear", [fed(2, 3, 4), scales(3), integers(3)], {}),
    ("QuantizeLinear", [fed(2, 7), scales(2, 3), integers(2, 3)], {"block_size": 3}),
    ("QuantizeLinear", [fed(2, 7), Fed(F(0.001))], {"output_dtype": onnx.TensorProto.INT16}),
    ("DequantizeLinear", [IMAGE, scales(6), integers(6)], {"axis": -2}),
    ("DequantizeLinear", [ROWS, Fed(scales(3, 2))], {"block_size": 4}),
    ("DynamicQuantizeLinear", [fed(3, 5)], {"results": 3}),
    ("DynamicQuantizeLinear", [Fed(np.zeros(4, F))], {"results": 3}),
    ("QLinearConv", [IMAGE, *X, integers(5, 4, 3, 3), scales(5), np.full(5, 125, U), *Y, BIAS], {"pads": [1, 0, 1, 2]}),
    ("QLinearMatMul", [ROWS, *X, MATRIX, *BY_COLUMN, *Y], {}),
    ("ConvInteger", [IMAGE, integers(6, 2, 3, 3), U(7), U(100)], {"pads": [1] * 4, "group": 2}),
    ("MatMulInteger", [ROWS, integers(8, 5), Fed(U(9)), integers(5)], {}),
]
CONTRIBUTED = [
    ("QLinearAdd", [IMAGE, *X, integers(6), *Y, *Y], {}),
    ("QLinearMul", [IMAGE, *X, integers(6), *X, *Y], {}),
    ("QLinearLeakyRelu", [IMAGE, *X, *Y], {"alpha": 0.3}),
    ("QLinearSigmoid", [IMAGE, *X, F(1 / 256), U(0)], {}),
    ("QLinearSoftmax", [IMAGE, *X, F(1 / 256), U(0)], {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", [IMAGE, *X, F(1 / 256), U(0)], {"opset": 11, "axis": 2}),
    ("QLinearAveragePool", [IMAGE, *X, *X], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ("QLinearGlobalAveragePool", [IMAGE, *X, F(0.01), U(100)], {"channels_last": 1}),
    ("QLinearConcat", [*Y, IMAGE, *X, integers(1, 2, 6, 6), *Y], {"axis": 1}),
    ("QLinearWhere", [Fed(noise(3, 8) > 0), ROWS, *X, integers(8), *Y, *Y], {}),
    ("QGemm", [ROWS, *X, MATRIX, *BY_COLUMN, BIAS, *Y], {"alpha": 0.5}),
    ("QGemm", [ROWS, *X, MATRIX.T, *BY_COLUMN, BIAS], {"transB": 1}),
    ("DynamicQuantizeMatMul", [fed(2, 3, 8), MATRIX, *BY_COLUMN, noise(5)], {}),
    ("MatMulIntegerToFloat", [ROWS, MATRIX, X[0], scales(5), X[1], np.zeros(5, S), noise(5)], {}),
]


def contributed(op, *operands, opset=None, **attrs):
    model, inputs = one_node(op, *operands, domain="com.microsoft", **attrs)
    model.graph.node[0].attribute.extend([helper.make_attribute("opset", opset)] if opset else [])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, inputs


def assert_close(got, wanted, steps):
    for own, other in zip(got, wanted, strict=True):
        assert (own.dtype, own.shape) == (other.dtype, other.shape)
        np.testing.assert_allclose(own.astype(float), other, 1e-5, steps if own.itemsize == 1 else 1e-5)


@pytest.mark.parametrize(("op", "operands", "attrs"), STANDARD + CONTRIBUTED, ids=lambda x: x if type(x) is str else "")
def test_an_op_gives_onnx_runtimes_values(op, operands, attrs):
    is_standard = any(op == case[0] for case in STANDARD)
    model, inputs = one_node(op, *operands, opset=21, **attrs) if is_standard else contributed(op, *operands, **attrs)
    wanted = run_in("onnxruntime", model, inputs)
    assert_close(Evaluator(raised(model)).run(inputs), wanted, 0 if is_standard else 1)
    assert_close(run_in("litert", surgery.fix(model, target="tflite", verify="off").to_bytes(), inputs), wanted, 1)


def test_a_dynamic_lstm_stays_within_its_rounding():
    weights = [integers(2, depth, 16, dtype=S, reach=60) for depth in (6, 4)]
    numbers = [scales(2, 16), np.zeros((2, 16), S), scales(2), np.zeros(2, S)]
    operands = [fed(5, 1, 6), *weights, noise(2, 32), None, None, None, None, *numbers]
    model, inputs = contributed("DynamicQuantizeLSTM", *operands, results=3, hidden_size=4, direction="bidirectional")
    for got, wanted in zip(Evaluator(raised(model)).run(inputs), run_in("onnxruntime", model, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=0.03)


def test_float8_is_refused_by_name():
    model, _ = one_node("QuantizeLinear", fed(4), F(1), opset=21, output_dtype=onnx.TensorProto.FLOAT8E4M3FN)
    with pytest.raises(surgery.Refusal, match="QuantizeLinear"):
        surgery.fix(model, target="tflite")


NETWORK = """g (float[1,4,8,8] x) => (float[1,10] y) {
    a = Conv <pads = [1,1,1,1]> (x, w1, b1)
    b = Relu (a)
    c = Conv <pads = [1,1,1,1], strides = [2,2], group = 8> (b, w2)
    d = MaxPool <kernel_shape = [2,2], strides = [2,2]> (b)
    e = Add (c, d)
    f = Sigmoid (e)
    g = Mul (e, f)
    h = Conv <group = 2> (g, w3, b1)
    i = Concat <axis = 1> (h, d)
    j = Flatten (i)
    y = Gemm <transB = 1> (j, w4, b4)
}"""
SAMPLES = [noise(1, 4, 8, 8, seed=seed) for seed in range(8)]


def quantized(folder, dynamic=False, text=NETWORK, **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter({"x": x} for x in SAMPLES)

        def get_next(self):
            return next(self.feeds, None)

    shapes = {"w1": (8, 4, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (8, 4, 1, 1), "w4": (10, 256), "b4": (10,)}
    onnx.save(parsed(text, **{name: noise(*shape) / 4 for name, shape in shapes.items()}), folder / "float.onnx")
    kinds = {**quantization.QuantType.__members__, **quantization.QuantFormat.__members__}
    options = {name: kinds.get(value, value) for name, value in options.items()}
    if dynamic:
        quantization.quantize_dynamic(folder / "float.onnx", folder / "model.onnx", **options)
    else:
        quantization.quantize_static(folder / "float.onnx", folder / "model.onnx", Reader(), **options)
    return folder / "model.onnx"


def converted(path, target, runtime="litert", error=0.03):
    """The written model, once it has been held against ONNX Runtime."""
    result = surgery.fix(path, target=target)
    assert result.verdict.status == "verified"
    for x in SAMPLES[:3]:
        (got,), (wanted,) = run_in(runtime, result.to_bytes(), [x]), run_in("onnxruntime", onnx.load(path), [x])
        assert np.linalg.norm(got - wanted) <= error * np.linalg.norm(wanted)
    return load(result.to_bytes())


def float_ops(model):
    nodes = (node for node in model.walk() if node.inputs)
    return Counter(node.op for node in nodes if any(v.dtype == "float32" for v in (*node.inputs, *node.outputs)))


@pytest.mark.parametrize(
    ("target", "runtime", "options"),
    [
        ("tflite", "litert", {"per_channel": True}),
        ("tflite", "litert", {"quant_format": "QOperator", "activation_type": "QUInt8", "weight_type": "QUInt8"}),
        ("tflite-micro", "tflite-micro", {"activation_type": "QUInt8", "weight_type": "QUInt8"}),
        ("tflite-micro", "tflite-micro", {"quant_format": "QOperator", "per_channel": True}),
    ],
)
def test_static_scales_give_an_integer_model_with_those_scales(tmp_path, target, runtime, options):
    path = quantized(tmp_path, **options)
    model = converted(path, target, runtime)
    assert float_ops(model) == {"tfl.QUANTIZE": 1, "tfl.DEQUANTIZE": 1}
    given = {float(x) for tensor in onnx.load(path).graph.initializer for x in onnx.numpy_helper.to_array(tensor).flat}
    layers = [node for node in model.walk() if node.op.endswith(("CONV_2D", "CONNECTED"))]
    assert len(layers) >= 4
    assert {value.type.quant.scale[0] for node in layers for value in (node.inputs[0], node.output)} <= given


def test_a_dynamic_model_computes_its_scales_and_keeps_its_weights_packed(tmp_path):
    model = converted(quantized(tmp_path, dynamic=True, weight_type="QUInt8"), "tflite", error=0.003)
    assert "tfl.REDUCE_MAX" in float_ops(model)
    assert {node.output.dtype for node in model.walk() if (node.output.type.size or 0) == 2560 and not node.inputs} == {
        "int8"
    }


def test_weights_alone_keep_float_arithmetic(tmp_path):
    text = """g (float[1,4,8,8] x) => (float[1,48,6,6] y) {
        w = DequantizeLinear <axis = 0> (q, s, z)
        y = Conv (x, w)
    }"""
    onnx.save(parsed(text, q=integers(48, 4, 3, 3), s=scales(48), z=integers(48)), tmp_path / "model.onnx")
    (layer,) = (node for node in converted(tmp_path / "model.onnx", "tflite", error=1e-5).walk() if "CONV" in node.op)
    assert (layer.inputs[0].dtype, layer.inputs[1].node.inputs[0].dtype) == ("float32", "int8")


def test_integer_ports_keep_their_type_and_gain_their_scales():
    text = """g (uint8[3,8] x) => (uint8[15] y) {
        m = QLinearMatMul (x, xs, xz, w, ws, wz, ys, yz)
        y = Reshape (m, shape)
    }"""
    source = parsed(text, xs=X[0], xz=X[1], w=MATRIX, ws=F(0.01), wz=S(0), ys=Y[0], yz=Y[1], shape=np.array([15]))
    result = surgery.fix(source, target="tflite")
    model, inputs = load(result.to_bytes()), [ROWS.array]
    assert result.verdict.status == "verified"
    assert not float_ops(model)
    assert [value.type.quant[:2] for value in (*model.graph.inputs, *model.graph.outputs)] == [
        ((s,), (z,)) for s, z in (X, Y)
    ]
    assert_close(run_in("litert", result.to_bytes(), inputs), run_in("onnxruntime", source, inputs), 1)


def test_an_onnx_target_that_cannot_quantize_rounds_in_float():
    text = """g (float[1,4,8,8] x) => (float[1,4,8,8] y) {
        q = QuantizeLinear (x, s, z)
        y = DequantizeLinear (q, s, z)
    }"""
    source = parsed(text, s=X[0], z=X[1])
    written = surgery.fix(source, target="opencv-onnx", verify="off").to_bytes()
    assert "QuantizeLinear" not in {node.op_type for node in onnx.load_from_string(written).graph.node}
    assert_close(run_in("onnxruntime", written, SAMPLES[:1]), run_in("onnxruntime", source, SAMPLES[:1]), 0)


def test_port_types_take_the_scales_of_the_source(tmp_path):
    path = quantized(tmp_path, activation_type="QUInt8", weight_type="QUInt8")
    result = surgery.fix(path, target="tflite-micro", port_types={"x": "int8", "y": "int8"})
    model = load(result.to_bytes())
    assert result.verdict.status == "verified"
    assert not float_ops(model)
    first, last = model.graph.inputs[0].type.quant, model.graph.outputs[0].type.quant
    (got,) = run_in("tflite-micro", result.to_bytes(), [first.quantize(SAMPLES[0], "int8")])
    (wanted,) = run_in("onnxruntime", onnx.load(path), SAMPLES[:1])
    assert np.linalg.norm(last.dequantize(got) - wanted) <= 0.03 * np.linalg.norm(wanted)


def test_a_function_without_an_integer_kernel_is_looked_up():
    text = """g (uint8[1,4,6,6] x) => (uint8[1,4,6,6] y) {
        d = DequantizeLinear (x, xs, xz)
        h = HardSigmoid (d)
        y = QuantizeLinear (h, ys, yz)
    }"""
    source = parsed(text, xs=X[0], xz=X[1], ys=F(1 / 255), yz=U(0))
    written, inputs = surgery.fix(source, target="tflite-micro").to_bytes(), [IMAGE.array]
    assert not float_ops(load(written))
    assert_close(run_in("tflite-micro", written, inputs), run_in("onnxruntime", source, inputs), 1)


def test_an_integer_output_is_judged_in_steps_and_not_as_labels():
    def mean(zero_point):
        return contributed("QLinearGlobalAveragePool", IMAGE, *X, F(0.01), U(zero_point))[0]

    result = surgery.fix(mean(100), target="tflite")
    assert result.verdict.status == "verified"
    assert surgery.verify(mean(104), result).status == "mismatch"  # rounding may explain up to three steps


def test_a_table_stays_in_8_bits():
    text = """g (int64[5] i) => (float[5,64] y) {
        rows = Gather (table, i)
        y = DequantizeLinear (rows, s, z)
    }"""
    source, inputs = parsed(text, table=integers(100, 64), s=X[0], z=X[1]), [np.array([0, 7, 99, 3, 7])]
    written = surgery.fix(source, target="tflite", verify="off").to_bytes()
    assert len(written) < 100 * 64 * 1.5
    assert_close(run_in("litert", written, inputs), run_in("onnxruntime", source, inputs), 0)
