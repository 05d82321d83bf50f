"""ONNX files for consumers that take an older opset, fewer types or no loops."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_models.making import Fed, assert_converts, assert_same, case, fed, fixed, noise, one_node, op_types, parsed
from support import require, run_in

import surgery
from surgery.targets import load_target

OLD = "onnxruntime-1.10"
X, IMAGE = fed(2, 3, 4), fed(1, 4, 6, 6)
BYTES = np.int8(noise(1, 2, 4, 4) * 40)


def opset_of(proto):
    return {entry.domain: entry.version for entry in proto.opset_import}


def assert_repaired(model, inputs, target, runtime=OLD):
    """ONNX's own evaluator says what the original means, even where no runtime loads it."""
    repaired = fixed(model, target=target)
    onnx.checker.check_model(repaired, full_check=True)
    wanted = ReferenceEvaluator(model).run(None, {port.name: x for port, x in zip(model.graph.input, inputs)})
    assert_same(run_in(runtime, repaired, inputs), wanted)
    return repaired


NEWER = {
    "axes as an operand": one_node("ReduceMean", X, [1], opset=18),
    "no axes": one_node("ReduceMax", X, np.int64([]), opset=18),
    "no axes, nothing": one_node("ReduceSum", X, np.int64([]), opset=18, noop_with_empty_axes=1),
    "squeeze": one_node("Unsqueeze", X, [0, -1], opset=21),
    "uneven parts": one_node("Split", fed(2, 7), opset=18, results=3, axis=1, num_outputs=3),
    "softmax, last": one_node("Softmax", X, opset=13),
    "softmax, middle": one_node("Softmax", X, opset=13, axis=1),
    "allowzero": one_node("Reshape", X, [6, -1], opset=14, allowzero=1),
    "part of a shape": one_node("Shape", fed(2, 3, 4, free=[1]), opset=15, start=1),
    "wrapping": one_node("Pad", X, [1, 2], None, [2], opset=19, mode="wrap"),
    "resize": one_node("Resize", IMAGE, None, None, [1, 4, 12, 9], opset=19, mode="linear"),
    "layer norm": one_node("LayerNormalization", X, noise(4), noise(4, seed=2)),
    "group norm": one_node("GroupNormalization", IMAGE, noise(4), noise(4, seed=2), opset=21, num_groups=2),
    "gelu": one_node("Gelu", X, opset=20, approximate="tanh"),
    "hard swish": one_node("HardSwish", X, opset=14),
    "einsum": one_node("Einsum", X, noise(4, 5), equation="abc,cd->bad"),
    "only a function": one_node("CenterCropPad", X, [2, 5, 2], opset=18),
    "per-axis weights": one_node("DequantizeLinear", BYTES, np.float32([0.5, 0.1]), np.int8([3, -2]), opset=19),
    "integers": one_node("Max", Fed(np.int32([1, 9])), np.int32([4]), opset=13),
}


@pytest.mark.parametrize("name", NEWER)
def test_an_op_means_the_same_at_opset_11(name):
    repaired = assert_repaired(*NEWER[name], "onnx-11")
    assert (opset_of(repaired), repaired.ir_version) == ({"": 11}, 6)


def test_the_old_runtime_is_the_real_one():
    require(OLD)


def test_what_need_not_change_stays():
    text = """g (float[n, 4] x) => (float[n, 1] y) {
      [dense] a = MatMul(x, w)
      axes = Constant<value_ints = [1]>()
      [smooth] b = Gelu(a)
      [mean] y = ReduceMean(b, axes)
    }"""
    model = parsed(text, opset=20, w=noise(4, 3))
    model.graph.node[3].doc_string = "a note"
    helper.set_model_props(model, {"labels": "a"})
    repaired = assert_repaired(model, [noise(5, 4)], "onnx-12")
    assert repaired.graph.node[0] == model.graph.node[0]
    assert (repaired.graph.node[-1].name, repaired.graph.node[-1].doc_string) == ("mean", "a note")
    assert (repaired.graph.input, repaired.graph.output) == (model.graph.input, model.graph.output)
    assert (repaired.metadata_props, opset_of(repaired)) == (model.metadata_props, {"": 12})
    found = {blocker.op: blocker.repair for blocker in surgery.check(model, "onnx-12").blockers}
    assert found == {"(file format)": "change-opset", "Gelu": "decompose", "ReduceMean": "change-opset"}


