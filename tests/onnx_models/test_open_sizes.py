"""What exporters write for speech and text models, whose sizes are open or follow from the data."""

import numpy as np
import pytest
from onnx_models.making import Fed, assert_converts, assert_same, fed, noise, one_node, parsed
from support import run_in

import surgery
from surgery.ir import Type
from surgery.verification.hints import Hints
from surgery.verification.sizes import candidate_shapes

OPEN = (0, 1, 2)


@pytest.mark.parametrize("reduction", ["none", "add", "max", "mul"])
@pytest.mark.parametrize("places", [[[1, -1], [0, 2]], [[1], [0]], [[[1, 0, 3]]], np.zeros((0, 3))])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_scatter_takes_open_sizes(reduction, places, is_constant):
    places = np.int64(places)
    updates = fed(*places.shape[:-1], *(2, 3, 4)[places.shape[-1] :], free=OPEN, seed=2)
    indices = places if is_constant else Fed(places, range(places.ndim - 1))
    assert_converts(*one_node("ScatterND", fed(2, 3, 4, free=OPEN), indices, updates, reduction=reduction, opset=18))


def test_a_large_scatter_does_not_compare_each_row_with_each_update():
    places = Fed(np.random.default_rng(0).permutation(50_000)[:20_000, None])
    assert_converts(*one_node("ScatterND", fed(50_000, 2), places, fed(20_000, 2)))


def voice(ending="y = Add(x, scaled)"):
    return parsed(f"""
        g (float[1, N] x, float[1] loudness) => (float[1, N] y) {{
            drawn = RandomNormalLike(x)
            spread = Exp(x)
            shaped = Mul(drawn, spread)
            scaled = Mul(shaped, loudness)
            {ending}
        }}""")


def test_noise_that_is_scaled_by_zero_goes():
    result = surgery.fix(voice(), target="tflite", values={"loudness": [0]})
    assert result.verdict.status == "verified"
    assert_same(run_in("litert", result.to_bytes(), [noise(1, 5)]), [noise(1, 5)])


@pytest.mark.parametrize(("proto", "loudness"), [(voice(), 0.5), (voice("y = Add(shaped, scaled)"), 0)])
def test_noise_that_counts_is_refused_with_the_ways_out(proto, loudness):
    with pytest.raises(surgery.Refusal, match=r"random numbers.*--set.*--inputs"):
        surgery.fix(proto, target="tflite", values={"loudness": [loudness]})


def test_noise_can_be_fed_in():
    assert surgery.fix(voice(), target="tflite", inputs=["x", "loudness", "drawn"]).verdict.status == "verified"


def test_the_size_of_an_embedding_is_not_taken_for_the_length_of_a_text():
    types, hints = [Type("int64", (None, None))] * 2, [Hints(is_index=True, sizes=[40, n]) for n in (50, 2)]
    assert next(candidate_shapes(types, hints)) == ((1, 16), (1, 16))


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("starts", [False, True])
def test_a_loop_that_stops_by_itself_collects_its_items(width, starts):
    text = f"""g (float[{width}] x, bool starts) => (float[M, {width}] y) {{
        last, y = Loop <body = step (int64 i, bool c, float[{width}] t) => (bool goes, next, shown) {{
            next = Add(t, one)
            shown = Neg(next)
            highest = ReduceMax <keepdims = 0> (next)
            goes = Less(highest, five)
        }}> (most, starts, x)
    }}"""
    proto = parsed(text, one=np.float32(1), five=np.float32(5), most=np.int64(50))
    (got,) = run_in(
        "litert", surgery.fix(proto, target="tflite", verify="off").to_bytes(), [np.zeros(width, "f"), starts]
    )
    assert got.tolist() == [[-step] * width for step in range(1, 6) if starts]
