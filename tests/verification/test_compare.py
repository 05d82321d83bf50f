"""Both sides of the verdict: faults must be caught, and correct repairs must not be blocked."""

import json
from dataclasses import replace

import numpy as np
import pytest

from surgery import formats
from surgery.errors import UsageError
from surgery.ir import Effect, Model, Quant, Signature, Type, Variable
from surgery.rewrite import Carried
from surgery.testing import boolean, build_model, f32, i8, i32, one_op, shared_workers, weights
from surgery.verification import Subject, compare

W = weights(8, 5)


def verdict_of(before, after, **options):
    subjects = (side if isinstance(side, Subject) else Subject(side) for side in (before, after))
    return compare(*subjects, workers=shared_workers(), **options)


def verdict_on(inputs, before, after, **options):
    return verdict_of(build_model(inputs, before), build_model(inputs, after), **options)


@pytest.fixture
def saved(tmp_path):
    def save(model, runtime=""):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{model.format}"
        formats.save(model, path)
        return Subject(formats.load(path), path, runtime)

    return save


def dense(matrix=W, axis=1):
    def body(b, x):
        hidden = b.op("tf.MatMul", b.op("tf.Relu", x), matrix)
        return b.op("tf.Cumsum", b.op("tf.Tanh", hidden), axis)

    return build_model({"x": f32(None, 8)}, body)


def changed(array, by):
    return np.where(np.arange(array.size).reshape(array.shape) == 7, array + by, array).astype(array.dtype)


def accumulator(writes=True):
    def body(b, x):
        total = b.op("tf.Add", b.op("state.read", variable="v", types=[f32(3)], effect=Effect.READS), x)
        if writes:
            b.emit("state.write", total, variable="v", effect=Effect.WRITES)
        return total

    return build_model({"x": f32(3)}, body, variables={"v": Variable(f32(3), weights(3))})


def test_equal_models_are_verified():
    verdict = verdict_of(dense(), dense())
    assert (verdict.status, verdict.error, verdict.tolerance, verdict.warnings) == ("verified", 0, 1e-4, [])
    assert json.loads(json.dumps(verdict.as_dict()))["outputs"][0]["name"] == "output_0"


def test_one_changed_weight_is_found_and_located():
    verdict = verdict_of(dense(), dense(changed(W, 0.01)))
    assert verdict.status == "mismatch"
    assert verdict.first_divergence.startswith("MatMul")
    assert verdict.witness.shows_fault_in(dense(changed(W, 0.01)))
    assert not verdict.witness.shows_fault_in(dense())


def test_the_tolerance_can_be_overridden():
    assert verdict_of(dense(), dense(changed(W, 0.01)), tolerance=0.1).status == "verified"
    assert verdict_of(dense(), dense(changed(W, 1e-5)), tolerance=0).status != "verified"


def test_a_wrong_axis():
    assert verdict_of(dense(), dense(axis=0)).status == "mismatch"


def test_swapped_operands():
    verdict = verdict_on([f32(3)] * 2, lambda b, x, y: b.op("tf.Sub", x, y), lambda b, x, y: b.op("tf.Sub", y, x))
    assert verdict.status == "mismatch"


def test_inputs_are_matched_by_name_before_position():
    before = build_model({"a": f32(3), "b": f32(3)}, lambda b, x, y: b.op("tf.Sub", x, y))
    after = build_model({"b:0": f32(3), "a:0": f32(3)}, lambda b, y, x: b.op("tf.Sub", x, y))
    assert verdict_of(before, after).status == "verified"


@pytest.mark.parametrize(
    ("after", "word"),
    [
        (one_op("tf.Neg", i32(3)), "the input 'input_0' was float32[3]"),
        (one_op("tf.Neg", f32(4)), "the input 'input_0' was float32[3]"),
        (one_op("tf.Add", f32(3), f32(3)), "'input_1' is not one of the original's"),
        (one_op("tf.Reshape", f32(3), [1, 3]), "is float32[1,3], not float32[3]"),
        (one_op("tf.Cast", f32(3), DstT="float64"), "is float64[3]"),
    ],
)
def test_a_changed_interface(after, word):
    verdict = verdict_of(one_op("tf.Neg", f32(3)), after)
    assert verdict.status == "mismatch" and word in verdict.reason
    json.dumps(verdict.as_dict(), allow_nan=False)


def test_a_batch_that_was_baked_in():
    verdict = verdict_on(
        [f32(None, 4)], lambda b, x: b.op("tf.Neg", x), lambda b, x: b.reshape(b.op("tf.Neg", x), [1, 4])
    )
    assert verdict.status == "mismatch" and "[3, 4]" in verdict.reason


