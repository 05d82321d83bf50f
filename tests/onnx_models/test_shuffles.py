"""ShuffleNets lose their shuffles."""

import numpy as np
import pytest
from onnx_models.making import noise, parsed
from support import assert_close, run_in

import surgery

# Each gives `kept` and `half` from `x`. The first is torchvision's, the second takes even and odd channels.
SHUFFLES = {
    "interleaved": """apart = Reshape(x, pairs) \n swapped = Transpose<perm = [0, 2, 1, 3, 4]>(apart)
        whole = Reshape(swapped, image) \n kept, half = Split<axis = 1>(whole)""",
    "alternating": """apart = Reshape(x, rows) \n swapped = Transpose<perm = [1, 0, 2]>(apart)
        whole = Reshape(swapped, halves) \n kept = Gather(whole, zero) \n half = Gather(whole, one)""",
}
SIZES = {"pairs": [1, 2, 4, 3, 3], "image": [1, 8, 3, 3], "rows": [4, 2, 9], "halves": [2, 1, 4, 3, 3]}


def shuffle_net(shuffle, exposed):
    outputs = ", ".join(f"float[1, ?, 3, 3] {name}" for name in ("y", *exposed))
    text = f"""g (float[1, 3, 3, 3] input) => ({outputs}) {{
      a = Conv(input, first)
      x0 = Relu(a)
      x1 = local.Block(x0, w0, bias, pairs, image, rows, halves, zero, one)
      x2 = local.Block(x1, w1, bias, pairs, image, rows, halves, zero, one)
      x3 = local.Block(x2, w2, bias, pairs, image, rows, halves, zero, one)
      spread = Conv<group = 8, pads = [1, 1, 1, 1]>(x3, taps)
      smooth = Tanh(spread)
      y = Conv(smooth, last)
    }}
    <domain: "local", opset_import: ["" : 17]>
    Block (x, w, bias, pairs, image, rows, halves, zero, one) => (out) {{
      {SHUFFLES[shuffle]}
      mixed = Conv(half, w, bias)
      gate = Sigmoid(mixed)
      active = Mul(mixed, gate)
      out = Concat<axis = 1>(kept, active)
    }}"""
    filters = {f"w{block}": noise(4, 4, 1, 1, seed=block) for block in range(3)}
    others = {"first": noise(8, 3, 1, 1), "taps": noise(8, 1, 3, 3), "last": noise(2, 8, 1, 1), "bias": noise(4)}
    return parsed(text, **filters, **others, **SIZES, zero=np.int64(0), one=np.int64(1))


@pytest.mark.parametrize("exposed", [(), ("x0",), ("x2",), ("spread",)], ids=str)
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_shuffle_goes_into_the_weights(shuffle, exposed):
    model, inputs = shuffle_net(shuffle, exposed), [noise(1, 3, 3, 3)]
    result = surgery.fix(model, target="tflite", verify="off")
    assert_close(run_in("litert", result.to_bytes(), inputs), run_in("onnxruntime", model, inputs))
    assert result.ops_after["TRANSPOSE"] == 2 + len(exposed)
    assert result.ops_after["GATHER"] <= len(exposed)
