"""`--layout`, `--rename`, and uint8 images. Each result is held against the unedited model, with NumPy's own edits."""

import numpy as np
import onnx
import pytest
from support import assert_close, evaluate, run_in
from surgery_passes.interface.native import scaled, transposed

import surgery
from surgery.ir import Type
from surgery.testing import build_model, f32, weights

RUNTIMES = {"tflite": "litert", "onnx": "onnxruntime"}
FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)
BYTES = np.random.default_rng(0).integers(0, 256, (1, 5, 6, 3)).astype(np.uint8)


def network(opening=lambda b, x: x, shape=(1, 5, 6, 3)):
    def body(b, x):
        return b.op("tf.Conv2D", opening(b, x), weights(3, 3, 3, 4), strides=[1, 1, 1, 1], padding="SAME")

    return build_model({"image": f32(*shape)}, body)


def as_file(model, format):
    return surgery.fix(model, format=format, verify="off").to_bytes()


def run(result, x):
    assert result.verdict.status == "verified"
    if result.format == "pb":
        return evaluate(surgery.fix(result, outputs=list(result.outputs), format="tflite", verify="off").model, [x])[0]
    return run_in(RUNTIMES[result.format], result.to_bytes(), [x])[0]


def channels_first():
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Conv", ["x", "w"], ["c"], pads=[1] * 4), onnx.helper.make_node("Relu", ["c"], ["y"])],
        "g",
        [onnx.helper.make_tensor_value_info("x", 1, ["batch", 3, "height", 6])],
        [onnx.helper.make_tensor_value_info("y", 1, ["batch", 4, "height", 6])],
        [onnx.numpy_helper.from_array(weights(4, 3, 3, 3), "w")],
    )
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8)


@pytest.mark.parametrize(("source", "format"), [(a, a) for a in ("tflite", "pb", "onnx")] + [("tflite", "onnx")])
def test_both_ports_get_a_layout_and_a_name(source, format):
    model, x = network(), BYTES.astype(np.float32)
    layouts, renames = {"image": "nchw", "output_0": "NCHW"}, {"image": "in", "output_0": "out"}
    data = {"image": x}  # for the original
    result = surgery.fix(as_file(model, source), format=format, layouts=layouts, renames=renames, data=data)
    assert (result.inputs, result.outputs) == ({"in": f32(1, 3, 5, 6)}, {"out": f32(1, 4, 5, 6)})
    if format != "pb":
        assert result.model.graph.port_names == ["in", "out"]
    assert_close(run(result, x.transpose(FIRST)), evaluate(model, [x])[0].transpose(FIRST))
    assert "Transpose" not in result.ops_after or format == "pb"


@pytest.mark.parametrize("format", ["tflite", "pb"])
def test_an_onnx_model_gets_channels_last_and_no_transpose(format):
    x = weights(1, 3, 5, 6)
    (wanted,) = run_in("onnxruntime", channels_first().SerializeToString(), [x])
    layouts = {"x": "nhwc", "y": "nhwc"}
    result = surgery.fix(channels_first(), format=format, shapes={"x": x.shape}, layouts=layouts)
    assert not {"Transpose", "TRANSPOSE"} & set(result.ops_after)
    assert_close(run(result, x.transpose(LAST)), wanted.transpose(LAST))


def test_symbolic_sizes_go_with_their_axes():
    result = surgery.fix(channels_first(), layouts={"x": "nhwc", "y": "nhwc"}, renames={"y": "maps"})
    graph = result.to_onnx().graph
    sizes = [[d.dim_param or d.dim_value for d in p.type.tensor_type.shape.dim] for p in (*graph.input, *graph.output)]
    assert sizes == [["batch", "height", 6, 3], ["batch", "height", 6, 4]]


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_a_layout_cancels_across_conversions_and_scaling(format):
    model = network(lambda b, x: b.transpose(b.op("tf.Mul", x, 1 / 255), LAST), (1, 3, 5, 6))
    if format == "tflite":
        data = BYTES.transpose(FIRST).astype(np.float32)
        source = surgery.fix(model, target="tflite", quantize="int8", data=data, port_types={"image": "int8"})
        edits = {"layouts": {"image": "nhwc"}, "port_types": {"image": "uint8"}}
        result, x = surgery.fix(source, **edits), (BYTES.astype(int) - 128).astype(np.int8).transpose(FIRST)
        assert_close(run(result, BYTES), run(source, x))
    else:
        source = surgery.fix(model, format="onnx", layouts={"image": "nhwc", "output_0": "nchw"})
        result = surgery.fix(source, layouts={"image": "nchw"})
        assert_close(run(result, BYTES.transpose(FIRST).astype(np.float32)), run(source, BYTES.astype(np.float32)))
    assert not {"Transpose", "TRANSPOSE"} & set(result.ops_after)


def test_a_quantized_port_changes_its_sign_on_the_way_to_onnx():
    data = BYTES.astype(np.float32)
    source = surgery.fix(network(), target="tflite", quantize="int8", data=data, port_types={"image": "uint8"})
    result = surgery.fix(source, format="onnx", port_types={"image": "int8"})
    assert_close(run(result, (BYTES.astype(int) - 128).astype(np.int8)), run(source, BYTES), 0.02)


def test_a_port_that_has_the_layout_stays_even_where_its_sizes_mislead():
    result = surgery.fix(network(shape=(1, 3, 3, 3)), format="tflite", layouts={"image": "nhwc"}, verify="off")
    assert set(result.ops_after) == {"CONV_2D"}
    assert any("nhwc already" in note.text for note in result.notes)


