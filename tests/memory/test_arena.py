"""The computed arena against the real TFLite Micro."""

import numpy as np
import pytest
from memory.cells import cell, run, sequence_model
from support.builtin_samples import forms, sample
from support.fixtures import model_path
from tflite_dialect.making import bias_for, builtin, lstm, quantized

import surgery
from surgery import formats
from surgery.errors import UsageError
from surgery.ir import Quant, Type
from surgery.runtimes import RuntimeFailure
from surgery.runtimes.arena import compute_arena, confirmed_arena, kernels
from surgery.targets import load_target
from surgery.testing import f32, shared_workers, weights

MARGIN = 512


def contents_of(model):
    return b"".join(formats.serialize(model, "tflite"))


def runs_in(contents, size):
    try:
        shared_workers()["tflite-micro"].try_arena(contents, size)
    except RuntimeFailure:
        return False
    return True


def int8(*shape):
    return Type("int8", shape, Quant((0.05,), (0,)))


def convolution(op, x, taps, stride=1, padding="SAME"):
    depthwise = op == "DEPTHWISE_CONV_2D"
    channels, packed = taps[3 * depthwise], quantized(weights(*taps), axis=3 * depthwise)
    sizes = [-(-(size - (padding == "VALID") * (n - 1)) // stride) for size, n in zip(x[1:3], taps[1:3])]
    options = {"depth_multiplier": channels // x[3]} if depthwise else {}
    operands = int8(*x), packed, bias_for(int8(*x), packed, channels)
    return contents_of(
        builtin(
            op,
            *operands,
            padding=padding,
            stride_h=stride,
            stride_w=stride,
            types=[int8(1, *sizes, channels)],
            **options,
        )
    )


REPAIRS = {
    "loop": lambda: surgery.fix(model_path("esp32-lstm"), target="tflite-micro", verify="off"),
    "variables": lambda: surgery.fix(model_path("stateful-lstm"), target="tflite-micro", verify="off"),
    "unrolled": lambda: surgery.fix(
        sequence_model(lambda b, xs: run(b, xs, [cell()], looped=False)[0]), target="tflite-micro", verify="off"
    ),
    "fused": lambda: surgery.fix(lstm(f32(2, 30, 8), 2, cells=16), target="tflite-micro", verify="off"),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_the_figure_is_enough_and_little_more(name):
    contents = REPAIRS[name]().to_bytes()
    size = compute_arena(contents).size
    assert runs_in(contents, size)
    assert not runs_in(contents, size - MARGIN)


@pytest.mark.parametrize("type_name", ["float32", "qint8", "qint16"])
def test_every_kernel_runs_in_the_figure(type_name):
    target, tried = load_target("tflite-micro"), 0
    for form in forms(4):
        model, _ = sample(form, type_name, 4) if "/" not in form and form != "WHERE" else (None, None)
        ops = [node for node in model.walk() if node.inputs] if model else []
        if ops and not any(map(target.objection, ops)):
            contents, tried = contents_of(model), tried + 1
            # The inputs are left as the arena has them, which a division may refuse.
            assert runs_in(contents, compute_arena(contents).size) or not runs_in(contents, 1 << 20), form
    assert tried > 30


def test_every_builtin_of_the_target_has_a_cost():
    from surgery.formats.tflite.schema import builtin_names

    target = load_target("tflite-micro")
    assert {name for name in builtin_names() if target.has(f"tfl.{name}")} <= set(kernels.OWN_DATA)


def test_the_peak_names_its_tensors():
    arena = compute_arena(convolution("CONV_2D", (1, 8, 8, 8), (16, 3, 3, 8)), "esp32-s3")
    assert arena.peak_op == "CONV_2D"
    assert [(held.origin, held.type, held.bytes) for held in arena.peak] == [
        ("CONV_2D scratch", "", 5568),
        ("CONV_2D result", "int8[1,8,8,16]", 1024),
        ("input", "int8[1,8,8,8]", 512),
    ]


# What the size functions of ESP-NN d45b843 return, compiled for this host.
@pytest.mark.parametrize(
    ("op", "x", "taps", "stride", "padding", "scratch"),
    [
        ("CONV_2D", (1, 8, 8, 12), (16, 1, 1, 12), 1, "SAME", 1600),
        ("CONV_2D", (1, 9, 9, 1), (8, 5, 5, 1), 2, "SAME", 416),
        ("CONV_2D", (1, 9, 9, 16), (8, 3, 3, 16), 2, "VALID", 4000),
        ("DEPTHWISE_CONV_2D", (1, 8, 8, 16), (1, 3, 3, 16), 1, "SAME", 1760),
        ("DEPTHWISE_CONV_2D", (1, 60, 60, 16), (1, 3, 3, 16), 2, "SAME", 3136),
        ("DEPTHWISE_CONV_2D", (1, 8, 8, 24), (1, 3, 3, 24), 1, "SAME", 7008),
        ("DEPTHWISE_CONV_2D", (1, 8, 8, 8), (1, 5, 5, 8), 1, "VALID", 1456),
        ("DEPTHWISE_CONV_2D", (1, 8, 8, 6), (1, 3, 3, 6), 1, "SAME", 1792),
        ("DEPTHWISE_CONV_2D", (1, 9, 8, 1), (1, 3, 2, 8), 2, "SAME", 272),
    ],
)
def test_scratch_of_the_esp32_s3(op, x, taps, stride, padding, scratch):
    peak = compute_arena(convolution(op, x, taps, stride, padding), "esp32-s3").peak
    assert [held.bytes for held in peak if "scratch" in held.origin] == [-(-scratch // 16) * 16]


def test_a_chip_adds_nothing_to_float_kernels_buffers():
    contents = REPAIRS["loop"]().to_bytes()
    assert {compute_arena(contents, chip).buffers for chip in (None, "esp32", "esp32-s3", "cortex-m")} == {
        compute_arena(contents).buffers
    }


def test_cortex_m_keeps_room_for_four_windows():
    peak = compute_arena(convolution("CONV_2D", (1, 8, 8, 8), (16, 3, 3, 8)), "cortex-m").peak
    assert [held.bytes for held in peak if "scratch" in held.origin] == [4 * 80]


def test_the_libraries_of_2022_get_more_room():
    """TensorFlowLite_ESP32, built for this host, loads this file in 3,344 bytes."""
    model = sequence_model(lambda b, xs: b.transpose(run(b, xs, [cell()])[0], [1, 0, 2]), batch=2)
    old, new = (
        surgery.fix(model, target=target, passes="fuse-lstm", verify="off").as_dict()["arena"]
        for target in ("tflite-micro-2022", "tflite-micro-2024")
    )
    assert new < 3344 <= old < 5000


def test_an_unknown_chip_is_named():
    with pytest.raises(UsageError, match="Did you mean 'esp32-s3'"):
        compute_arena(contents_of(builtin("NEG", f32(4))), "esp32s3")


def test_the_real_runtime_adds_what_is_not_known(monkeypatch):
    contents = contents_of(builtin("BATCH_MATMUL", f32(2, 4, 64), np.ones((2, 64, 64), np.float32)))
    known = compute_arena(contents).size
    monkeypatch.delitem(kernels.REFERENCE, "BATCH_MATMUL")
    assert compute_arena(contents).size < known - 32_000
    arena = confirmed_arena(contents, None, shared_workers()["tflite-micro"])
    assert arena.is_confirmed and abs(arena.size - known) <= 256
