"""Rounding is no mismatch, and excuses nothing but itself."""

import numpy as np
import pytest
from verification.networks import classifier, dense, hybrid, integer

import surgery
from surgery import formats
from surgery.errors import VerificationError
from surgery.ir import Quant, Type
from surgery.limits import Limits
from surgery.ops.traits import Layer
from surgery.rewrite import rule
from surgery.testing import build_model, f32, i8, shared_workers, weights
from surgery.verification import Subject, compare
from surgery.verification.catalogue import Catalogue
from surgery.verification.conditioning import side_of_copy
from surgery.verification.lockstep import Follower, Trace
from surgery.verification.pairing import pair
from surgery.verification.runners import Evaluated, Run, Side, Trial


@pytest.fixture
def verdict_of(tmp_path):
    def saved(model, name):
        formats.save(model, path := tmp_path / f"{name}.{model.format}")
        return Subject(formats.load(path.read_bytes()), path) if model.format == "tflite" else Subject(model)

    return lambda a, b, **options: compare(saved(a, "a"), saved(b, "b"), workers=shared_workers(), **options)


def with_weight_moved(model, steps):
    model = model.copy()
    matrix = [node for node in model.walk() if node.trait(Layer)][-1].inputs[1]
    array = matrix.const.copy()
    array[0] -= (steps * np.sign(array[0])).astype(array.dtype)
    matrix.node.attrs["value"] = array
    return model


def steep():
    """Rounding its weights moves its outputs by far more than 5%."""

    def body(b, x):
        for seed in range(6):
            x = b.op("tfl.TANH", dense(b, x, 32, seed, gain=8))
        return x

    return build_model([f32(4, 32)], body)


@pytest.mark.parametrize("build", [classifier, steep])
def test_a_float_model_agrees_with_its_hybrid_conversion(build, verdict_of):
    assert verdict_of(build(), hybrid(build())).status == "verified"
    assert verdict_of(hybrid(build()), build(), inexact=True).status == "verified"
    assert verdict_of(build(), with_weight_moved(hybrid(build()), 2)).status == "mismatch"


def test_weights_are_found_in_another_layout(verdict_of):
    matrix = weights(16, 16)
    before = build_model([f32(3, 16)], lambda b, x: b.op("tf.MatMul", x, matrix))
    after = hybrid(build_model([f32(3, 16)], lambda b, x: b.op("tfl.FULLY_CONNECTED", x, matrix.T.copy(), None)))
    assert "with the rounding taken out" in verdict_of(before, after).reason
    assert verdict_of(before, with_weight_moved(after, 2)).status == "mismatch"


def test_weights_without_an_original_are_allowed_what_their_steps_explain(verdict_of):
    matrix = weights(16, 64)

    def scaled(b, x):
        return b.op("tfl.MUL", b.op("tfl.FULLY_CONNECTED", x, matrix, None), np.float32([3]))

    def folded(factor):
        return hybrid(build_model([f32(3, 64)], lambda b, x: b.op("tfl.FULLY_CONNECTED", x, matrix * factor, None)))

    before = build_model([f32(3, 64)], scaled)
    verdict = verdict_of(before, folded(3))
    assert verdict.status == "verified" and "as much as rounding explains" in verdict.reason
    assert verdict_of(before, folded(3.12)).status == "mismatch"


def test_a_float_model_agrees_with_its_float16_weights(verdict_of):
    def layer(matrix):
        def body(b, x):
            b.growth = 0
            unpacked = b.op("tfl.DEQUANTIZE", b.const(matrix)) if matrix.dtype == np.float16 else matrix
            return b.op("tfl.FULLY_CONNECTED", x, unpacked, None)

        return build_model([f32(3, 16)], body)

    matrix = weights(16, 16)
    assert verdict_of(layer(matrix), layer(matrix.astype(np.float16))).status == "verified"
    assert verdict_of(layer(matrix), layer((matrix * 1.02).astype(np.float16))).status == "mismatch"


