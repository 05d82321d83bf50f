"""OpenCV takes and gives what the user expects."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_close, require, run_in
from tflite_dialect.making import inputs_for

import surgery
from surgery.testing import build_model, f32, weights

from .mending import assert_mended, runtime_of


@pytest.mark.parametrize("shape", [(6,), (2, 3), (1, 2, 3, 4)])
@pytest.mark.parametrize(
    "body",
    [
        lambda b, x: [b.op("tf.Relu", x)] * 3,
        lambda b, x: [b.op("tf.Relu", x), x],
        lambda b, x: [x],
        lambda b, x: [y := b.op("tf.Mul", x, 3), y, b.op("tf.Tanh", y)],
    ],
)
def test_each_output_can_be_asked_for(shape, body):
    model = build_model([f32(*shape)], body)
    assert_mended(model, "opencv", inputs_for(model))


def test_functions_of_vectors_run():
    model = build_model([f32(6)], lambda b, x: b.op("tf.LogSoftmax", x))
    assert_mended(model, "opencv", inputs_for(model))


def test_a_scalar_that_scales_an_image_must_be_given_a_shape():
    model = build_model({"x": f32(1, 2, 3, 4), "gain": f32()}, lambda b, x, gain: b.op("tf.Mul", x, gain))
    with pytest.raises(surgery.Refusal, match="--shape gain=1"):
        surgery.fix(model, target="opencv")
    assert surgery.fix(
        model, target="opencv", shapes={"gain": [1]}, runtime_python=require("opencv")
    ).verdict.target_ran


def test_a_constant_output_is_refused():
    model = build_model([f32(2, 3)], lambda b, x: [b.op("tf.Relu", x), b.const(weights(2, 2))])
    with pytest.raises(surgery.Refusal, match="'output_1' is a constant"):
        surgery.fix(model, target="opencv")


def test_an_onnx_model_keeps_its_blobs(tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3, 4, 5]) for name in "xy")
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    graph = helper.make_graph([node], "main", [x], [y], [numpy_helper.from_array(weights(3, 3, 3, 3), "w")])
    path, blob = tmp_path / "model.onnx", weights(1, 3, 4, 5)
    path.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    )
    result = surgery.fix(path, target="opencv", verify="require")
    assert any("channels-last for 'x', 'y'" in note.text for note in result.notes)
    # The adapter moves the channels of a .pb's ports to the front for OpenCV, and back.
    (answer,) = run_in(runtime_of("opencv"), result.to_bytes(), [np.moveaxis(blob, 1, -1)], ["y"])
    assert_close([np.moveaxis(answer, -1, 1)], run_in("onnxruntime", path, [blob]))


@pytest.mark.parametrize(
    ("types", "body"),
    [
        ([f32(1, 3)], lambda b, x: b.op("tf.ConcatV2", x, weights(1, 3), 0)),
        ([f32(1, 3), f32(1, 2)], lambda b, x, y: b.op("tf.ConcatV2", x, y, -1)),
        ([f32(1, 2, 1, 3)], lambda b, x: b.op("tf.ConcatV2", x, b.op("tf.Tanh", x), -4)),
        ([f32(1, 2, 2, 3)], lambda b, x: b.op("tf.MirrorPad", x, [[0, 0], [1, 0], [0, 0], [1, 1]], mode="REFLECT")),
        ([f32(3, 2, 4)], lambda b, x: b.op("tf.Relu", b.op("tf.Reshape", x, [1, -1, 1, 4]))),
    ],
)
def test_forms_that_the_importer_misreads(types, body):
    model = build_model(types, body)
    assert_mended(model, "opencv", inputs_for(model))
