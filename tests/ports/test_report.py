"""What `--report` says of the ports, the verification, the arena and the loss."""

from html import escape

import numpy as np

import surgery
from surgery.cli.report import render
from surgery.testing import build_model, f32, weights


def test_the_page_has_each_figure_and_names_stay_text():
    name = '<img src=x>"'
    model = build_model({name: f32(1, 64)}, lambda b, x: b.op("tf.MatMul", x, weights(64, 16)))
    data = np.random.default_rng(0).random((8, 64), np.float32)
    result = surgery.fix(model, target="tflite-micro", quantize="int8", data=data)
    page = render("m.pb", None, result, ["fix", "my model.pb", "--rename", f"a={name}"])
    assert "<img" not in page
    assert escape("surgery fix 'my model.pb'") in page
    assert f"{escape(name)}: [1, 64]" in page
    assert f'{escape(name)}</td><td class="number">{result.verdict.loss.layers[name]:.2%}' in page
    assert "float32[1,16]" in page.replace(" ", "")
    assert result.verdict.runtimes[1] in page
    assert f"The peak is {4 * 64 + 64}, at operator 1, QUANTIZE" in page