def test_weights_that_were_rounded_anew_excuse_no_other_change(verdict_of):
    original = integer(classifier(), "uint8")
    result = surgery.fix(original, target="tflite-micro", verify="off")
    assert any("rounded anew" in note.text for note in result.notes)
    assert verdict_of(original, result.model, inexact=True).status == "verified"
    assert verdict_of(original, with_weight_moved(result.model, 12), inexact=True).status == "mismatch"


def amplified(offset, between=None):
    """The output shows one step of the sum as eight."""
    type = i8(64, scale=0.25)

    def body(b, x):
        total = b.op("tfl.ADD", x, b.const(offset, Type("int8", None, Quant((0.25 / 100,), (0,)))), types=[type])
        if between:
            total = b.op("tfl.QUANTIZE", total, types=[i8(64, scale=between)])
        return b.op("tfl.SUB", total, x, types=[i8(64, scale=0.25 / 8)])

    return build_model([type], body)


def test_a_value_that_rounds_the_other_way_does_not_spread(verdict_of):
    near_a_tie = np.where(np.arange(64) < 4, 49, 100)
    assert verdict_of(amplified(near_a_tie), amplified(near_a_tie + 2)).status != "mismatch"
    assert verdict_of(amplified(np.full(64, 10)), amplified(np.full(64, 110)), inexact=True).status == "mismatch"


def test_a_new_rounding_may_not_be_much_coarser_than_the_originals(verdict_of):
    def rescaled(*scales):
        def body(b, x):
            for scale in scales:
                x = b.op("tfl.QUANTIZE", x, types=[i8(200, scale=scale)])
            return x

        return build_model([i8(200, scale=0.1)], body)

    assert verdict_of(rescaled(0.11), rescaled(0.39, 0.11), inexact=True).status == "verified"
    assert verdict_of(rescaled(0.11), rescaled(1.5, 0.11), inexact=True).status == "mismatch"


def test_the_wrong_rule_is_named_although_it_says_that_it_is_inexact():
    @rule("careless-add", "tfl.ADD", quantized=True)
    def careless_add(node, b):
        """Adds a little too much."""
        b.note("inexact", "ADD may round differently")
        (total,) = b.like(node, "tfl.ADD", *node.inputs)
        return b.like(node, "tfl.SUB", total, b.const([node.output.type.quant.zero_point[0] - 3], node.output.type))

    with pytest.raises(VerificationError, match="The pass that caused it: careless-add"):
        surgery.fix(integer(classifier()), passes=[careless_add])


def test_a_catalogue_gives_the_layout_and_its_inverse():
    kernel, catalogue = weights(3, 3, 1, 4, 5), Catalogue()
    catalogue.add("other", weights(3, 3, 4, 5, seed=1) * 3)
    catalogue.add("kernel", kernel)
    moved = kernel[:, :, 0].transpose(3, 0, 1, 2)
    found = [(label, way) for label, array, way in catalogue.near(moved, 0) if np.array_equal(way.apply(array), moved)]
    assert [label for label, _ in found] == ["kernel"]
    np.testing.assert_array_equal(found[0][1].undo(moved), kernel)