def test_a_renamed_port_keeps_its_metadata_and_its_key_follows():
    path = __file__.replace("ports/test_ports.py", "repairs/two-heads-metadata.tflite")
    old = surgery.load(path)
    name = old.graph.output_names[0]
    result = surgery.fix(path, renames={name: "scores"}, verify="off")

    def metadata(model):
        entries = [own for own in model.origin.table["metadata"] if own["name"] == "TFLITE_METADATA"]
        return bytes(model.origin.buffers[entries[0]["buffer"]])

    assert result.model.graph.output_names == ["scores", *old.graph.output_names[1:]]
    assert metadata(result.model) == metadata(old)
    assert all(signature.outputs["scores"] == "scores" for signature in result.model.signatures)


@pytest.mark.parametrize(
    ("opening", "quant", "left"),
    [
        (lambda b, x: b.op("tf.RealDiv", x, 255.0), (1 / 255, 0), set()),
        (lambda b, x: b.op("tf.Mul", b.op("tf.Sub", x, 128.0), 1 / 128), (1 / 128, 128), set()),
        (lambda b, x: b.op("tf.Sub", b.op("tf.Mul", x, 1 / 127.5), 1.0), (1 / 127.5, 0), {"SUB"}),
    ],
)
def test_a_uint8_image_takes_over_as_much_scaling_as_is_exact(opening, quant, left):
    model = network(opening)
    result = surgery.fix(model, target="tflite", port_types={"image": "uint8"})
    own = result.inputs["image"].quant
    assert (*own.scale, *own.zero_point) == pytest.approx(quant)
    assert set(result.ops_after) == {"DEQUANTIZE", "CONV_2D", *left}
    assert_close(run(result, BYTES), evaluate(model, [BYTES.astype(np.float32)])[0])


@pytest.mark.parametrize("format", ["tflite", "pb", "onnx"])
def test_a_stated_range_is_built_in(format):
    x = ((BYTES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
    edits = {"port_types": {"image": "uint8"}, "layouts": {"image": "nchw"}, "pixel_range": "imagenet"}
    result = surgery.fix(as_file(network(), format), data={"image": x}, **edits)
    assert_close(run(result, BYTES.transpose(FIRST)), evaluate(network(), [x])[0])


def test_a_quantized_model_takes_bytes_under_a_new_name():
    model = network(lambda b, x: b.op("tf.RealDiv", x, 255.0))
    data = np.random.default_rng(1).uniform(10, 240, (8, 5, 6, 3)).astype(np.float32)
    edits = {"port_types": {"image": "uint8", "output_0": "int8"}, "renames": {"image": "in", "output_0": "out"}}
    result = surgery.fix(model, target="tflite", quantize="int8", data=data, **edits)
    assert dict(result.ops_after) == {"QUANTIZE": 1, "CONV_2D": 1}
    x = BYTES.clip(20, 230)
    got = result.outputs["out"].quant.dequantize(run(result, x))
    assert_close(got, evaluate(model, [x.astype(np.float32)])[0], 0.1)


@pytest.mark.parametrize("format", ["pb", "onnx"])
def test_int64_ports_become_int32_in_every_format(format):
    table = weights(10, 6)
    model = build_model(
        {"ids": Type("int64", (3,))}, lambda b, ids: b.op("tf.ArgMax", b.op("tf.GatherV2", table, ids, 0), 1)
    )
    result = surgery.fix(as_file(model, format), port_types={"ids": "int32", "output_0": "int32"})
    assert_close(run(result, np.int32([7, 0, 3])), table[[7, 0, 3]].argmax(1).astype(np.int32))
    assert not [note for note in result.notes if note.kind == "warning"]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"layouts": {"imag": "nchw"}}, "Did you mean 'image'"),
        ({"layouts": {"image": "hwc"}}, "nhwc or nchw"),
        ({"renames": {"image": "output_0"}}, "another input or output"),
        ({"renames": {"image": "a", "output_0": "a"}}, "another input or output"),
        ({"renames": {"image": ""}}, "cannot be a name"),
        ({"renames": {"image": "a b"}}, "only letters"),
        ({"renames": {"image": "a"}, "passes": "none"}, "--passes none"),
        ({"port_types": {"image": "uint8"}}, "--pixel-range"),
        ({"port_types": {"image": "uint8"}, "pixel_range": "1,0"}, "black and white"),
    ],
)
def test_bad_requests(edits, message):
    with pytest.raises(surgery.UsageError, match=message):
        surgery.fix(network(), **edits)


def test_a_layout_change_that_swaps_height_and_width_is_caught(monkeypatch):
    def swapping(b, model, x, order):
        return transposed(b, model, x, (0, 3, 2, 1))

    monkeypatch.setattr("surgery_passes.interface.ports.transposed", swapping)
    with pytest.raises(surgery.VerificationError, match="changing the ports alters the output 'output_0'"):
        surgery.fix(as_file(network(shape=(1, 5, 5, 3)), "tflite"), layouts={"image": "nchw"})


def test_a_byte_input_that_loses_its_offset_is_caught(monkeypatch):
    def without_offset(b, model, x, scale, offset):
        return scaled(b, model, x, scale, offset * 0)

    monkeypatch.setattr("surgery_passes.interface.pixels.scaled", without_offset)
    with pytest.raises(surgery.VerificationError, match="changing the ports alters the output 'output_0'"):
        surgery.fix(as_file(network(), "tflite"), port_types={"image": "uint8"}, pixel_range=(-1, 1))