@pytest.mark.parametrize("is_lost", [True, False])
def test_lost_or_added_state(is_lost):
    verdict = verdict_of(accumulator(is_lost), accumulator(not is_lost))
    assert verdict.status == "mismatch" and "in run 2" in verdict.reason


def test_state_that_became_an_input_is_fed_back(saved):
    after = saved(build_model({"x": f32(3), "v_in": f32(3)}, lambda b, x, v: [b.op("tfl.ADD", x, v) for _ in range(2)]))
    assert verdict_of(accumulator(), after, carried=[Carried("v_in", "output_1", weights(3))]).status == "verified"
    assert verdict_of(accumulator(), after).status == "mismatch"


def test_pinned_values_reach_inputs_and_variables():
    before = build_model({"x": f32(3), "keep": f32()}, lambda b, x, keep: b.op("tf.Mul", x, keep))
    after = build_model({"x": f32(3)}, lambda b, x: b.op("tf.Mul", x, 2.0))
    assert verdict_of(before, after, pinned={"keep": np.float32(2)}).status == "verified"
    assert verdict_of(before, after).status == "mismatch"
    after = build_model({"x": f32(3)}, lambda b, x: b.op("tf.Add", x, 2.0))
    assert verdict_of(accumulator(), after, pinned={"v": np.full(3, 2, np.float32)}).status == "verified"


def test_every_signature_is_compared(saved):
    def model(second):
        graphs = [one_op(op, f32(3)).graph for op in ("tfl.NEG", second)]
        ports = {"x": "input_0"}, {"y": "output_0"}
        return saved(Model("tflite", graphs, [Signature(key, i, *ports) for i, key in enumerate("ab")]), "tflite-micro")

    assert [output.signature for output in verdict_of(model("tfl.ABS"), model("tfl.ABS")).outputs] == ["a", "b"]
    assert verdict_of(model("tfl.ABS"), model("tfl.RELU")).status == "mismatch"


def rarely_taken(factor):
    def body(b, x):
        is_positive = b.op("tf.Greater", b.op("tf.Min", x, 0), 0.0)
        return b.branch(is_positive, [x], lambda b, v: b.op("tf.Mul", v, factor), lambda b, v: b.op("tf.Neg", v))

    return build_model([f32(40)], body)


def test_a_branch_that_normal_inputs_never_take():
    assert verdict_of(rarely_taken(2.0), rarely_taken(3.0)).status == "mismatch"
    assert verdict_of(rarely_taken(2.0), rarely_taken(2.0)).warnings == []


def test_a_branch_that_no_input_takes_is_reported():
    def body(b, x):
        return b.branch(b.op("tf.Greater", x, 1e9), [x], lambda b, v: v, lambda b, v: b.op("tf.Neg", v))

    assert "went the same way" in verdict_on([f32()], body, body).warnings[0]


def test_both_values_of_a_flag():
    verdict = verdict_on([boolean(), f32(3)], lambda b, c, x: b.op("tf.SelectV2", c, x, 0.0), lambda b, c, x: x)
    assert verdict.status == "mismatch"


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_indices_cover_their_table_and_no_more(dtype):
    table = weights(50, 2)

    def lookup(rows):
        return lambda b, ids: b.op("tf.GatherV2", rows, b.cast(ids, "int32"), 0)

    ids = [Type(dtype, (1, 40))]
    assert verdict_on(ids, lookup(table), lookup(table)).status == "verified"
    assert verdict_on(ids, lookup(table), lookup(np.concatenate([table[:40], table[:10]]))).status == "mismatch"


def test_a_dropped_mask():
    def masked(b, x):
        return b.op("tf.SelectV2", b.op("tf.NotEqual", x, -1.0), x, 5.0)

    assert verdict_on([f32(1, 6, 2)], masked, lambda b, x: x).status == "mismatch"


def test_lengths_stay_within_their_sequences():
    before = one_op("tf.ReverseSequence", f32(2, 3, 2), i32(2), seq_dim=1)
    assert verdict_of(before, before).status == "verified"
    ignores_lengths = build_model([f32(2, 3, 2), i32(2)], lambda b, x, n: b.op("tf.ReverseV2", x, [1]))
    assert verdict_of(before, ignores_lengths).status == "mismatch"


@pytest.mark.parametrize("shape", [None, (None, None), (None, None, None, None)])
def test_open_sizes_are_found(shape):
    if shape == (None, None):
        model = one_op("tf.MatMul", Type("float32", shape), weights(37, 2))
    else:
        model = one_op("tf.Conv2D", Type("float32", shape), weights(20, 20, 5, 2), strides=[1] * 4, padding="VALID")
    assert verdict_of(model, model).status == "verified"