@pytest.mark.parametrize("shape", [(1, 6), (1, 50, 6), (1, 6, 400), (600,)])
def test_scores_beside_boxes_are_judged_on_their_own_scale(shape):
    axis = shape.index(6) if 6 in shape else 0

    def detections(error):
        factors = np.repeat(np.float32([640] * 4 + [1 + error] * 2), shape[axis] // 6)
        factors = factors.reshape([-1] + [1] * (len(shape) - axis - 1))
        return Subject(build_model([f32(*shape)], lambda b, x: b.op("tf.Mul", b.op("tf.Sigmoid", x), factors)))

    verdict = compare(detections(0), detections(0.002))
    assert verdict.status == "mismatch" and "among values of up to" in verdict.reason
    assert verdict.witness.shows_fault_in(detections(0.002).model)
    assert compare(detections(0), detections(1e-6)).status == "verified"
    assert compare(detections(0), detections(0.002), tolerance=1e-4).status == "verified"


def test_a_small_difference_of_large_values_is_allowed_their_rounding():
    def widths(is_subtracted):
        def body(b, x):
            left, width = b.op("tf.Mul", x, 3000.1), b.op("tf.Sigmoid", x)
            width = b.op("tf.Sub", b.op("tf.Add", left, width), left) if is_subtracted else width
            return b.op("tf.ConcatV2", left, width, 1)

        return Subject(build_model([f32(50, 1)], body))

    assert compare(widths(True), widths(False)).status == "verified"


def test_the_evaluator_runs_an_original_that_litert_miscomputes(tmp_path):
    def body(b, x):
        def direction(seed):
            sizes = [(5, 4)] * 4 + [(5, 5)] * 4 + [None] * 3 + [(5,)] * 4 + [None] * 2
            return [size and weights(*size, seed=seed + place) for place, size in enumerate(sizes)]

        state = [b.op("tfl.VARIABLE_TENSOR", types=[f32(2, 5)], name=f"state_{place}") for place in range(4)]
        options = {"fused_activation_function": "TANH", "merge_outputs": True, "time_major": False}
        operands = x, *direction(0), *direction(20), *state, *[None] * 9
        return b.op("tfl.BIDIRECTIONAL_SEQUENCE_LSTM", *operands, types=[f32(2, 3, 10)], **options)

    formats.save(build_model([f32(2, 3, 4)], body), path := tmp_path / "model.tflite")
    result = surgery.fix(path, target="tflite-micro")
    assert result.verdict.status == "verified"
    assert any("LiteRT miscomputes the original" in warning for warning in result.verdict.warnings)
    wrong = result.model.copy()
    [node for node in wrong.walk() if node.op == "tfl.LOGISTIC"][-1].op = "tfl.TANH"
    original = Subject(formats.load(path), path)
    assert compare(original, Subject(wrong)).status == "mismatch"


def test_rounding_anew_must_be_declared(verdict_of):
    matrix = Quant((0.01,), (0,)).dequantize(np.random.default_rng(0).integers(-127, 128, (8, 32)))

    def layer(levels):
        quant = Quant((1.27 / levels,), (0,))

        def body(b, x):
            stored = b.const(quant.quantize(matrix, "int8"), Type("int8", None, quant))
            y = b.op("tfl.FULLY_CONNECTED", x, stored, None)
            return b.op("tfl.SELECT", weights(2, 8) > 0, y, b.op("tfl.NEG", y))

        return build_model([f32(2, 32)], body)

    assert verdict_of(layer(127), layer(100), inexact=True).status == "verified"
    assert verdict_of(layer(127), layer(100)).status == "mismatch"


def test_a_tensor_is_no_counterpart_of_one_with_another_scale():
    def doubled(scale):
        def body(b, x):
            return b.op("tfl.DEQUANTIZE", b.op("tfl.ADD", x, x, types=[i8(64, scale=scale)]))

        return Subject(build_model([i8(64, scale=1)], body))

    first, second = doubled(2), doubled(2.01)
    side = Side(first, pair(first.model, first.model, {}).before, {}, Limits())
    trial = Trial([Run(0, [np.arange(40, 104, dtype=np.int8)])])
    follower = Follower(side_of_copy(second.model, side), lambda trial: Trace.of(Evaluated(side), trial))
    np.testing.assert_array_equal(follower.outcome(trial), Evaluated(follower.side).outcome(trial))
    assert follower.has_strays


def test_half_precision_may_become_single_but_not_something_else():
    def scaled(dtype, factor):
        def body(b, x):
            return b.cast(b.op("tf.Tanh", b.op("tf.Mul", b.op("tf.Sin", b.cast(x, dtype)), factor)), "float32")

        return Subject(build_model([f32(100)], body))

    assert compare(scaled("float16", 1.5), scaled("float32", 1.5), inexact=True).status == "verified"
    assert compare(scaled("float32", 1.5), scaled("float16", 1.5)).status == "verified"
    assert compare(scaled("float16", 1.5), scaled("float16", 1.55), inexact=True).status == "mismatch"
