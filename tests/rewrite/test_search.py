"""The search for a legal replacement and the walk over the graph, with toy rules and a toy target."""

from contextlib import suppress

import pytest

from surgery import Phase, rule
from surgery.errors import Decline, Reason, SurgeryError
from surgery.limits import Limits
from surgery.rewrite import Context, Legalizer, RuleIndex, sweep
from surgery.rewrite.passes import Role
from surgery.targets import load_target
from surgery.testing import build_model, f32, one_op, op_counts, weights


@pytest.fixture
def legalize(tmp_path):
    def run(model, rules, ops, avoid=""):
        path = tmp_path / "toy.toml"
        path.write_text(f'format = "{model.format}"\nops = "{ops}"\navoid = "{avoid}"\n')
        context = Context(model, load_target(path), rules)
        return Legalizer(context).run(model.graph), context

    return run


def becomes(old, new, **options):
    return rule(f"{old}-to-{new}".lower(), f"tf.{old}", **options)(lambda node, b: b.op(f"tf.{new}", node.inputs[0]))


def test_a_dead_end_is_left_for_the_next_rule(legalize):
    model = one_op("tf.Exp", f32(2))
    rules = [becomes("Exp", "Cos"), becomes("Exp", "Sin"), becomes("Sin", "Abs")]
    failures, context = legalize(model, rules, "Abs")
    assert (failures, op_counts(model), list(context.changes)) == ([], {"tf.Abs": 1}, ["exp-to-sin"])


def test_a_circle_of_rules_ends_in_a_failure_and_changes_nothing(legalize):
    model = one_op("tf.Exp", f32(2))
    (failure,), _ = legalize(model, [becomes("Exp", "Cos"), becomes("Cos", "Exp")], "Abs")
    assert failure.node.op == "tf.Exp" and op_counts(model) == {"tf.Exp": 1}


def test_a_refusal_names_the_last_op_that_is_missing(legalize):
    (failure,), _ = legalize(one_op("tf.Exp", f32(2)), [becomes("Exp", "Cos"), becomes("Cos", "Sin")], "Abs")
    assert failure.reasons == ["cos-to-sin would need Sin, which toy.toml lacks"]


def test_a_reason_that_offers_a_flag_reaches_the_user_as_it_is(legalize):
    @rule("sized", "tf.Cos")
    def sized(node, b):
        raise Decline(Reason("give --shape", "--shape"))

    (failure,), _ = legalize(one_op("tf.Exp", f32(2)), [becomes("Exp", "Cos"), sized], "Abs")
    assert failure.reasons == ["give --shape"]


def test_a_rule_does_not_undo_the_step_before_it(legalize):
    rules = [becomes("Exp", "Cos"), becomes("Cos", "Abs", undoes="exp-to-cos")]
    assert len(legalize(one_op("tf.Exp", f32(2)), rules, "Abs")[0]) == 1
    assert legalize(one_op("tf.Cos", f32(2)), rules, "Abs")[0] == []


def test_an_op_to_avoid_is_used_only_if_nothing_else_works(legalize):
    to_cos, to_abs = becomes("Exp", "Cos"), becomes("Exp", "Abs")
    for rules, left in (([to_cos, to_abs], "tf.Abs"), ([to_cos], "tf.Cos")):
        model = one_op("tf.Exp", f32(2))
        assert legalize(model, rules, "Abs Cos", avoid="Cos")[0] == []
        assert op_counts(model) == {left: 1}


def test_a_legal_op_to_avoid_stays_if_it_cannot_be_replaced(legalize):
    model = one_op("tf.Cos", f32(2))
    assert legalize(model, [becomes("Cos", "Sin")], "Cos", avoid="Cos")[0] == []
    assert op_counts(model) == {"tf.Cos": 1}


def test_a_dead_end_with_one_constant_does_not_rule_out_another(legalize):
    def power(exponent):
        return rule(f"power-{exponent}", "tf.Exp")(lambda node, b: b.op("tf.Pow", node.inputs[0], exponent))

    @rule("square", "tf.Pow")
    def square(node, b):
        if node.inputs[1].const != 2:
            raise Decline("only squares")
        return b.op("tf.Square", node.inputs[0])

    model = one_op("tf.Exp", f32(2))
    assert legalize(model, [power(3), power(2), square], "Square")[0] == []
    assert op_counts(model) == {"tf.Square": 1}


def test_the_notes_of_inner_steps_reach_the_user_and_those_of_dead_ends_do_not(legalize):
    def noting(old, new):
        def replace(node, b):
            b.note("inexact", f"{old} is now {new}")
            return b.op(f"tf.{new}", node.inputs[0])

        return rule(f"{old}-{new}".lower(), f"tf.{old}")(replace)

    rules = [noting("Exp", "Cos"), becomes("Exp", "Sin"), noting("Sin", "Abs")]
    _, context = legalize(one_op("tf.Exp", f32(2)), rules, "Abs")
    assert [note.text for note in context.notes] == ["Sin is now Abs"]


@pytest.mark.parametrize(("source", "name"), [("ADD", "respell"), ("SUB", "lower")])
def test_getting_back_the_name_from_the_file_is_no_repair(legalize, source, name):
    model = build_model([f32(2)], lambda b, x: b.op("tf.Add", x, 1.0), format="tflite")
    model.graph.outputs[0].node.source = (source, "sum")
    lower = rule("lower", "tf.Add")(lambda node, b: b.op("tfl.ADD", node.inputs[0], 1.0))
    respell = rule("respell", "tf.Nothing", role=Role.RESPELLS)(lambda node, b: None)
    assert list(legalize(model, [lower, respell], "ADD")[1].changes) == [name]


def swept(model, *rules, **options):
    sweep(model.graph, RuleIndex(rules), Context(model, load_target("tflite")), **options)
    return op_counts(model)


def test_what_a_rule_builds_is_visited_only_on_request():
    rules = becomes("Exp", "Cos"), becomes("Cos", "Sin")
    assert swept(one_op("tf.Exp", f32(2)), *rules) == {"tf.Sin": 1}
    assert swept(one_op("tf.Exp", f32(2)), *rules, revisit=False) == {"tf.Cos": 1}


@pytest.mark.parametrize(
    ("phase", "size", "is_kept"), [("LEGALIZE", 64, True), ("LEGALIZE", 65, False), ("FUSE", 65, True)]
)
def test_a_repair_may_outgrow_the_limit_on_constants_only_as_far_as_its_weights_do(phase, size, is_kept):
    @rule("widen", "tf.Mul", phase=Phase[phase])
    def widen(node, b):
        return b.op("tf.Add", node.inputs[0], b.op("tf.Sum", b.op("tf.Add", node.inputs[1], weights(size, 1)), [0, 1]))

    model = one_op("tf.Mul", weights(64), f32())
    context = Context(model, load_target("tflite"), limits=Limits(folded_bytes=16))
    with suppress(SurgeryError):
        sweep(model.graph, RuleIndex([widen]), context)
    assert ("widen" in context.changes) == is_kept


def test_what_was_built_for_an_unused_result_is_not_visited():
    halves = rule("halves", "tf.Split")(lambda node, b: [b.op("tf.Slice", node.inputs[1], [at], [1]) for at in (0, 1)])
    graphs = []
    spy = rule("spy", "tf.Slice")(lambda node, b: graphs.append(node.graph))
    model = build_model([f32(2)], lambda b, x: b.emit("tf.Split", 0, x, num_split=2)[0])
    swept(model, halves, spy)
    assert graphs == [model.graph]
