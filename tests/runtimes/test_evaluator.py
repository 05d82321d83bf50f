import tracemalloc

import numpy as np
import pytest
from support import assert_close, evaluate, run_many

from surgery import formats
from surgery.errors import LimitError
from surgery.ir import Effect, Model, Node, Type, Variable
from surgery.limits import Limits
from surgery.runtimes import CannotEvaluate, EvaluationError, Evaluator
from surgery.testing import build_model, f32, i32, one_op, weights

X = weights(3)


def text_graph(*nodes, output):
    """Nodes are (name, op, inputs, attributes) in TensorFlow's text format; they may be ill-typed."""
    lines = [
        f'node {{ name: "{name}" op: "{op}" {" ".join(f"input: {source!r}" for source in inputs.split())} {attrs} }}'
        for name, op, inputs, attrs in nodes
    ]
    model = formats.load("\n".join(lines).encode())
    model.graph.set_outputs([next(node.output for node in model.graph.nodes if node.name == output)])
    return model


def typed(key="T", dtype="DT_FLOAT"):
    return f'attr {{ key: "{key}" value {{ type: {dtype} }} }}'


def scalar(number, dtype="DT_FLOAT"):
    field = "float_val" if dtype == "DT_FLOAT" else "int_val"
    return f'{typed("dtype", dtype)} attr {{ key: "value" value {{ tensor {{ dtype: {dtype} {field}: {number} }} }} }}'


def naively_frozen(training_op):
    return text_graph(
        ("x", "Placeholder", "", typed("dtype")),
        ("training", "Placeholder", "", typed("dtype", "DT_BOOL")),
        ("mean", "Const", "", scalar(2)),
        ("gate", "RefSwitch", "mean training", typed()),
        ("update", training_op, "gate:1 x", typed()),
        ("merged", "Merge", "gate update", typed() + ' attr { key: "N" value { i: 2 } }'),
        ("y", "Mul", "x merged", typed()),
        output="y",
    )


def test_a_naively_frozen_graph_runs_on_both_sides():
    model = naively_frozen("AssignSub")
    assert_close(evaluate(model, [X, np.array(False)]), [X * 2])
    assert_close(evaluate(model, [X, np.array(True)]), [X * (2 - X)])


def test_an_unknown_op_matters_only_where_it_runs():
    model = naively_frozen("Mystery")
    assert_close(evaluate(model, [X, np.array(False)]), [X * 2])
    with pytest.raises(CannotEvaluate, match="Mystery 'update'"):
        evaluate(model, [X, np.array(True)])


def test_a_missing_input_is_named_unless_it_is_pinned():
    model = naively_frozen("AssignSub")
    with pytest.raises(CannotEvaluate, match="'training' has no value"):
        evaluate(model, [X, None])
    assert_close(Evaluator(model, pinned={"training:0": np.array(False)}).run([X, None]), [X * 2])


@pytest.mark.parametrize("generation", ["", "V2"])
def test_early_tensor_arrays(generation):
    model = text_graph(
        ("x", "Placeholder", "", typed("dtype")),
        ("size", "Const", "", scalar(3, "DT_INT32")),
        ("one", "Const", "", scalar(1, "DT_INT32")),
        ("flow", "Const", "", scalar(0)),
        ("array", f"TensorArray{generation}", "size", typed("dtype")),
        ("filled", "TensorArrayUnpack", "array x flow", typed()),
        ("y", f"TensorArrayRead{generation}", "array one filled", typed("dtype")),
        output="y",
    )
    assert_close(evaluate(model, [X]), [X[1]])


def running_total():
    def body(b, x):
        total = b.op("tf.Add", b.op("state.read", variable="total", types=[f32(3)], effect=Effect.READS), x)
        b.emit("state.write", total, variable="total", effect=Effect.WRITES)
        return total

    return build_model([f32(3)], body, variables={"total": Variable(f32(3), np.ones(3, np.float32))})


def test_state_lasts_until_a_reset():
    evaluator = Evaluator(running_total())
    assert_close([evaluator.run([X])[0] for _ in range(2)], [1 + X, 1 + 2 * X])
    evaluator.reset()
    assert_close(evaluator.run([X]), [1 + X])


