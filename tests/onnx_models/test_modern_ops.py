"""Attention, sampling, scatters, transforms and scans, converted to .tflite and held to ONNX Runtime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models.making import Fed, assert_converts, assert_same, case, fed, noise, one_node, parsed
from support import run_in

import surgery

HEADS, SHARED, IMAGE, X = fed(2, 4, 3, 6), fed(2, 2, 3, 6, seed=2), fed(2, 4, 5, 6), fed(2, 3, 4)
PLACES = Fed(np.array([[[0, -1], [2, 2]]]))
BOXES = Fed(np.abs(noise(1, 12, 4)))
VOLUME, WINNERS = fed(1, 2, 3, 4, 3), Fed(np.array([0, 3, 9, 9, 17, 22, 31, 28]).reshape(2, 1, 2, 2), (0, 2, 3))
BYTES = Fed(np.array([0, 1, 77, 200, 255], np.uint8))
WORDS = Fed(np.array([-(2**31), -77, 0, 12345, 2**31 - 1], np.int32))


CASES = [
    case("Attention", HEADS, SHARED, SHARED, is_causal=1, opset=23),
    case("Attention", HEADS, HEADS, HEADS, Fed(np.tri(3, dtype=bool)), softcap=2.0, scale=0.3, opset=23),
    case("Attention", HEADS, SHARED, SHARED, fed(3, 8), fed(2, 2, 5, 6), fed(2, 2, 5, 6), results=3, opset=23),
    case("Attention", fed(2, 3, 8), X, X, q_num_heads=2, kv_num_heads=1, opset=23),
    case("RotaryEmbedding", HEADS, noise(9, 3), noise(9, 3, seed=1), Fed(np.array([[0, 4, 8]] * 2)), opset=23),
    *[
        case("GridSample", IMAGE, fed(2, 3, 4, 2), mode=mode, padding_mode=edge, align_corners=aligned, opset=20)
        for mode, edge, aligned in (("linear", "zeros", 0), ("nearest", "border", 1), ("linear", "reflection", 1),
                                    ("nearest", "reflection", 0), ("cubic", "zeros", 0))
    ],
    case("RoiAlign", IMAGE, Fed(np.array([[0, 1, 4, 3], [2, 2, 9, 5]], np.float32)), np.array([1, 0]), sampling_ratio=2,
         output_height=2, output_width=3),
    *[case("ScatterElements", X, PLACES, fed(1, 2, 2), axis=2, reduction=r, opset=18) for r in ("add", "mul", "max")],
    case("GatherND", X, Fed(np.array([[[1], [-1]], [[0], [2]]])), batch_dims=1),
    case("OneHot", PLACES, np.array(4), np.array([2, 5], np.float32), axis=1),
    case("Hardmax", X, axis=1), case("Hardmax", X, opset=11), case("EyeLike", fed(3, 4), k=1),
    case("NonZero", Fed(np.eye(3, dtype=np.float32))), case("Compress", X, Fed(np.array([True, False, True])), axis=1),
    case("LpPool", IMAGE, kernel_shape=[2, 3], pads=[1, 0, 0, 1], p=3), case("GlobalLpPool", IMAGE),
    case("NonMaxSuppression", BOXES, fed(1, 2, 12), np.array([3]), np.float32([0.3]), center_point_box=1),
    case("DFT", fed(2, 6, 1), onesided=1), case("DFT", fed(2, 6, 2), np.array(8), inverse=1),
    case("DFT", fed(2, 1, 1), onesided=1),
    case("STFT", fed(1, 40, 1), np.array(6), noise(16)),
    *[case("BitShift", BYTES, Fed(np.uint8([7, 1, 2, 3, 0])), direction=way) for way in ("LEFT", "RIGHT")],
    *[case(f"Bitwise{how}", WORDS, Fed(np.roll(WORDS.array, 1)), opset=18) for how in ("And", "Or")],
    case("BitwiseNot", WORDS, opset=18),
    *[case("Det", fed(*shape, free=range(len(shape) - 2))) for shape in ((1, 1), (2, 2), (2, 3, 3, 3), (4, 6, 6))],
    case("Det", Fed(np.float32([np.eye(3)[[1, 0, 2]], np.eye(3)[[1, 2, 0]], np.ones((3, 3)), np.tri(3, k=-1)]))),
    case("Col2Im", fed(2, 12, 12, free=[0]), [5, 5], [2, 3], opset=18),
    case("Col2Im", fed(1, 8, 12), [6, 7], [2, 2], strides=[2, 2], pads=[1, 0, 2, 1], dilations=[2, 2], opset=18),
    case("Col2Im", fed(1, 3, 3), [8], [3], strides=[2], opset=18),
    case("Col2Im", fed(1, 8, 8), [3, 4, 3], [2, 1, 2], pads=[0] * 6, strides=[1, 1, 2], opset=18),
    case("ConvTranspose", VOLUME, noise(2, 3, 2, 3, 2), noise(3), strides=[2, 1, 2], pads=[0, 1, 0, 1, 0, 0]),
    case("ConvTranspose", VOLUME, noise(2, 2, 2, 2, 2), group=2, dilations=[1, 2, 1], strides=[2, 2, 2]),
    *[
        case("MaxPool", x, kernel_shape=kernel, results=2, storage_order=order, **window)
        for x, kernel, window in (
            (fed(2, 4, 5, 6, free=[0]), [2, 2], {"strides": [2, 2], "ceil_mode": 1}),
            (Fed(np.uint8(IMAGE.array > 1)), [3, 2], {"pads": [2, 1, 1, 0], "dilations": [2, 1]}),
            (X, [3], {"auto_pad": "SAME_LOWER", "strides": [2]}), (VOLUME, [2, 1, 2], {}),
        )
        for order in (0, 1)
    ],
    case("MaxUnpool", fed(2, 1, 2, 2, free=(0, 2, 3)), WINNERS, kernel_shape=[2, 2], strides=[2, 2]),
    case("MaxUnpool", fed(2, 1, 2, 2), WINNERS, kernel_shape=[3, 3], strides=[2, 3], pads=[1, 0, 0, 1]),
    case("MaxUnpool", fed(2, 1, 2, 2), WINNERS, [2, 1, 5, 5], kernel_shape=[2, 2], strides=[2, 2]),
    *[case("Unique", Fed(np.array([[3, -1, 3], [7, -1, 3]], kind)), results=4, sorted=order)
      for kind in (np.float32, np.int64) for order in (0, 1)],
    *[case("Resize", IMAGE, None, None, [7, 4], axes=[2, 3], keep_aspect_ratio_policy=policy, mode=mode, opset=18)
      for policy in ("not_larger", "not_smaller") for mode in ("nearest", "linear")],
    *[case("MelWeightMatrix", *np.int32(sizes), *np.float32(edges))
      for sizes, edges in (((8, 16, 8192), (0, 4096)), ((80, 400, 16000), (0, 8000)), ((40, 512, 22050), (20, 7600)))],
]  # fmt: skip


@pytest.mark.parametrize(("op", "operands", "attrs"), CASES)
def test_the_tflite_gives_what_onnx_runtime_does(op, operands, attrs):
    assert_converts(*one_node(op, *operands, **attrs))


@pytest.mark.parametrize("batch", ["2", "N"])
def test_a_scan_runs_along_any_axis_and_either_way(batch):
    text = """
        g (float[2] start, float[2, 9] xs) => (float[2] last, float[2, 9] sums) {
            last, sums = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [1], body = step (float[2] total, float[2] x) => (float[2] next, float[2] shown) {
                    next = Add(total, x)
                    shown = Mul(next, start)
                }> (start, xs)
        }"""
    assert_converts(parsed(text.replace("[2", f"[{batch}")), [noise(2), noise(2, 9)])


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        *[case(op, Fed(np.float32([-1, -0.5, -1e-8, 0, 1e-8, 3, np.inf]))) for op in ("Expm1", "Log1p")],
        case("ScatterElements", X, PLACES, fed(1, 2, 2), axis=2, reduction="mean"),
        case("ScatterND", Fed(np.int32([-7, 2, 5])), np.array([[0], [0], [2]]), np.int32([1, 2, 2]), reduction="mean"),
    ],
)
def test_the_ops_that_onnx_runtime_lacks_give_what_the_standard_does(op, operands, attrs):
    proto, inputs = one_node(op, *operands, opset=29, **attrs)
    (wanted,) = ReferenceEvaluator(proto).run(None, {port.name: x for port, x in zip(proto.graph.input, inputs)})
    for target, runtime in (("tflite", "litert"), ("onnx", "onnxruntime"), ("onnx-11", "onnxruntime")):
        result = surgery.fix(proto, target=target, verify="off")
        np.testing.assert_allclose(run_in(runtime, result.to_bytes(), inputs)[0], wanted, rtol=1e-5)


def test_a_body_may_read_its_axes_from_outside():
    proto = parsed(
        """g (float[2] start, float[3, 2] xs) => (float[2] last, float[3, 2, 1] sums) {
            last, sums = Scan <num_scan_inputs = 1,
                body = step (float[2] total, float[2] x) => (float[2] next, shown) {
                    next = Add(total, x)
                    shown = Unsqueeze(next, axes)
                }> (start, xs)
        }""",
        axes=[-1],
    )
    assert_converts(proto, [noise(2), noise(3, 2)])


def test_a_function_of_another_domain_has_the_standard_ops_of_its_own_opset():
    proto, inputs = one_node("FlexAttention", HEADS, SHARED, SHARED, domain="ai.onnx.preview", opset=26)
    wanted = run_in("onnxruntime", *one_node("Attention", HEADS, SHARED, SHARED, opset=23))
    assert_same(run_in("litert", surgery.fix(proto, target="tflite", verify="off").to_bytes(), inputs), wanted)
