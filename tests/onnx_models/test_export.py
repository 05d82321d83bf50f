"""TensorFlow and TFLite models as ONNX."""

import sys

import numpy as np
import onnx
import pytest
from onnx_models.making import fixed, noise, op_types
from support import assert_close, evaluate, run_in

from surgery.errors import MissingExtra, Refusal
from surgery.formats import serialize
from surgery.ir import Effect, Variable
from surgery.testing import build_model, f32, i8, i32


def assert_exports(model, *runs, tolerance=1e-5):
    proto = fixed(model)
    onnx.checker.check_model(proto)
    for inputs in runs:
        assert_close(run_in("onnxruntime", proto, inputs), evaluate(model, inputs), tolerance)
    return proto


def convolving():
    def body(b, image):
        return b.op("tf.Relu", b.op("tf.Conv2D", image, noise(3, 3, 2, 4), strides=[1, 2, 2, 1], padding="SAME"))

    return build_model({"image": f32(None, 5, 6, 2)}, body, format="pb")


def test_names_and_open_sizes_are_kept_and_nothing_is_printed(capfd):
    proto = assert_exports(convolving(), [noise(1, 5, 6, 2)], [noise(3, 5, 6, 2)])
    assert [item.name for item in (*proto.graph.input, *proto.graph.output)] == ["image", "output_0"]
    assert capfd.readouterr() == ("", "")


def test_loop_with_a_branch_and_a_buffer():
    def step(b, time, rows, h, results):
        row = b.op("tf.GatherV2", rows, time, 0)
        rising = b.op("tf.Greater", b.op("tf.Sum", row, [0]), 0)
        (h,) = b.branch(rising, [h, row], lambda b, h, row: b.op("tf.Add", h, row), lambda b, h, row: h)
        start = b.op("tf.Pack", time, 0)
        results = b.op("tf.XlaDynamicUpdateSlice", results, b.op("tf.ExpandDims", h, 0), start)
        return [b.op("tf.Add", time, 1), rows, h, results]

    def body(b, rows):
        def unfinished(b, time, rows, *rest):
            return b.op("tf.Less", time, b.op("tf.GatherV2", b.op("tf.Shape", rows), 0, 0))

        return b.loop([b.const(0), rows, b.const(noise(3)), b.op("tf.ZerosLike", rows)], unfinished, step)[2:]

    proto = assert_exports(build_model([f32(None, 3)], body, format="pb"), [noise(7, 3)], [noise(2, 3)])
    assert (op_types(proto)["Loop"], op_types(proto)["If"]) == (1, 1)


def test_quantized_model_keeps_its_interface_and_weights():
    def body(b, x):
        kernel = b.const(np.int8(noise(4, 3) * 30), i8(4, 3, scale=0.02, zero_point=0))
        result = i8(2, 4, scale=0.1, zero_point=-5)
        (y,) = b.emit("tfl.FULLY_CONNECTED", x, kernel, None, types=[result])
        return b.emit("tfl.PAD", y, b.const([[0, 0], [1, 0]]), types=[result.with_shape((2, 5))])

    model, inputs = build_model([i8(2, 3, scale=0.05, zero_point=3)], body), [np.int8(noise(2, 3) * 40)]
    (got,), (wanted,) = run_in("onnxruntime", fixed(model), inputs), run_in("litert", model, inputs)
    assert got.dtype == wanted.dtype
    assert np.abs(got.astype(int) - wanted).max() <= 1


# Each is a form that tf2onnx alone converts to other numbers, or to a model that does not load.
PITFALLS = {
    "update": lambda b, x: b.op("tf.XlaDynamicUpdateSlice", x, b.op("tf.Max", x, [1, 2], keep_dims=True), [0, 9, 2, 0]),
    "backwards": lambda b, x: b.op("tf.StridedSlice", x, [0, 0, 1], [0, 0, 2], [1, -2, 1], begin_mask=3, end_mask=3),
    "new axis": lambda b, x: b.op(
        "tf.StridedSlice", x, [0, 0, -1], [0] * 3, [1] * 3, new_axis_mask=1, ellipsis_mask=2, shrink_axis_mask=4
    ),
    "unchosen NaN": lambda b, x: b.op("tf.SelectV2", b.op("tf.Greater", x, 0), b.op("tf.Sqrt", x), 0),
    "no axes": lambda b, x: b.op("tf.Max", x, b.const([], "int32")),
    "uneven nearest": lambda b, x: b.op("tf.ResizeNearestNeighbor", x, [13, 82]),
    "dilated": lambda b, x: b.op(
        "tf.Conv2D", x, noise(3, 2, 2, 3), strides=[1] * 4, dilations=[1, 2, 3, 1], padding="SAME"
    ),
    "one hot": lambda b, x: b.op("tf.OneHot", b.cast(x, "int32"), 2, b.const(1.0), b.const(0.0)),
    **{
        f"transposed {padding}": lambda b, x, padding=padding, shape=shape: b.op(
            "tf.Conv2DBackpropInput", shape, noise(3, 1, 4, 2), x, strides=[1, 2, 2, 1], padding=padding
        )
        for padding, shape in (("SAME", [2, 13, 16, 4]), ("VALID", [2, 16, 15, 4]))
    },
}


