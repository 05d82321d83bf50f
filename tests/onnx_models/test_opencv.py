"""Valid ONNX on which OpenCV's importer fails, or gives wrong numbers."""

import pytest
from onnx_models.making import assert_converts, case, fed, noise, one_node, parsed
from support import require

import surgery

OPENCV, SEQUENCE = "opencv-onnx", fed(1, 2, 6)


@pytest.fixture(autouse=True)
def _opencv():
    require(OPENCV)


@pytest.mark.parametrize(
    ("op", "operands", "attrs"),
    [
        *[case(op, SEQUENCE, axes=[0]) for op in ("ReduceL1", "ReduceL2", "ReduceSumSquare")],
        case("Conv", SEQUENCE, noise(3, 2, 3), pads=[2, 0], strides=[2]),
        case("Conv", fed(1, 2, 4, 4), noise(3, 2, 3, 3), None),
        case("MaxPool", SEQUENCE, kernel_shape=[2], auto_pad="SAME_UPPER"),
        case("Gemm", fed(2, 3), noise(3, 4), None),
        case("Concat", SEQUENCE, noise(1, 1, 6), axis=1),
        case("Concat", SEQUENCE, noise(1, 2, 0), axis=2),
    ],
)
def test_a_form_is_replaced(op, operands, attrs):
    assert_converts(*one_node(op, *operands, **attrs), OPENCV, OPENCV)


def test_a_row_in_reused_memory_is_gathered_from():
    text = """g (float[1, 8] x) => (float[2, 3] y) {
        wide = Tanh(x)
        again = MatMul(wide, square)
        row = MatMul(again, narrowing)
        y = Gather(row, twice)
    }"""
    proto = parsed(text, square=noise(8, 8), narrowing=noise(8, 3), twice=[0, 0])
    assert_converts(proto, [noise(1, 8)], OPENCV, OPENCV)


def test_a_constant_is_added_to_a_product_with_one_column():
    text = "g (float[2, 2, 3, 2] x) => (float[2, 2, 3, 1] y) { p = MatMul(x, w) y = Add(p, bias) }"
    assert_converts(parsed(text, w=noise(2, 1), bias=noise(2, 3, 1)), [noise(2, 2, 3, 2)], OPENCV, OPENCV)


def test_an_output_gets_the_shape_that_the_file_left_out():
    proto = parsed("g (float[2, 3] x) => (float[] y) { y = Neg(x) }")
    assert "declares no shape" in surgery.check(proto, OPENCV).blockers[0].reason
    assert_converts(proto, [noise(2, 3)], OPENCV, OPENCV)
