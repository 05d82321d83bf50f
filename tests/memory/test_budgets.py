"""`--ram` and `--flash` choose among repairs, and the summary says what the result takes."""

import itertools

import numpy as np
import pytest
from memory.cells import cell, resolver, run, sequence_model
from onnx_models.making import noise
from support import assert_close, evaluate, run_in
from support.fixtures import model_path
from workbench.commands import surgery_command

import surgery
from surgery.errors import Refusal, UsageError
from surgery.runtimes.arena import compute_arena
from surgery.runtimes.arena.layout import read_subgraphs
from surgery.testing import build_model, f32, shared_workers, weights

MICRO = {"target": "tflite-micro", "verify": "off"}


def arena(result):
    return result.as_dict()["arena"]


def assert_right(result, model):
    inputs = [noise(*value.shape) for value in model.graph.inputs]
    assert_close(run_in("tflite-micro", result.to_bytes(), inputs), evaluate(model, inputs))
    shared_workers()["tflite-micro"].try_arena(result.to_bytes(), arena(result))


def branches():
    """Four wide results, each narrowed only after all have been made. It is a file that needs no other repair."""

    def body(b, x):
        wide = [b.op("tfl.FULLY_CONNECTED", x, weights(256, 4, seed=n), None) for n in range(4)]
        return b.op("tfl.ADD_N", *[b.op("tfl.FULLY_CONNECTED", y, weights(4, 256), None) for y in wide])

    return surgery.load(surgery.fix(build_model([f32(16, 4)], body), **MICRO).to_bytes())


def test_operators_are_reordered_only_when_the_budget_needs_it():
    model = branches()
    roomy, tight = (surgery.fix(model, ram=ram, **MICRO) for ram in (100_000, 24_000))
    assert arena(roomy) > 4 * 16384 and not roomy.repairs
    assert arena(tight) < 20_000 and tight.ops_after == roomy.ops_after
    assert_right(tight, model)


@pytest.mark.parametrize("seed", range(8))
def test_the_order_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    widths = [4, *(4 * rng.integers(1, 60, 7)).tolist()]
    sources = [int(rng.integers(max(index, 1))) for index in range(1, 8)]

    def body(b, x):
        values = [x]
        for index, source in enumerate(sources, 1):
            values.append(b.op("tfl.FULLY_CONNECTED", values[source], weights(widths[index], widths[source]), None))
        return [value for index, value in enumerate(values) if index not in sources]

    def peak(order):
        def alive(step):
            needed = {sources[later - 1] for later in order[step:]} | (set(order) - set(sources)) | {order[step]}
            return sum(4 * widths[index] for index in needed & {0, *order[: step + 1]})

        return max(map(alive, range(7)))

    orders = itertools.permutations(range(1, 8))
    best = min(peak(o) for o in orders if all(sources[i - 1] in (0, *o[:at]) for at, i in enumerate(o)))
    result = surgery.fix(build_model([f32(1, 4)], body), passes="save-ram", **MICRO)
    assert sum(held.bytes for held in result.memory.after.arena.peak) == best


@pytest.mark.parametrize("activation", ["tf.Relu", "tf.Tanh"])
def test_a_one_dimensional_convolution_is_not_copied_for_its_activation(activation):
    def conv(b, x, channels):
        taps = weights(1, 3, x.shape[-1], channels)
        y = b.op("tf.Conv2D", b.op("tf.ExpandDims", x, 1), taps, strides=[1, 1, 1, 1], padding="SAME")
        return b.op(activation, b.op("tf.BiasAdd", b.op("tf.Squeeze", y, squeeze_dims=[1]), weights(channels)))

    model = build_model([f32(1, 64, 2)], lambda b, x: conv(b, conv(b, x, 32), 2))
    result = surgery.fix(model, passes=None if activation == "tf.Relu" else "save-ram", **MICRO)
    assert sum(result.ops_after[op] for op in ("SQUEEZE", "EXPAND_DIMS", "RESHAPE")) == 2
    assert not result.ops_after["RELU"] + result.ops_after["ADD"]
    assert_right(result, model)


def test_weights_are_not_copied_into_the_arena():
    model = build_model([f32(2, 4, 64)], lambda b, x: b.op("tfl.BATCH_MATMUL", x, weights(2, 64, 64)))
    assert arena(surgery.fix(model, **MICRO)) > 32_768
    assert_right(surgery.fix(model, ram=8000, **MICRO), model)


def long_lstm(**form):
    return sequence_model(lambda b, xs: run(b, xs, [cell()], units=16, **form)[0], length=60)