@pytest.mark.parametrize("type", [f32(2, 7, 8, 2), f32(None, None, None, 2)], ids=str)
@pytest.mark.parametrize("name", PITFALLS)
def test_forms_that_tf2onnx_gets_wrong(name, type):
    assert_exports(build_model([type], PITFALLS[name], format="pb"), [noise(2, 7, 8, 2)])


INTEGERS = np.int32([-7, 7, -8, 9])


@pytest.mark.parametrize("op", ["tf.FloorDiv", "tf.FloorMod", "tf.TruncateDiv", "tf.Mod"])
def test_integer_division_rounds_as_in_tensorflow(op):
    model = build_model([i32(4), i32(4)], lambda b, x, y: b.op(op, x, y), format="pb")
    assert_exports(model, [INTEGERS, np.int32([2, -2, -3, 3])])


def test_mean_of_narrow_integers_does_not_overflow():
    model = build_model([i8(1, 3)], lambda b, x: b.op("tf.Mean", x, [1]), format="pb")
    assert_exports(model, [np.int8([[100, 120, 110]])])


def test_state_is_refused_with_advice():
    def body(b, x):
        total = b.op("tf.Add", b.op("state.read", types=[x.type], effect=Effect.READS, variable="total"), x)
        b.emit("state.write", total, effect=Effect.WRITES, variable="total")
        return total

    model = build_model([f32(2)], body, variables={"total": Variable(f32(2), noise(2))})
    with pytest.raises(Refusal, match="--passes state-to-io"):
        fixed(model)
    assert len(fixed(model, target="onnx", passes="state-to-io").graph.input) == 2


def test_failure_of_tf2onnx_is_a_refusal():
    model = build_model([f32(2)], lambda b, x: b.op("tf.Erfc", x), format="pb")
    with pytest.raises(Refusal, match="Erfc"):
        list(serialize(model, "onnx"))


def determinant():
    return build_model([f32(2, 3, 3)], lambda b, x: b.op("tf.MatrixDeterminant", x, types=[f32(2)]), format="pb")


def test_tf2onnx_converts_what_the_table_lacks():
    assert_close(run_in("onnxruntime", fixed(determinant()), [noise(2, 3, 3)]), [np.linalg.det(noise(2, 3, 3))])


def test_crops_keep_their_numbers():
    def body(b, image, boxes):
        return b.op("tf.CropAndResize", image, boxes, [0, 0], [3, 4])

    boxes = np.float32([[0.1, 0.2, 0.7, 0.9], [0, 0, 0.5, 0.5]])
    assert_exports(build_model([f32(1, 6, 8, 2), f32(2, 4)], body, format="pb"), [noise(1, 6, 8, 2), boxes])


def test_only_that_needs_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    assert op_types(fixed(convolving()))["Conv"] == 1
    with pytest.raises(Refusal, match=r"MatrixDeterminant.*'tensorflow' extra"):
        fixed(determinant())
    with pytest.raises(MissingExtra, match=r"MatrixDeterminant.*\[tensorflow\]"):
        list(serialize(determinant(), "onnx"))


@pytest.mark.parametrize("name", sorted(PITFALLS.keys() - {"one hot"}))
def test_a_hub_model_is_saved_without_a_repair(name):
    model, inputs = build_model([f32(2, 7, 8, 2)], PITFALLS[name], format="pb"), [noise(2, 7, 8, 2)]
    assert_close(run_in("onnxruntime", b"".join(serialize(model, "onnx")), inputs), evaluate(model, inputs))