def test_a_saturated_output_is_tried_at_other_scales():
    def steep(gain):
        return lambda b, x: b.op("tf.Sigmoid", b.op("tf.Mul", x, gain))

    assert verdict_on([f32(1, 2)], steep(900.0), steep(1000.0)).status == "mismatch"
    verdict = verdict_on([f32(1, 2)], steep(1e12), steep(2e12))
    assert verdict.status == "not verified" and "saturated" in verdict.reason


@pytest.mark.parametrize(("factor", "word"), [(0.0, "constant"), (np.nan, "never finite")])
def test_outputs_that_prove_nothing(factor, word):
    model = one_op("tf.Mul", f32(3), factor)
    verdict = verdict_of(model, model)
    assert verdict.status == "not verified" and word in verdict.reason


def test_nan_must_match():
    plain, guarded = (lambda b, x: b.op("tf.Sqrt", x)), (lambda b, x: b.op("tf.Sqrt", b.op("tf.Abs", x)))
    assert verdict_on([f32(9)], plain, plain).status == "verified"
    assert verdict_on([f32(9)], plain, guarded).status == verdict_on([f32(9)], guarded, plain).status == "mismatch"


def test_near_ties_are_no_mismatch_but_a_small_shift_is():
    def floored(*factors):
        def body(b, x):
            for factor in factors:
                x = b.op("tf.Mul", x, factor)
            return b.op("tf.Floor", x)

        return body

    verdict = verdict_on([f32(50_000)], floored(70.0, 1.3), floored(91.0))
    assert verdict.status == "verified" and "tips the original" in verdict.warnings[0]
    assert verdict_on([f32(50_000)], floored(70.0, 1.3), floored(91.01)).status == "mismatch"


def test_an_ill_conditioned_original_is_neither_blamed_nor_trusted():
    def cancelling(offset):
        return lambda b, x: b.op("tf.Sub", b.op("tf.Add", b.op("tf.Sin", x), offset), offset)

    assert verdict_on([f32(50)], cancelling(9000.1), cancelling(0.0)).status == "not verified"


def test_live_randomness_is_explained():
    def noisy(b, x):
        return b.op("tf.Add", x, b.op("tf.RandomUniform", [4], dtype="float32"))

    verdict = verdict_on([f32(4)], noisy, lambda b, x: b.op("tf.Add", x, 0.5))
    assert verdict.status == "not verified" and "random" in verdict.reason


def test_an_original_that_nothing_runs():
    model = one_op("custom.Mystery", f32(3), types=[f32(3)], options=b"")
    verdict = verdict_of(model, one_op("tf.Neg", f32(3)))
    assert verdict.status == "not verified" and "Mystery" in verdict.reason


def test_a_file_that_its_runtime_refuses(saved):
    model = one_op("tfl.TILE", f32(2), np.array([2], np.int32))
    assert verdict_of(model, saved(model, "litert")).runtimes == ("LiteRT", "LiteRT")
    verdict = verdict_of(model, saved(model, "tflite-micro"))
    assert verdict.status == "mismatch" and "Didn't find op for builtin opcode 'TILE'" in verdict.reason


STORED = np.random.default_rng(0).integers(-127, 128, (6, 64)).astype(np.int8)
SCALE = 2.0**-7


def layer(matrix):
    type = Type("int8", matrix.shape, Quant((SCALE,), (0,))) if matrix.dtype == np.int8 else None
    return build_model([f32(1, 64)], lambda b, x: b.op("tfl.FULLY_CONNECTED", x, b.const(matrix, type), None))


def test_hybrid_noise_is_allowed_but_hides_no_fault(saved):
    floats = (STORED * SCALE).astype(np.float32)
    verdict = verdict_of(saved(layer(STORED)), saved(layer(floats), "tflite-micro"), inexact=True)
    assert verdict.status == "verified" and verdict.error > 1e-4
    assert verdict_of(saved(layer(STORED)), saved(layer(floats * 1.01)), inexact=True).status == "mismatch"


def test_an_inexact_repair_excuses_no_shift(saved):
    def shifted(steps):
        type = i8(50, scale=0.5)
        return saved(build_model([type], lambda b, x: b.op("tfl.ADD", x, b.const([steps], type), types=[type])))

    assert verdict_of(shifted(0), shifted(3)).status == "mismatch"
    assert verdict_of(shifted(0), shifted(3), inexact=True).outputs[0].steps == 3
    assert verdict_of(shifted(0), shifted(3), inexact=True).status == "mismatch"
    assert verdict_of(shifted(0), shifted(12), inexact=True).status == "mismatch"


