"""fold-bn on ONNX graphs, which stay ONNX."""

import pytest
from onnx_models.making import fed, fixed, noise, one_node, op_types, parsed
from support import assert_close, run_in

import surgery

NORMAL = "y = BatchNormalization<epsilon = 0.01>(h, scale, offset, mean, variance)"
STATISTICS = {
    "scale": noise(4),
    "offset": noise(4, seed=1),
    "mean": noise(4, seed=2),
    "variance": noise(4, seed=3) ** 2,
}


@pytest.mark.parametrize(
    ("shape", "layer", "kernel", "left"),
    [
        ((2, 3, 5, 5), "h = Conv(x, w)", (4, 3, 3, 3), {"Conv": 1}),
        ((2, 4, 5), "h = Conv<group = 2>(x, w, mean)", (4, 2, 3), {"Conv": 1}),
        ((2, 3, 5, 5), "h = ConvTranspose<strides = [2, 2]>(x, w)", (3, 4, 3, 3), {"ConvTranspose": 1}),
        ((2, 4, 5), "h = ConvTranspose<group = 4>(x, w)", (4, 1, 3), {"ConvTranspose": 1, "Mul": 1, "Add": 1}),
        ((2, 4), "h = Gemm<transB = 1, alpha = 0.5>(x, w, mean)", (4, 4), {"Gemm": 1}),
        ((2, 4), "h = Gemm(x, w)", (4, 4), {"Gemm": 1}),
        ((2, 4), "h = Gemm<beta = 2.0>(x, w, mean)", (4, 4), {"Gemm": 1, "Mul": 1, "Add": 1}),
        ((2, 4), "p = MatMul(x, w) \n h = Sub(mean, p)", (4, 4), {"MatMul": 1, "Add": 1}),
        ((2, 4, 4), "h = MatMul(x, w)", (4, 4), {"MatMul": 1, "Mul": 1, "Add": 1}),
        ((2, 4, 4, 4), "c = Conv(x, w) \n h = Mul(c, mean)", (4, 4, 1, 1), {"Conv": 1, "Mul": 2, "Add": 1}),
        ((2, 4, 4, 4), "c = Conv(x, w) \n h = Conv(c, w)", (4, 4, 1, 1), {"Conv": 2, "Mul": 1, "Add": 1}),
    ],
)
def test_batch_norm_goes_into_the_weights_where_it_can(shape, layer, kernel, left):
    text = f"g (float{list(shape)} x) => (float[] y) {{ {layer} \n {NORMAL} }}"
    original, inputs = parsed(text, w=noise(*kernel), **STATISTICS), [noise(*shape)]
    repaired = fixed(original, passes="fold-bn")
    assert op_types(repaired) == left
    assert_close(run_in("onnxruntime", repaired, inputs), run_in("onnxruntime", original, inputs))


def test_layer_behind_an_untyped_custom_op_is_left_alone():
    text = f"g (float[1, 4, 2] x) => (float[] y) {{ u = local.Mine(x) \n h = Conv(u, w) \n {NORMAL} }}"
    repaired = fixed(parsed(text, w=noise(4, 4, 1), **STATISTICS), passes="fold-bn")
    assert op_types(repaired) == {"Mine": 1, "Conv": 1, "BatchNormalization": 1}


def test_statistics_for_another_number_of_channels_are_not_broadcast():
    model, _ = one_node("BatchNormalization", fed(4, 1), *[noise(4) ** 2] * 4)
    with pytest.raises(surgery.Refusal, match=r"sizes \[1, 4\] must be equal"):
        surgery.fix(model, target="tflite", verify="off")