def test_state_is_added_only_when_nothing_else_fits():
    model = long_lstm()
    plain = arena(surgery.fix(model, **MICRO))
    assert surgery.fix(model, ram=plain, **MICRO).ops_after["WHILE"] == 1
    result = surgery.fix(model, ram=plain // 2, **MICRO)
    assert result.ops_after["UNIDIRECTIONAL_SEQUENCE_LSTM"] == 1
    assert_right(result, model)


def test_a_short_loop_over_wide_tensors_is_unrolled():
    def step(b, done, x):
        for _ in range(6):
            x = b.op("tf.Sin", x)
        return b.op("tf.Add", done, 1), x

    model = build_model(
        [f32(1, 4096)], lambda b, x: b.loop([b.const(0), x], lambda b, i, x: b.op("tf.Less", i, 4), step)[1]
    )
    assert surgery.fix(model, **MICRO).ops_after["WHILE"] == 1
    assert_right(surgery.fix(model, ram=40_000, **MICRO), model)


@pytest.mark.parametrize("backward", [False, True])
def test_a_loop_stays_although_the_resolver_cannot_write_a_row(tmp_path, backward):
    methods = "While Less Gather Add Sub Mul Split Logistic Tanh FullyConnected Reshape Slice Concatenation"
    model = long_lstm(backward=backward)
    result = surgery.fix(model, target=resolver(tmp_path, methods), verify="off")
    assert result.ops_after["WHILE"] == 1 and result.ops_after.total() < 30
    assert_right(result, model)


def test_a_severalfold_arena_is_reported(tmp_path):
    target = resolver(tmp_path, "FullyConnected Reshape Add Mul Logistic Tanh StridedSlice Concatenation")
    unrolled, kept = (surgery.fix(model_path("esp32-lstm"), target=t, verify="off") for t in (target, "tflite-micro"))
    assert any(f"to {arena(unrolled):,} bytes: most of it is bookkeeping" in note.text for note in unrolled.notes)
    assert not any("arena" in note.text for note in kept.notes)


def test_flash_is_saved_on_names_and_blank_buffers():
    model = long_lstm()
    plain = surgery.fix(model, **MICRO)
    result = surgery.fix(model, flash=plain.size_after - 3000, **MICRO)
    assert result.ops_after["FILL"] == 1 and result.size_after <= plain.size_after - 3000
    assert_right(result, model)
    named = surgery.fix(model_path("esp32-lstm"), passes="save-flash", **MICRO)
    main, *loop = read_subgraphs(named.to_bytes())
    assert {t for subgraph in (main, *loop) for t in subgraph.tensors if len(t.name) > 4} == {
        *main.inputs,
        *main.outputs,
    }


def test_hybrid_weights_stay_small_when_flash_is_scarce():
    plain = surgery.fix(model_path("esp32-lstm-hybrid"), **MICRO)
    result = surgery.fix(model_path("esp32-lstm-hybrid"), target="tflite-micro", flash=plain.size_after // 2)
    assert result.size_after <= plain.size_after // 2 and result.verdict.status == "verified"
    with pytest.raises(Refusal, match="smallest arena reached within --flash"):
        surgery.fix(model_path("esp32-lstm-hybrid"), flash=plain.size_after // 2, ram=arena(plain), **MICRO)


def test_a_refusal_gives_the_smallest_figure_and_the_peak(tmp_path):
    source, output = tmp_path / "in.tflite", tmp_path / "out.tflite"
    surgery.save(branches(), source)
    smallest = arena(surgery.fix(source, passes="save-ram", **MICRO))
    outcome = surgery_command("fix", source, "--target", "tflite-micro", "--ram", "10k", "-o", output)
    assert outcome.status == 1 and not output.exists()
    assert f"the smallest arena reached is {smallest:,} bytes" in outcome.err
    assert "float32[16,256] (16,384)" in outcome.err


def test_check_names_the_pass_that_meets_a_budget(tmp_path):
    surgery.save(branches(), tmp_path / "in.tflite")

    def check(*flags):
        return surgery_command("check", tmp_path / "in.tflite", "--target", "tflite-micro", *flags)

    assert check().status == 0 and "Alive at the arena's peak" in check().out
    fits, never = check("--ram", "24k", "--json"), check("--ram", "1k", "--json")
    assert [(blocker["op"], blocker["repair"]) for blocker in fits.json["blockers"]] == [("arena", "save-ram")]
    assert fits.status == 1 and fits.json["arena"] < 24_000 < fits.json["arena_before"]
    assert never.status == 1 and not never.json["repairable"]
    assert "--ram 24576" in check("--ram", "24k").out


def test_the_summary_has_the_arena_and_the_files_own_count_of_nodes(tmp_path):
    output = tmp_path / "out.tflite"
    words = ["--target", "tflite-micro", "--chip", "esp32", "--verify", "off", "-o", output]
    outcome = surgery_command("fix", model_path("stateful-lstm"), *words)
    counts = [
        sum(len(s.operators) for s in read_subgraphs(p.read_bytes())) for p in (model_path("stateful-lstm"), output)
    ]
    assert f"{counts[0]} -> {counts[1]}" in outcome.out
    assert f"-> {compute_arena(output.read_bytes(), 'esp32').size:,} B, with the kernels of esp32" in outcome.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target": "tflite", "ram": 1000}, "--ram is about TFLite Micro's arena"),
        ({"target": "tflite", "chip": "esp32"}, "--chip is about TFLite Micro's arena"),
        ({"target": "tflite-micro", "chip": "stm32"}, "no chip 'stm32'"),
        ({"target": "tflite-micro", "flash": 0}, "above 0"),
    ],
)
def test_a_budget_that_means_nothing_is_an_error(flags, message):
    with pytest.raises(UsageError, match=message):
        surgery.fix(model_path("esp32-lstm"), **flags)


@pytest.mark.parametrize(("factors", "offset", "resizes"), [((2, 2), 1, 1), ((7, 3), 1, 1), ((2, 2), 0, 0)])
def test_repeated_rows_and_columns_are_one_resize(factors, offset, resizes):
    """With the new axis in front, the whole image is repeated, which is no resize."""

    def body(b, x):
        for axis, factor in enumerate(factors, 1):
            shape = [size * factor if at == axis else size for at, size in enumerate(x.shape)]
            multiples = [factor if at == axis + offset else 1 for at in range(5)]
            x = b.reshape(b.op("tf.Tile", b.op("tf.ExpandDims", x, axis + offset), multiples), shape)
        return x

    model = build_model([f32(1, 9, 5, 3)], body)
    result = surgery.fix(model, **MICRO)
    assert result.ops_after["RESIZE_NEAREST_NEIGHBOR"] == resizes
    assert (result.ops_after.total() == 1) == bool(resizes)
    assert_right(result, model)
