"""The driver keeps a rule from changing a result's type, or the order in which state is touched."""

import numpy as np
import pytest

import surgery
from surgery import Phase, RuleBuilder, rule
from surgery.ir import Effect, Variable, constant_node
from surgery.rewrite import Context, RuleIndex, replace, sweep
from surgery.targets import load_target
from surgery.testing import assert_declines, build_model, f32, i8, one_op


def job(model):
    return Context(model, load_target("tflite"))


def node_of(model, op):
    (node,) = [node for node in model.walk() if node.op == op]
    return node


@pytest.mark.parametrize(
    "wrong",
    [i8(1, 4, scale=0.25), i8(1, 4, scale=0.5, zero_point=1), i8(1, 4), i8(4, scale=0.5), i8(2, 4, scale=0.5)],
    ids=str,
)
def test_a_replacement_of_another_type_is_discarded(wrong):
    @rule("careless", "tfl.RELU", quantized=True)
    def careless(node, b):
        return b.op("tfl.RELU6", node.inputs[0], types=[wrong])

    model = one_op("tfl.RELU", i8(1, 4, scale=0.5), types=[i8(1, 4, scale=0.5)])
    assert_declines(model, careless, because="would turn a result of type")


def test_a_replacement_with_too_few_results_is_discarded():
    half = rule("half", "tf.Split")(lambda node, b: b.op("tf.Slice", node.inputs[1], [0], [2]))
    assert_declines(one_op("tf.Split", 0, f32(4), num_split=2), half, because="gives 1 of its 2 results")


def test_a_rule_sees_a_quantized_node_only_if_it_asks():
    seen = []
    model = one_op("tfl.RELU", i8(4, scale=0.5), types=[i8(4, scale=0.5)])
    sweep(model.graph, RuleIndex([rule("spy", "tfl.RELU")(lambda node, b: seen.append(node))]), job(model))
    assert seen == []


def write_read_write():
    def body(b, x):
        b.emit("state.write", x, effect=Effect.WRITES, variable="v")
        value = b.op("state.read", types=[f32(2)], effect=Effect.READS, variable="v")
        b.emit("state.write", b.op("tf.Neg", x), effect=Effect.WRITES, variable="v")
        return b.op("tf.Abs", b.op("tf.Exp", value))

    return build_model([f32(2)], body, variables={"v": Variable(f32(2), np.zeros(2, np.float32))})


def test_a_replacement_that_reads_state_stays_between_the_writes():
    model = write_read_write()
    first, second = (node for node in model.walk() if node.op == "state.write")
    b = RuleBuilder(job(model))
    fresh = b.op("state.read", types=[f32(2)], effect=Effect.READS, variable="v")
    replace(node_of(model, "state.read"), b, fresh)
    assert fresh.node.after == [first]
    assert fresh.node in second.after


def test_readers_go_on_waiting_for_what_a_replaced_node_waited_for():
    model = write_read_write()
    write, exp = next(node for node in model.walk() if node.op == "state.write"), node_of(model, "tf.Exp")
    model.graph.add_order(write, exp)
    replace(exp, RuleBuilder(job(model)), exp.inputs[0])
    assert node_of(model, "tf.Abs").after == [write]


def test_rules_that_undo_each_other_are_stopped():
    again = rule("again", "tf.Exp", phase=Phase.SIMPLIFY)(lambda node, b: b.op("tf.Exp", node.inputs[0]))
    with pytest.raises(surgery.PassError, match="never settle"):
        surgery.fix(one_op("tf.Exp", f32(2)), passes=[again])


def test_a_pass_that_leaves_a_dangling_operand_is_named():
    @surgery.graph_pass("vandal", Phase.FINISH, priority=1000)
    def vandal(model, context):
        node_of(model, "tf.Exp").inputs = (constant_node(np.ones(2, np.float32)).output,)

    with pytest.raises(surgery.PassError, match="broken graph"):
        surgery.fix(one_op("tf.Exp", f32(2)), passes=[vandal])