def test_an_op_that_the_opset_cannot_say_is_refused():
    with pytest.raises(surgery.Refusal, match=r"RoiAlign.*cannot shift the boxes"):
        fixed(one_node("RoiAlign", IMAGE, np.float32([[0, 0, 3, 3]]), [0], opset=16)[0], target="onnx-13")


def test_the_installed_runtime_gets_versions_that_it_takes():
    model, inputs = one_node("Relu", X, opset=onnx.defs.onnx_opset_version())
    model.ir_version = onnx.IR_VERSION
    assert_repaired(model, inputs, "onnx", "onnxruntime")
    assert assert_repaired(*one_node("Relu", X, opset=13), OLD).ir_version == 7


def test_the_opset_falls_to_one_that_has_kernels():
    """ONNX Runtime 1.32 takes opset 28, but has no DequantizeLinear for it."""
    newest = onnx.defs.onnx_opset_version()
    assert_repaired(*one_node("DequantizeLinear", Fed(BYTES), np.float32(0.5), opset=newest), "onnx", "onnxruntime")


def test_a_target_file_names_an_opset(tmp_path):
    (tmp_path / "board.toml").write_text('extends = "onnx"\nopset = 14\nremove = "HardSwish"')
    repaired = assert_repaired(*NEWER["hard swish"], tmp_path / "board.toml")
    assert "HardSwish" not in op_types(repaired)
    assert opset_of(fixed(NEWER["gelu"][0], target=tmp_path / "board.toml")) == {"": 14}


@pytest.mark.parametrize("name", ["onnx-10", "onnx-999", "onnxruntime-1.4", "onnxruntime-2.0"])
def test_a_number_that_cannot_be_is_named(name):
    with pytest.raises(surgery.UsageError, match=r"opset|ONNX Runtime"):
        fixed(NEWER["gelu"][0], target=load_target(name))


LACKING_KERNELS = {
    "float64": one_node("Conv", Fed(np.float64(noise(1, 2, 4, 4))), np.float64(noise(3, 2, 2, 2)), opset=11),
    "float64 at opset 9": one_node("Conv", Fed(np.float64(noise(1, 2, 4, 4))), np.float64(noise(3, 2, 2, 2)), opset=9),
    "signed": one_node("ConvInteger", Fed(BYTES), BYTES[:, :, :2, :2], np.int8(5), opset=11, pads=[1] * 4),
    "int16": one_node("Where", Fed([True, False]), np.int16([1, 2]), np.int16([-3, -4]), opset=11),
}


@pytest.mark.parametrize("name", LACKING_KERNELS)
def test_a_missing_kernel_is_found_and_replaced(name):
    assert "no kernel for" in " ".join(b.reason for b in surgery.check(LACKING_KERNELS[name][0], OLD).blockers)
    assert_repaired(*LACKING_KERNELS[name], OLD)


def test_an_old_model_is_raised_only_if_it_needs_new_nodes():
    text = """g (double[1, 2, 4, 4] x) => (double[1, 3, 2, 3] y) {
      a = Conv(x, w)
      y = Slice<starts = [1], ends = [3], axes = [2]>(a)
    }"""
    repaired = assert_repaired(parsed(text, 9, w=np.float64(noise(3, 2, 2, 2))), [np.float64(noise(1, 2, 4, 4))], OLD)
    assert opset_of(repaired)[""] == 11
    assert opset_of(fixed(one_node("Relu", X, opset=9)[0], target="onnx-13")) == {"": 9}


def half_converted(body, **declared):
    model = parsed(f"g (float16[2] x, float[2] z) => (float16[2] y) {{ {body} }}", w=np.float32([2, 3]))
    model.graph.value_info.extend(helper.make_tensor_value_info(name, code, [2]) for name, code in declared.items())
    return model


DISAGREEING = {
    "a stale cast": half_converted("n = Cast<to = 1>(w) \n m = Cast<to = 1>(x) \n y = Mul(m, n)"),
    "a declared operand": half_converted("n = Sub(w, z) \n y = Mul(x, n)", n=TensorProto.FLOAT16),
    "a float32 constant": half_converted("y = Mul(x, w)"),
    "a stale declaration": half_converted("h = Cast<to = 10>(w) \n n = Mul(x, h) \n y = Abs(n)", n=TensorProto.FLOAT),
}


@pytest.mark.parametrize("name", DISAGREEING)
def test_types_that_disagree_are_mended(name):
    assert "mend-types" in [blocker.repair for blocker in surgery.check(DISAGREEING[name]).blockers]
    got = run_in("onnxruntime", fixed(DISAGREEING[name]), [np.float16([4, 0.5]), np.zeros(2, np.float32)])
    assert_same(got, [np.float16([8, 1.5])])