def test_a_signature_key_outranks_a_tensor_name():
    before = build_model({"p": f32(3), "q": f32(3)}, lambda b, x, y: b.op("tf.Sub", x, y))
    after = build_model({"p": f32(3), "q": f32(3)}, lambda b, y, x: b.op("tf.Sub", x, y))
    keyed = [
        replace(model, signatures=[Signature("s", 0, dict(zip(keys, "pq")), {"out": "output_0"})])
        for model, keys in ((before, "xy"), (after, "yx"))
    ]
    assert verdict_of(*keyed).status == "verified"


class TestGivenData:
    before, after = one_op("tf.Abs", f32(1, 3)), one_op("tf.Relu", f32(1, 3))
    positive = np.abs(weights(1, 3))

    def test_it_replaces_made_up_inputs(self, tmp_path):
        np.savez(tmp_path / "data.npz", input_0=self.positive)
        assert verdict_of(self.before, self.after, data=tmp_path / "data.npz").status == "verified"

    def test_consecutive_runs_and_stacked_samples(self):
        runs = {"in0/input_0": self.positive, "in1/input_0:0": -self.positive, "out0/y": 0}
        for data in (runs, {"input_0": np.concatenate([self.positive, -self.positive])}):
            assert "in run 2" in verdict_of(self.before, self.after, data=data).reason

    @pytest.mark.parametrize(
        ("data", "word"),
        [
            ({"input0": positive}, "no array 'input_0'"),
            ({"input_0": weights(4)}, "has the shape"),
            ({"input_0": np.array([["a"] * 3])}, "the model takes"),
            (__file__, "as an .npz"),
            ("absent.npz", "cannot read"),
        ],
    )
    def test_unusable_data_is_explained(self, data, word):
        with pytest.raises(UsageError, match=word):
            verdict_of(self.before, self.after, data=data)

    def test_pickles_are_not_opened(self, tmp_path):
        np.savez(tmp_path / "data.npz", input_0=np.array([{}], object))
        with pytest.raises(UsageError, match="cannot read"):
            verdict_of(self.before, self.after, data=tmp_path / "data.npz")


def test_labels_may_flip_with_hybrid_noise_but_not_with_a_fault(saved):
    def labels(matrix):
        type = Type("int8", matrix.shape, Quant((SCALE,), (0,))) if matrix.dtype == np.int8 else None

        def body(b, x):
            scores = b.op("tfl.FULLY_CONNECTED", x, b.const(matrix, type), None)
            return b.op("tfl.ARG_MAX", scores, 1, output_type="int32")

        return saved(build_model([f32(5000, 64)], body))

    floats = (STORED * SCALE).astype(np.float32)
    verdict = verdict_of(labels(STORED), labels(floats), inexact=True)
    assert verdict.status == "verified" and verdict.error > 0
    assert verdict_of(labels(STORED), labels(changed(floats, 0.1)), inexact=True).status == "mismatch"


def test_float_models_get_no_loose_tolerance():
    assert verdict_of(dense(), dense(changed(W, 0.01)), inexact=True).status == "mismatch"


def test_an_attention_mask_holds_zeros_and_ones():
    def attention(penalty):
        def body(b, x, mask):
            bias = b.op("tf.Mul", b.op("tf.Sub", 1.0, b.cast(mask, "float32")), penalty)
            return b.op("tf.Softmax", b.op("tf.Add", x, bias))

        return build_model([f32(1, 9), i32(1, 9)], body)

    assert verdict_of(attention(-1e4), attention(-1e9)).status == "verified"
    assert verdict_of(attention(-1e4), attention(0.0)).status == "mismatch"


def test_tensorflow_runs_what_the_evaluator_cannot():
    def bessel(factor):
        return lambda b, x: b.op("tf.BesselI0e", b.op("tf.Mul", x, factor), types=[f32(3)])

    assert verdict_on([f32(3)], bessel(2.0), bessel(-2.0)).runtimes == ("TensorFlow", "TensorFlow")
    assert verdict_on([f32(3)], bessel(2.0), bessel(-2.0)).status == "verified"
    assert verdict_on([f32(3)], bessel(2.0), bessel(3.0)).status == "mismatch"


def test_a_scalar_goes_through_tflite_micro(saved):
    model = one_op("tfl.ADD", f32(), 1.0)
    assert verdict_of(model, saved(model, "tflite-micro")).status == "verified"


