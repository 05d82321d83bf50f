"""Attention, sampling, scatters, transforms and scans, converted to .tflite and held to ONNX Runtime."""

import numpy as np
import pytest
from onnx_models.making import Fed, assert_converts, case, fed, noise, one_node, parsed

HEADS, SHARED, IMAGE, X = fed(2, 4, 3, 6), fed(2, 2, 3, 6, seed=2), fed(2, 4, 5, 6), fed(2, 3, 4)
PLACES = Fed(np.array([[[0, -1], [2, 2]]]))
BOXES = Fed(np.abs(noise(1, 12, 4)))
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
    case("STFT", fed(1, 40, 1), np.array(6), noise(16)),
    *[case("BitShift", BYTES, Fed(np.uint8([7, 1, 2, 3, 0])), direction=way) for way in ("LEFT", "RIGHT")],
    *[case(f"Bitwise{how}", WORDS, Fed(np.roll(WORDS.array, 1)), opset=18) for how in ("And", "Or")],
    case("BitwiseNot", WORDS, opset=18),
]  # fmt: skip


@pytest.mark.parametrize(("op", "operands", "attrs"), CASES)
def test_the_tflite_gives_what_onnx_runtime_does(op, operands, attrs):
    assert_converts(*one_node(op, *operands, **attrs))


def test_a_scan_runs_along_any_axis_and_either_way():
    proto = parsed("""
        g (float[2] start, float[2, 9] xs) => (float[2] last, float[2, 9] sums) {
            last, sums = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [1], body = step (float[2] total, float[2] x) => (float[2] next, float[2] shown) {
                    next = Add(total, x)
                    shown = Mul(next, start)
                }> (start, xs)
        }""")
    assert_converts(proto, [noise(2), noise(2, 9)])