def test_types_are_not_guessed():
    model = parsed("g (float16[2] x, float[2] z) => (bool[2] y) { y = Less(x, z) }")
    with pytest.raises(surgery.Refusal, match="float16 and float32"):
        fixed(model)


CONTROL = """g (float[4, 3] x) => (float[3] total, float[3, 4] sums, float[3] y) {
  total, sums = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
    body = step (float[3] before, float[3] row) => (float[3] after, float[3] item) {
      after = Add(before, row)
      item = Mul(after, w)
    }>(w, x)
  shape = Shape(x)
  count = Gather(shape, zero)
  doubled = Loop<body = twice (int64 i, bool going, float[3] old) => (bool still, float[3] new) {
      still = Identity(going)
      new = Add(old, old)
    }>(count, "", total)
  peak = ReduceMax<keepdims = 0>(x)
  high = Greater(peak, level)
  y = If<then_branch = a () => (float[3] r) { r = Relu(doubled) },
         else_branch = b () => (float[3] s) { s = Neg(doubled) }>(high)
}"""


def test_an_npu_gets_no_loop_branch_or_shape():
    model = parsed(CONTROL, w=noise(3), zero=np.int64(0), level=np.float32(3))
    repaired = fixed(model, target="onnx-npu")
    assert not {"If", "Loop", "Scan", "Shape"} & set(op_types(repaired))
    for x in (noise(4, 3), noise(4, 3) * 10):
        assert_same(run_in(OLD, repaired, [x]), run_in("onnxruntime", model, [x]))


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("x", [fed(3, 1), fed(2, 1, 3, free=[1]), fed(2, 4, 3, free=[0, 1]), Fed(np.int64([[5], [6]]))])
def test_an_exclusive_sum_along_a_short_axis_is_right_in_an_old_release(x, reverse):
    model, inputs = one_node("CumSum", x, np.array(1), exclusive=1, reverse=reverse, opset=13)
    assert any("exclusive" in blocker.reason for blocker in surgery.check(model, OLD).blockers)
    assert_repaired(model, inputs, OLD)


IMAGES, ROWS = Fed(BYTES.view(np.uint8)), Fed(BYTES.view(np.uint8)[0, 0])
FILTERS, POINT, POINTS = np.int8(noise(4, 2, 2, 2) * 30).view(np.uint8), np.uint8(3), np.uint8([9, 120, 128, 200])
STEP, STEPS = np.float32(0.01), np.float32([0.01, 0.02, 0.03, 0.04])
BY_CHANNEL = {
    "filters": ("ConvInteger", IMAGES, FILTERS, POINT, POINTS),
    "filters, alike": ("ConvInteger", IMAGES, FILTERS, POINT, np.uint8([7] * 4)),
    "signed filters, alike": ("ConvInteger", IMAGES, FILTERS.view(np.int8), POINT, np.int8([0] * 4)),
    "rows": ("MatMulInteger", ROWS, FILTERS.reshape(4, 8), POINTS[:, None], POINT),
    "scaled filters": ("QLinearConv", IMAGES, STEP, POINT, FILTERS, STEPS, POINTS, STEP * 31, POINTS[2]),
    "scaled rows": ("QLinearMatMul", ROWS, STEPS[:, None], POINTS[:, None], FILTERS.reshape(4, 8), STEP, POINT,
                    STEP * 31, POINTS[2]),
}  # fmt: skip


@pytest.mark.parametrize("name", BY_CHANNEL)
@pytest.mark.parametrize(("target", "runtime"), [(OLD, OLD), ("onnx", "onnxruntime")])
def test_zero_points_by_channel_that_a_kernel_refuses(name, target, runtime):
    model, inputs = one_node(*BY_CHANNEL[name], opset=13)
    repaired = assert_repaired(onnx.shape_inference.infer_shapes(model), inputs, target, runtime)
    assert "alike" not in name or op_types(repaired)["ConvInteger"] == 1


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        case("ScatterND", X, [[-1, 1], [0, -2]], fed(2, 4)),
        *[case("ConvTranspose", IMAGE, noise(4, 2, 2, 2), auto_pad=mode) for mode in ("SAME_UPPER", "SAME_LOWER")],
        case("ConvTranspose", IMAGE, noise(4, 2, 2, 2), output_shape=[6, 6]),
    ],
)
def test_forms_that_an_old_release_gets_wrong(op, operands, attrs):
    assert_converts(*one_node(op, *operands, opset=13, **attrs), OLD, OLD)
