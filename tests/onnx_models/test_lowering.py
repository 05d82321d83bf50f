"""The lowering table at the oldest and the newest opset, and the layouts that it leaves."""

import numpy as np
import onnx
import pytest
from decompose.samples import SAMPLES
from onnx_models.making import fixed, noise, op_types, parsed
from support import assert_close, evaluate, require, run_in

import surgery
from surgery.formats.onnx import weights
from surgery.targets import load_target
from surgery.testing import build_model, f32, i8

NEWEST = f"onnx-{load_target('onnx').newest.opset}"
MAY_BE_REFUSED = {"onnx-11": {"tf.Pow"}, NEWEST: set()}


def assert_lowers(model, inputs, target="onnx", runtime="onnxruntime", tolerance=1e-5):
    proto = fixed(model, target=target)
    assert_close(run_in(runtime, proto, inputs), evaluate(model, inputs), tolerance)
    return proto


@pytest.mark.parametrize(("target", "runtime"), [("onnx-11", "onnxruntime-1.10"), (NEWEST, "onnxruntime")])
def test_every_sample_keeps_its_numbers(target, runtime):
    refused = set()
    for position, sample in enumerate(SAMPLES):
        model, inputs = sample.model(), sample.inputs()
        tolerance = 2e-3 if model.graph.outputs[0].dtype == "float16" else 1e-5
        try:
            onnx.checker.check_model(assert_lowers(model, inputs, target, runtime, tolerance), full_check=True)
        except surgery.Refusal:
            refused.add(sample.op)
        except Exception as error:
            error.add_note(f"sample {position}, {sample.op}")
            raise
    assert refused <= MAY_BE_REFUSED[target]


def convolved(b, x, channels, kernel=(3, 3), stride=1, padding="SAME"):
    filters = noise(*kernel, x.shape[-1], channels)
    x = b.op("tf.Conv2D", x, filters, strides=[1, stride, stride, 1], padding=padding)
    return b.op("tf.Relu", b.op("tf.BiasAdd", x, noise(channels)))


