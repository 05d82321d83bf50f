"""`--port-type`."""

import numpy as np
import pytest
from quantizer.networks import classifier, quantized, samples
from support import evaluate, run_in

import surgery
from surgery.ir import Type
from surgery.testing import build_model, f32, weights

IMAGE = samples(classifier(), 1, seed=5)["image"][0]


def real_output(result):
    (x,), (y,) = result.model.graph.inputs, result.model.graph.outputs
    (stored,) = run_in(
        "tflite-micro", result.to_bytes(), [x.type.quant.quantize(IMAGE, x.dtype) if x.type.quant else IMAGE]
    )
    return y.type.quant.dequantize(stored) if y.type.quant else stored


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_ports_become_integers_while_quantizing_or_afterwards_and_floats_again(dtype):
    ports = {"image": dtype, "output_0": dtype}
    plain = quantized(classifier())
    for result in (
        quantized(classifier(), port_types=ports),
        surgery.fix(plain, target="tflite-micro", port_types=ports),
    ):
        graph = result.model.graph
        assert [(value.label, value.dtype) for value in (*graph.inputs, *graph.outputs)] == list(ports.items())
        assert (result.ops_after["QUANTIZE"], result.ops_after["DEQUANTIZE"]) == (2 if dtype == "uint8" else 0, 0)
        assert result.verdict.status == "verified"
        np.testing.assert_array_equal(real_output(result), real_output(plain))
    back = surgery.fix(result, target="tflite-micro", port_types=dict.fromkeys(ports, "float32"))
    assert back.model.graph.inputs[0].dtype == back.model.graph.outputs[0].dtype == "float32"
    np.testing.assert_array_equal(real_output(back), real_output(plain))


def test_a_16_bit_model_takes_8_bit_ports():
    result = quantized(classifier(), mode="int16", port_types={"image": "int8", "output_0": "int8"})
    np.testing.assert_allclose(real_output(result), evaluate(classifier(), [IMAGE])[0], atol=0.08)


def test_int64_ports_become_int32_for_a_runtime_that_has_no_int64():
    table = weights(10, 6)
    model = build_model(
        {"ids": Type("int64", (3,))}, lambda b, ids: b.op("tf.ArgMax", b.op("tf.GatherV2", table, ids, 0), 1)
    )
    result = surgery.fix(model, target="tflite-micro", port_types={"ids": "int32", "output_0": "int32"})
    (labels,) = run_in("tflite-micro", result.to_bytes(), [np.int32([7, 0, 3])])
    assert labels.dtype == np.int32
    assert labels.tolist() == table[[7, 0, 3]].argmax(1).tolist()


@pytest.mark.parametrize(
    ("ports", "message"),
    [({"x": "int8"}, "--quantize int8"), ({"x": "int32"}, "an int64 one"), ({"y": "int8"}, "not among the model's")],
)
def test_a_type_that_a_port_cannot_have_is_explained(ports, message):
    with pytest.raises(surgery.UsageError, match=message):
        surgery.fix(build_model({"x": f32(4)}, lambda b, x: b.op("tfl.RELU", x)), port_types=ports)
