"""The Ethos-U targets. `fix` itself has Vela compile each result, and refuses one that is not whole."""

import numpy as np
import pytest
from quantizer.networks import classifier, conv, error_of, quantized
from support import require, run_in
from tflite_dialect.making import inputs_for

import surgery
from surgery.jobs import compiling
from surgery.testing import build_model, f32, i8, one_op, weights


@pytest.fixture(autouse=True)
def _vela():
    require("vela")


@pytest.mark.parametrize(("npu", "macs"), [("u55", 128), ("u65", 256), ("u85", 256)])
def test_a_float_model_is_quantized_whole_and_the_command_is_given(npu, macs, tmp_path):
    result = quantized(classifier(), f"ethos-{npu}", output=tmp_path / "my model.tflite")
    assert result.compile_command == f"vela '{result.path}' --accelerator-config ethos-{npu}-{macs}"
    assert not result.verdict.target_ran
    assert error_of(result, classifier()) < 0.04
    assert surgery.check(result, f"ethos-{npu}").blockers == []


def test_a_float_model_is_told_to_use_quantize():
    with pytest.raises(surgery.Refusal, match="--quantize int8"):
        surgery.fix(classifier(), target="ethos-u55")
    assert all("--quantize" in blocker.reason for blocker in surgery.check(classifier(), "ethos-u55").blockers)


def transposed(b, x, size, stride, padding):
    length = x.shape[1] * stride + (max(size - stride, 0) if padding == "VALID" else 0)
    options = {"stride_h": stride, "stride_w": stride, "padding": padding}
    return b.op("tfl.TRANSPOSE_CONV", [2, length, length, 3], weights(3, size, size, 4), x, weights(3), **options)


def every_other(b, x, first):
    return b.op("tf.StridedSlice", x, [0, 0, 0, first], [2, 8, 8, 4], [1, 1, 1, 2])


REFUSED = {
    "gather": lambda b, x: b.op("tf.GatherV2", x, [3, 0, 1], 3),
    "depth to space": lambda b, x: b.op("tf.DepthToSpace", x, block_size=2),
    "space to depth": lambda b, x: b.op("tf.SpaceToDepth", x, block_size=2),
    "stride 4": lambda b, x: conv(b, x, 4, 7, 4),
    "depthwise stride 5": lambda b, x: b.op(
        "tfl.DEPTHWISE_CONV_2D", x, weights(1, 4, 4, 4), weights(4), stride_h=5, stride_w=4, depth_multiplier=1
    ),
    "transposed by 4": lambda b, x: transposed(b, x, 4, 4, "SAME"),
    "transposed by 3": lambda b, x: transposed(b, x, 5, 3, "VALID"),
    "nearest by 3": lambda b, x: b.op("tf.ResizeNearestNeighbor", x, [24, 24]),
    "mean of a batch": lambda b, x: b.op("tf.Mean", x, [1, 2]),
    "mean over depth": lambda b, x: b.op("tf.Mean", x, [3], keep_dims=True),
    "broadcast": lambda b, x: b.op("tf.BroadcastTo", b.op("tf.Max", x, [1], keep_dims=True), [2, 8, 8, 4]),
    "normalization": lambda b, x: b.op("tfl.L2_NORMALIZATION", x),
    "reversal": lambda b, x: b.op("tf.StridedSlice", x, [0, 7, 0, 0], [2, 0, 8, 4], [1, -1, 1, 1]),
    "maxout": lambda b, x: b.op(
        "tf.SelectV2", b.op("tf.Less", first := every_other(b, x, 0), second := every_other(b, x, 1)), second, first
    ),
}


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
@pytest.mark.parametrize("name", REFUSED)
def test_a_quantized_op_that_vela_refuses_is_rewritten(name, target):
    ports = {"input_0": "int8", "output_0": "int8"}
    model = quantized(build_model([f32(2, 8, 8, 4)], REFUSED[name]), "tflite", port_types=ports, verify="off")
    result = surgery.fix(model, target=target, verify="off")
    inputs = inputs_for(model.model)
    (got,), (wanted,) = (run_in("litert", own.to_bytes(), inputs) for own in (result, model))
    assert np.abs(got.astype(int) - wanted).max() <= 1


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_a_quantized_function_that_the_npu_lacks_is_looked_up(target):
    x, y = i8(1, 256, scale=1 / 64, zero_point=-128), i8(1, 256, scale=1 / 128, zero_point=-128)
    result = surgery.fix(one_op("tfl.SQRT", x, types=[y]), target=target, verify="off")
    stored = np.arange(-128, 128, dtype=np.int8)[None]
    (got,) = run_in("litert", result.to_bytes(), [stored])
    assert np.abs(got.astype(int) - y.quant.quantize(np.sqrt(x.quant.dequantize(stored)), "int8")).max() <= 1


def test_vela_has_the_last_word(tmp_path):
    lenient = tmp_path / "lenient.toml"
    lenient.write_text('extends = "ethos-u55"\nadd = "DEPTH_TO_SPACE"\n')
    model = quantized(build_model([f32(2, 8, 8, 4)], REFUSED["depth to space"]), "tflite", verify="off")
    assert [blocker.op for blocker in surgery.check(model, lenient).blockers] == ["DEPTH_TO_SPACE"]
    with pytest.raises(surgery.Refusal, match=r"DEPTH_TO_SPACE.*Vela leaves it on the CPU"):
        surgery.fix(model, tmp_path / "out.tflite", target=lenient)
    assert not (tmp_path / "out.tflite").exists()


def test_without_vela_the_rules_stand_alone_and_say_so(monkeypatch):
    monkeypatch.setattr(compiling, "is_installed", lambda runtime: False)
    result = quantized(classifier(), "ethos-u55", verify="off")
    for notes in result.notes, surgery.check(result, "ethos-u55").notes:
        assert any("'ethos-u' extra" in note.text for note in notes)