def segmenter(b, x):
    near = convolved(b, b.op("tf.Pad", x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 4, padding="VALID")
    far = convolved(b, b.op("tf.MaxPool", near, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME"), 4)
    gate = b.op("tf.Sigmoid", b.op("tf.Mean", far, [1, 2], keep_dims=True))
    far = b.op("tf.ResizeBilinear", b.op("tf.Mul", far, gate), [6, 8], half_pixel_centers=True)
    return convolved(b, b.op("tf.Slice", b.op("tf.ConcatV2", near, far, 3), [0, 0, 0, 1], [-1, -1, -1, 6]), 2)


def classifier(b, x):
    rows = b.reshape(convolved(b, x, 4, stride=2), [-1, 48])
    return b.op("tf.Softmax", b.op("tf.BiasAdd", b.op("tf.MatMul", rows, noise(48, 5)), noise(5)))


def sequence(b, x):
    x = b.reshape(x, [2, 48, 3])
    for channels in (4, 5):
        x = b.op(
            "tf.Tanh", b.op("tf.Squeeze", convolved(b, b.op("tf.ExpandDims", x, 1), channels, (1, 3)), squeeze_dims=[1])
        )
    return x


@pytest.mark.parametrize("target", ["onnx", "onnx-11", "opencv-onnx"])
@pytest.mark.parametrize(("body", "transposes"), [(segmenter, 2), (classifier, 1), (sequence, 2)])
def test_transposes_are_only_at_the_ports(body, transposes, target):
    model = build_model([f32(2, 6, 8, 3)], body, format="pb")
    ops = op_types(assert_lowers(model, [noise(2, 6, 8, 3)], target, load_target(target).runtime))
    assert (ops["Transpose"], ops["Add"], ops["Pad"]) == (transposes, 0, 0)


def test_an_onnx_output_chooses_opencvs_other_importer(tmp_path):
    model = build_model([f32(2, 6, 8, 3)], lambda b, x: b.op("tf.ArgMax", classifier(b, x), 1), format="pb")
    result = surgery.fix(model, tmp_path / "out.onnx", target="opencv", runtime_python=require("opencv-onnx"))
    assert (result.target, result.verdict.status, result.verdict.target_ran) == ("opencv-onnx", "verified", True)


OPENCV_PITFALLS = {
    "a computed vector": lambda b, x: b.op("tf.Mul", b.op("tf.Sum", x, [0, 1]), b.op("tf.Sum", x, [0])),
    "three axes": lambda b, x: b.op("tf.Mean", b.reshape(x, [2, 3, 2, 2]), [1, 2, 3], keep_dims=True),
    "backwards": lambda b, x: b.op("tf.ReverseV2", x, [1]),
    "slopes on the last axis": lambda b, x: b.op("nn.PRelu", x, noise(4)),
    "a padded average": lambda b, x: b.op(
        "tf.AvgPool", b.reshape(x, [1, 3, 4, 2]), ksize=[1, 3, 3, 1], strides=[1] * 4, padding="SAME"
    ),
}


@pytest.mark.parametrize("name", OPENCV_PITFALLS)
def test_forms_that_opencv_gets_wrong(name):
    model = build_model([f32(2, 3, 4)], OPENCV_PITFALLS[name], format="pb")
    assert_lowers(model, [noise(2, 3, 4)], "opencv-onnx", "opencv-onnx")


@pytest.mark.parametrize("target", ["onnx", "onnx-12"])
def test_weights_with_a_scale_for_each_channel_stay_8_bit(target):
    def body(b, x):
        quant = surgery.ext.Quant((0.01, 0.02, 0.005, 0.03), (0,) * 4, 3)
        filters = b.const(np.int8(noise(1, 3, 3, 4) * 30), surgery.ext.Type("int8", None, quant))
        return b.emit("tfl.DEPTHWISE_CONV_2D", x, filters, None, types=[i8(1, 5, 5, 4, scale=0.1, zero_point=-5)])

    model, inputs = build_model([i8(1, 5, 5, 2, scale=0.05, zero_point=3)], body), [np.int8(noise(1, 5, 5, 2) * 30)]
    proto = fixed(model, target=target)
    assert [tensor.data_type for tensor in proto.graph.initializer if tensor.dims == [4, 1, 3, 3]] == [2]
    assert np.abs(run_in("onnxruntime", proto, inputs)[0].astype(int) - evaluate(model, inputs)[0]).max() <= 1


def test_a_loop_reads_a_reshaped_quantized_input():
    """ONNX Runtime's optimizer aborts on the plain form."""

    def body(b, x):
        rows = b.reshape(b.op("tfl.DEQUANTIZE", x), [20, 2])

        def step(b, at, total, rows):
            return [b.op("tf.Add", at, 1), b.op("tf.Add", total, b.op("tf.GatherV2", rows, at, 0)), rows]

        return b.loop([b.const(0), b.const(noise(2)), rows], lambda b, at, *rest: b.op("tf.Less", at, 20), step)[1]

    proto = assert_lowers(build_model([i8(40, scale=0.05, zero_point=3)], body), [np.int8(noise(40) * 30)])
    assert op_types(proto)["Loop"] == 1


def test_a_quantized_model_is_written_for_the_newest_opset():
    model = build_model([i8(2, 3, scale=0.05, zero_point=3)], lambda b, x: b.reshape(b.op("tfl.DEQUANTIZE", x), [6]))
    assert op_types(assert_lowers(model, [np.int8(noise(2, 3) * 30)], NEWEST))["DequantizeLinear"] == 1


def test_open_sizes_get_names():
    proto = fixed(
        build_model({"image:0": f32(None, None, 8, 3)}, lambda b, x: convolved(b, x, 4, stride=2), format="pb")
    )
    sizes = [
        [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]
        for port in (*proto.graph.input, *proto.graph.output)
    ]
    assert sizes == [["image_0_0", "image_0_1", 8, 3], ["image_0_0", "unk__1", 4, 4]]


def test_a_placeholder_takes_its_shape_from_output_shapes():
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef()
    placeholder = graph.node.add(name="x", op="Placeholder")
    placeholder.attr["dtype"].type = 1
    placeholder.attr["_output_shapes"].list.shape.append(tf.TensorShape([None, 3]).as_proto())
    assert surgery.load(graph).graph.inputs[0].shape == (None, 3)


def test_weights_past_the_limit_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "LARGEST_FILE", 9000)
    text = "g (float[2, 50] x) => (float[2, 50] y) { a = MatMul(x, v) \n b = Identity(a) \n y = MatMul(b, w) }"
    model, path = parsed(text, v=noise(50, 41), w=noise(41, 50)), tmp_path / "large.onnx"
    result = surgery.fix(model, path, verify="require")
    assert sorted(tmp_path.iterdir()) == [path, result.weights_path]
    assert path.stat().st_size < 1000 < result.size_after
    assert [tensor.raw_data for tensor in onnx.load(path).graph.initializer] == [
        t.raw_data for t in model.graph.initializer
    ]
    copy = path.rename(tmp_path / "copy.onnx")
    with pytest.raises(surgery.UsageError, match="holds the input's"):
        surgery.fix(copy, path)
    assert sorted(tmp_path.iterdir()) == [copy, result.weights_path]


def test_a_stored_target_still_rules_out_a_tensorflow_op(tmp_path):
    (tmp_path / "older.toml").write_text('extends = "onnx"\nremove = ["tf.Softplus", "Loop"]')
    model = build_model([f32(3)], lambda b, x: b.op("tf.Softplus", x), format="pb")
    assert "Softplus" not in op_types(assert_lowers(model, [noise(3)], tmp_path / "older.toml"))
    assert not load_target(tmp_path / "older.toml").has("while")