@pytest.mark.parametrize(("format", "runtime"), [("tflite", "litert"), ("pb", "tensorflow")])
def test_state_as_a_file_holds_it(format, runtime):
    model = running_total()
    add = next(node for node in model.walk() if node.op == "tf.Add")
    add.op = "tfl.ADD" if format == "tflite" else add.op
    data = b"".join(formats.serialize(model, format))
    written = formats.load(data)
    if format == "pb":
        written.graph.set_outputs([node.output for node in written.graph.nodes if node.name == "output_0"])
    evaluator = Evaluator(written)
    assert_close([evaluator.run([X]) for _ in range(3)], run_many(runtime, data, [[X]] * 3, ["output_0"]))


def test_stale_and_missing_types_do_not_matter():
    model = build_model([f32(2, 3)], lambda b, x: b.op("tf.ArgMax", b.op("tf.Relu", x), 1, output_type="int32"))
    for node in model.graph.nodes:
        if node.op.startswith("tf."):
            node.output.type = Type() if node.op == "tf.ArgMax" else f32(9)
    x = np.abs(weights(5, 3))
    assert_close(evaluate(model, [x]), [x.argmax(1).astype(np.int32)])


def test_operands_that_do_not_fit_are_described():
    with pytest.raises(EvaluationError, match=r"Add .* \(float32\[2\], float32\[3\]\)"):
        evaluate(one_op("tf.Add", f32(None), f32(None)), [weights(2), weights(3)])


def test_an_endless_loop_ends_at_the_limit():
    forever = build_model([f32()], lambda b, x: b.loop([x], lambda b, v: b.op("tf.Equal", v, v), lambda b, v: v))
    with pytest.raises(LimitError, match="--max-evaluation-steps"):
        Evaluator(forever, Limits(evaluation_steps=500)).run([np.float32(1)])


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (one_op("tf.Fill", i32(3), 1.0), [np.full(3, 3000, np.int32)]),
        (one_op("tf.Tile", f32(1, 1, 1), i32(3)), [weights(1, 1, 1), np.full(3, 3000, np.int32)]),
        (one_op("tf.RandomUniform", i32(3), dtype="float32"), [np.full(3, 3000, np.int32)]),
        (one_op("tf.Range", f32(), f32(), f32()), np.array([0, 1, 1e-11], np.float32)),
        (one_op("tf.Add", f32(None, 1), f32(None)), [weights(200_000, 1), weights(200_000)]),
        (one_op("tf.MatMul", f32(None, 1), f32(1, None)), [weights(200_000, 1), weights(1, 200_000)]),
        (one_op("tf.Neg", f32(None)), [np.broadcast_to(np.float32(1), (25 * 10**9,))]),
    ],
)
def test_a_huge_tensor_is_refused_before_it_is_made(model, inputs):
    with pytest.raises(LimitError, match="--max-folded-bytes"):
        evaluate(model, list(inputs))


def chain(length):
    model = Model("pb", [build_model([f32(None)], lambda b, x: x).graph])
    value = model.graph.inputs[0]
    for position in range(length):
        value = model.graph.add(Node("tf.Neg", [value], [value.type], name=f"n{position}")).output
    model.graph.set_outputs([value])
    return model


def test_a_long_chain_needs_neither_stack_nor_memory():
    x = weights(20_000)
    evaluator = Evaluator(chain(3000))
    evaluator.run([x])
    tracemalloc.start()
    result = evaluator.run([x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(result, [x])
    assert peak < 10 * x.nbytes


def test_tracing_by_name():
    assert_close(Evaluator(chain(3)).trace([X], ["n0"])["n0"], [-X])


def test_a_builtin_gives_the_same_once_its_definition_is_kept():
    model = one_op("tfl.FULLY_CONNECTED", f32(None, 3), weights(2, 3), None, fused_activation_function="RELU")
    evaluator = Evaluator(model)
    for seed in range(16):
        x = weights(1 + seed % 2, 3, seed=seed)
        assert_close(evaluator.run([x]), [np.maximum(x @ weights(2, 3).T, 0)])
