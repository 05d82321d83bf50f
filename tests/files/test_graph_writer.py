"""Written graphs, run in TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from files.graph_defs import dense, encoded, node_defs, nodes, traced, v1, with_outputs, written
from support import assert_close, run_in, run_many

from surgery import formats
from surgery.errors import Refusal, UsageError
from surgery.formats.tensorflow import tensor_name
from surgery.ir import Effect, Type, Variable
from surgery.testing import boolean, build_model, f32, i8, i32, one_op, weights

COUNTER = {"total": Variable(f32(), np.array(10, np.float32))}


def run(model, *inputs):
    return run_in("tensorflow", model, [np.asarray(x, value.dtype) for x, value in zip(inputs, model.graph.inputs)])


def counted(b, trips, values, step):
    """`step` applied `trips` times."""

    def body(b, index, limit, *values):
        return [b.op("tf.Add", index, 1), limit, *step(b, index, *values)]

    return b.loop([b.const(0), trips, *values], lambda b, index, limit, *_: b.op("tf.Less", index, limit), body)[2:]


def read(b):
    return b.emit("state.read", types=[f32()], effect=Effect.READS, variable="total")[0]


def accumulate(b, x):
    before = read(b)
    b.emit("state.write", b.op("tf.Add", before, x), effect=Effect.WRITES, variable="total")
    return before


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_loop_with_invariants_and_constant_results(trips):
    def step(b, index, x, scale, copy, fixed):
        return [b.op("tf.Mul", x, b.op("tf.Neg", scale)), scale, scale, b.const(7.0)]

    model = build_model([i32(), f32(), f32()], lambda b, n, x, scale: counted(b, n, [x, scale, x, x], step))
    assert run(model, trips, 1, 2) == [(-2) ** trips, 2, 2 if trips else 1, 7 if trips else 1]
    assert sum(node.attr["is_constant"].b for node in written(model).node if node.op == "Enter") == 2


def test_a_loop_value_may_grow():
    def doubled(b, index, x):
        return [b.op("tf.ConcatV2", x, x, 0)]

    assert run(build_model([i32(), f32(1)], lambda b, n, x: counted(b, n, [x], doubled)), 3, [1])[0].shape == (8,)


def test_a_loop_in_which_nothing_changes():
    model = build_model([boolean(1), f32()], lambda b, go, x: b.loop([go, x], lambda b, go, x: go, lambda b, *v: v)[1])
    assert run(model, [False], 3) == [3]


@pytest.mark.parametrize(("flag", "expected"), [(True, [3, 1]), (False, [-3, 3])])
def test_a_branch_may_give_constants_and_its_operands(flag, expected):
    def choose(b, flag, x):
        return b.branch(flag, [x], lambda b, x: [x, b.const(1.0)], lambda b, x: [b.op("tf.Neg", x), x])

    assert run(build_model([boolean(1), f32()], choose), [flag], 3) == expected


@pytest.mark.parametrize("trips", [0, 4])
def test_loops_and_branches_nest(trips):
    def add_index(b, index, x):
        return [b.op("tf.Add", x, index)]

    def step(b, index, x):
        is_odd = b.op("tf.Equal", b.op("tf.FloorMod", index, 2), 1)
        return b.branch(
            is_odd, [index, x], lambda b, n, x: counted(b, n, [x], add_index), lambda b, n, x: b.op("tf.Mul", x, 2)
        )

    assert run(build_model([i32(), i32()], lambda b, n, x: counted(b, n, [x], step)), trips, 1) == [7 if trips else 1]


def test_a_list_goes_round_a_loop():
    def collect(b, n):
        def put(b, index, items):
            return [b.op("tf.TensorListSetItem", items, index, b.op("tf.Square", index), element_dtype="int32")]

        scalar = np.zeros(0, np.int32)
        (items,) = counted(b, n, [b.op("tf.TensorListReserve", scalar, n, element_dtype="int32")], put)
        return b.op("tf.TensorListStack", items, scalar, element_dtype="int32")

    assert run(build_model([i32()], collect), 4)[0].tolist() == [0, 1, 4, 9]


def test_state_needs_no_initializer_and_a_read_precedes_its_write():
    model = build_model([f32()], accumulate, variables=COUNTER)
    assert run_many("tensorflow", model, [[np.float32(x)] for x in (1, 2, 3)]) == [[10], [11], [13]]


def test_state_is_kept_in_order_within_loops_and_branches():
    def step(b, index, x):
        is_odd = b.op("tf.Equal", b.op("tf.FloorMod", index, 2), 1)
        b.branch(is_odd, [x], lambda b, x: accumulate(b, x), lambda b, x: x)
        accumulate(b, b.const(100.0))
        return [x]

    def whole(b, n, x):
        before = read(b)
        counted(b, n, [x], step)
        return [before, read(b)]

    model = build_model([i32(), f32()], whole, variables=COUNTER)
    runs = [[np.int32(trips), np.float32(1)] for trips in (40, 0, 3)]
    assert run_many("tensorflow", model, runs) == [[10, 4030], [4030, 4030], [4030, 4331]]


def test_state_without_a_first_value_is_refused():
    with pytest.raises(Refusal, match="'total'"):
        encoded(build_model([f32()], accumulate, variables={"total": Variable(f32(), None)}))


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_variable_that_was_not_frozen_keeps_its_value(use_resource):
    model = formats.load(
        traced(
            lambda: tf.multiply(
                v1.placeholder(tf.float32, (), "x"), v1.Variable(0.0, name="total", use_resource=use_resource), "y"
            )
        )
    )
    model.variables = COUNTER
    with_outputs(model, "y").graph.prune()
    assert run_many("tensorflow", model, [[np.float32(2)]] * 2) == [[20], [20]]


def test_a_loop_that_was_never_structured_is_written_as_it_is():
    def build():
        x = v1.placeholder(tf.float32, (), "x")
        tf.identity(v1.while_loop(lambda x: x < 100, lambda x: x * 2, [x]), "y")

    v1.disable_control_flow_v2()
    try:
        graph_def = traced(build)
    finally:
        v1.enable_control_flow_v2()
    assert "NextIteration" in {node.op for node in graph_def.node}
    assert run(with_outputs(formats.load(graph_def), "y"), 3) == [192]


@pytest.mark.parametrize(
    "outputs",
    [
        ["a", "b", "c", "d"],
        ["call:2", "call:0", "call:1", "other:3"],
        ["halves:1", "halves:0", "again", "x:1_"],
        ["/onnx/out;put", "_private", "é", "Split_1"],
    ],
)
@pytest.mark.parametrize("input", ["x", "serving_default_x:0", "batch:1", "in put"])
def test_inputs_and_outputs_keep_their_names(input, outputs):
    def body(b, x):
        first, second = b.emit("tf.Split", 0, x, num_split=2)
        return [second, first, first, x]

    model = build_model({input: f32(2)}, body)
    model.graph.output_names = outputs
    results = run_in(
        "tensorflow", encoded(model), {tensor_name(input): np.float32([1, 2])}, [*map(tensor_name, outputs)]
    )
    assert [result.tolist() for result in results] == [[2], [1], [1], [1, 2]]


def test_illegal_names_map_as_documented():
    assert [*map(tensor_name, ["a:0", "a:1", "/a;b", "a:b", "_a"])] == ["a", "a:1", "t/a_b", "a_b", "t_a"]


def test_an_output_needs_no_identity_if_its_node_can_take_the_name():
    model = one_op("tf.Neg", f32(None, 2))
    placeholder, negation = written(model).node
    assert negation.name == model.graph.output_names[0]
    assert [dim.size for dim in placeholder.attr["shape"].shape.dim] == [-1, 2]


def test_names_that_cannot_be_told_apart_are_refused():
    model = build_model({"x": f32()}, lambda b, x: b.op("tf.Neg", x))
    model.graph.output_names = ["x:0"]
    with pytest.raises(Refusal, match="named 'x'"):
        encoded(model)


@pytest.mark.parametrize("dilation", [1, 2])
def test_new_attributes_are_left_out_at_their_default(dilation):
    attrs = {"strides": (1, 1, 1, 1), "padding": "SAME", "dilations": (1, dilation, 1, 1), "explicit_paddings": []}
    model = one_op("tf.Conv2D", f32(1, 5, 5, 2), weights(3, 3, 2, 4).transpose(1, 0, 2, 3), **attrs)
    expected = {"T", "strides", "padding", "data_format", "use_cudnn_on_gpu"} | (
        {"dilations"} if dilation > 1 else set()
    )
    assert set(written(model).node[-1].attr) == expected
    x = weights(1, 5, 5, 2)
    filters = weights(3, 3, 2, 4).transpose(1, 0, 2, 3)
    assert_close(run(model, x), [tf.nn.conv2d(x, filters, 1, "SAME", dilations=[dilation, 1]).numpy()])


def test_a_repaired_graph_drops_devices_and_stale_notes():
    graph_def = dense()
    graph_def.node[-1].device = "/GPU:0"
    graph_def.node[-1].attr["_class"].list.s.append(b"loc:@gone")
    graph_def.node[-1].attr["_mine"].i = 1
    graph_def.node[-1].attr["from_the_future"].i = 2
    y = node_defs(with_outputs(formats.load(graph_def), "y"))["y"]
    assert (y.device, set(y.attr)) == ("", {"T", "_mine", "from_the_future"})


def test_the_version_is_one_that_still_has_every_op():
    assert written(one_op("tf.Neg", f32(2))).versions.producer == 24
    assert written(one_op("tf.Inv", f32(2))).versions.producer == 16


def test_only_the_functions_that_are_still_called_are_kept():
    inner = tf.function(lambda x: x + 1, autograph=False)
    outer = tf.function(lambda x: inner(x) * 2, autograph=False)
    unused = tf.function(lambda x: -x, autograph=False)

    def build():
        x = v1.placeholder(tf.float32, (), "x")
        tf.identity(outer(x), "y")
        unused(x)

    model = with_outputs(formats.load(traced(build)), "y")
    model.graph.prune()
    assert (len(model.functions), len(written(model).library.function)) == (3, 2)
    assert run(model, 1) == [4]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: one_op("tfl.ABS", f32(2), types=[f32(2)]), "not a TensorFlow op"),
        (lambda: one_op("tf.Identity", i8(2, scale=0.5)), "quantized"),
        (lambda: one_op("tf.Add", f32(2), i32(2), types=[f32(2)]), "'y' is int32"),
        (lambda: one_op("tf.Add", f32(2), None, types=[f32(2)]), "left out"),
        (lambda: one_op("tf.Neg", f32(2), f32(2), types=[f32(2)]), "2 operands"),
        (lambda: one_op("tf.Neg", Type(), types=[f32(2)]), "dtypes"),
        (lambda: build_model([], lambda b: b.const(np.broadcast_to(np.float32([1, 2]), (1 << 29, 2)))), "2 GB"),
    ],
)
def test_what_tensorflow_cannot_hold_is_refused(model, cause):
    with pytest.raises(Refusal, match=cause):
        formats.serialize(model(), "pb")


def test_several_graphs_ask_for_a_signature():
    model = formats.load(dense())
    model.graphs.append(model.graph.copy())
    with pytest.raises(UsageError, match="--signature"):
        encoded(model)


def test_writing_leaves_the_model_alone():
    model = with_outputs(formats.load(dense()), "y")
    model.graph.output_names = ["w"]
    assert encoded(model) == encoded(model)
    assert list(nodes(model)) == ["x", "w", "MatMul", "y"]
    assert node_defs(model)["w"].op == "Relu"