def fused_rnn(steps):
    def body(b, x):
        state = b.op("tfl.VARIABLE_TENSOR", types=[f32(1, 4)])
        operands = x, weights(4, 3), weights(4, 4), weights(4), state
        options = {"fused_activation_function": "TANH", "time_major": False}
        return b.op("tfl.UNIDIRECTIONAL_SEQUENCE_RNN", *operands, types=[f32(1, steps, 4)], **options)

    return build_model([f32(1, steps, 3)], body)


def spelt_out_rnn(steps):
    def body(b, x):
        states = [b.const(np.zeros((1, 4), np.float32))]
        for row in b.emit("tf.Unpack", x, axis=1, num=steps):
            parts = b.op("tf.MatMul", row, weights(4, 3).T), b.op("tf.MatMul", states[-1], weights(4, 4).T)
            states.append(b.op("tf.Tanh", b.op("tf.Add", b.op("tf.Add", *parts), weights(4))))
        return b.op("tf.Pack", *states[1:], axis=1)

    return build_model([f32(1, steps, 3)], body)


def test_a_fused_cells_state(saved):
    fused = saved(fused_rnn(3))
    assert verdict_of(fused, fused.model).status == "verified"  # the evaluator carries it over as LiteRT does
    assert "reset" in verdict_of(fused, spelt_out_rnn(3)).warnings[0]
    assert verdict_of(fused, spelt_out_rnn(3)).status == "verified"
    assert verdict_of(spelt_out_rnn(3), fused).status == "mismatch"
    assert verdict_of(spelt_out_rnn(3), fused, resets=True).status == "verified"
    assert verdict_of(saved(fused_rnn(1)), spelt_out_rnn(1)).status == "mismatch"


def test_an_input_that_the_model_scales_down_is_drawn_large():
    def pixels(activation):
        return lambda b, x: b.op(activation, b.op("tf.RealDiv", x, 255.0))

    assert verdict_on([f32(500)], pixels("tf.Relu6"), pixels("tf.Relu")).status == "mismatch"


def test_a_fault_at_the_far_end_of_a_ring_buffer():
    def delayed(last_tap):
        def body(b, x):
            past = b.op("state.read", variable="v", types=[f32(20)], effect=Effect.READS)
            window = b.op("tf.ConcatV2", x, b.op("tf.Slice", past, [0], [19]), 0)
            b.emit("state.write", window, variable="v", effect=Effect.WRITES)
            return b.op("tf.Sum", b.op("tf.Mul", window, [1.0] * 19 + [last_tap]), 0)

        return build_model([f32(1)], body, variables={"v": Variable(f32(20), np.zeros(20, np.float32))})

    assert verdict_of(delayed(1.0), delayed(2.0)).status == "mismatch"


def test_without_a_target_a_refusal_of_both_models_is_only_a_warning(saved):
    refused = one_op("tfl.TANH", Type("float64", (3,)))
    verdict = verdict_of(saved(refused), saved(refused))
    assert verdict.status == "verified" and "LiteRT could not run the result" in verdict.warnings[0]
    assert verdict_of(saved(refused), saved(refused, "litert")).status == "mismatch"


def test_a_fused_tanh_that_the_runtime_skips_is_a_mismatch(saved):
    before = build_model([f32(3)], lambda b, x: b.op("tfl.TANH", b.op("tfl.ADD", x, 1.0)))
    fused = one_op("tfl.ADD", f32(3), 1.0, fused_activation_function="TANH")
    assert verdict_of(saved(before), saved(fused)).status == "mismatch"
    assert verdict_of(saved(fused), saved(before)).status == "verified"


def test_a_batch_on_an_inner_axis_is_found():
    def body(b, x, state):
        frames = b.op("tf.Reshape", b.op("tf.Slice", x, [0, 0], [1, 60]), [1, 1, 60])
        return b.op("tf.ConcatV2", frames, state, 2)

    assert verdict_on([f32(None, None), f32(1, None, 5)], body, body).status == "verified"


def test_a_runtimes_approximate_sigmoid_is_no_mismatch(saved):
    def rarely_true(dialect, bias, **attrs):
        def body(b, x):
            return b.op(f"{dialect}.Sigmoid", b.op(f"{dialect}.Add", x, np.float32([bias]), **attrs), **attrs)

        return build_model([f32(1)], body)

    original = rarely_true("tf", -13)
    assert verdict_of(original, saved(rarely_true("onnx", -13, _opset=17, types=[f32(1)]))).status != "mismatch"
    assert verdict_of(original, saved(rarely_true("onnx", -12, _opset=17, types=[f32(1)]))).status == "mismatch"
