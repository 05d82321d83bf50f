"""Control flow and state: the evaluator must give what a TensorFlow session gives for the same GraphDef."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_close

from surgery import formats
from surgery.runtimes import EvaluationError, Evaluator

v1 = tf.compat.v1
raw = tf.raw_ops
ROWS = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)
FEEDS = [(ROWS, 3), (-ROWS, 4), (ROWS * 2, 0), (-ROWS, 1)]


@pytest.fixture(params=["frames", "functions"])
def flavour(request):
    (v1.disable_control_flow_v2 if request.param == "frames" else v1.enable_control_flow_v2)()
    yield request.param
    v1.enable_control_flow_v2()


def lifted(graph, outputs):
    model = formats.load(graph.as_graph_def().SerializeToString())
    values = {f"{node.name}:{value.index}": value for node in model.graph.nodes for value in node.outputs}
    model.graph.set_outputs([values[output.name] for output in outputs])
    return model


def check(build, feeds=FEEDS):
    with tf.Graph().as_default() as graph:
        x, n = v1.placeholder(tf.float32, [4, 3], "x"), v1.placeholder(tf.int32, [], "n")
        outputs = tf.nest.flatten(build(x, n))
        variables = v1.global_variables()
        initializer = v1.variables_initializer(variables)
    model = lifted(graph, outputs)
    with v1.Session(graph=graph) as session:
        session.run(initializer)
        evaluator = Evaluator(model)
        for variable in variables:
            evaluator.variable(variable.op.name).content = session.run(variable)
        for rows, count in feeds:
            assert_close(evaluator.run([rows, np.int32(count)]), session.run(outputs, {x: rows, n: count}))


def nested_conditions(x, n):
    inner = lambda: tf.cond(n > 2, lambda: x + 1, lambda: tf.constant(7.0, shape=[4, 3]))  # noqa: E731
    return tf.cond(x[0, 0] > 0, inner, lambda: x * 3)


def swapping_loop(x, n):
    return tf.while_loop(lambda i, a, b, c: i < n, lambda i, a, b, c: (i + 1, b, a + x, x), [0, x, -x, x * 5])


def nested_loops(x, n):
    def body(i, total):
        return i + 1, tf.while_loop(lambda j, t: j < i, lambda j, t: (j + 1, t * 0.5 + x[j]), [0, total])[1]

    return tf.while_loop(lambda i, total: i < n, body, [0, x])


def condition_in_loop(x, n):
    def body(i, total):
        return i + 1, tf.cond(x[i, 0] > 0, lambda: total + x[i], lambda: total * x[i])

    return tf.while_loop(lambda i, total: i < n, body, [0, x[0]])


def loop_in_condition(x, n):
    return tf.cond(x[0, 0] > 0, lambda: nested_loops(x, n)[1], lambda: -x)


def loop_in_condition_in_loop(x, n):
    return tf.while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, -loop_in_condition(t, n)), [0, x])


def loops_in_a_row(x, n):
    return nested_loops(swapping_loop(x, n)[2], n)


def scans(x, n):
    return tf.scan(lambda total, row: tf.tanh(total + row), x), tf.map_fn(tf.reduce_sum, x)


def growing_array(x, n):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    array = tf.while_loop(lambda i, a: i < n, lambda i, a: (i + 1, a.write(i, x[i])), [0, array])[1]
    return array.stack(), array.size()


def partly_written_array(x, n):
    array = tf.TensorArray(tf.float32, 5, element_shape=[3], clear_after_read=False).scatter([3, 0], x[:2])
    return array.stack(), array.gather([0, 3]), array.read(n), array.concat()


def case(x, n):
    return tf.switch_case(n, [lambda: x, lambda: -x, lambda: x * x])


def call(x, n):
    return tf.function(lambda a: tf.function(lambda b: b * b)(a) + tf.cast(n, tf.float32))(x)


@pytest.mark.parametrize(
    "build",
    [
        nested_conditions, swapping_loop, nested_loops, condition_in_loop, loop_in_condition, loop_in_condition_in_loop,
        loops_in_a_row, scans, growing_array, partly_written_array, case, call,
    ],
)  # fmt: skip
def test_control_flow(flavour, build):
    check(build)


@pytest.mark.parametrize(
    ("flavour", "use_resource"), [("frames", False), ("frames", True), ("functions", True)], indirect=["flavour"]
)
def test_a_variable_carries_over_and_its_initializer_does_not_run(flavour, use_resource):
    def build(x, n):
        total = v1.Variable(np.ones((4, 3), np.float32), use_resource=use_resource)
        return tf.cond(n > 0, lambda: v1.assign_add(total, x) * 1, lambda: v1.assign(total, x * 2) * 1)

    check(build)


def test_a_variable_is_updated_in_a_loop(flavour):
    def build(x, n):
        total = v1.Variable(np.ones((4, 3), np.float32), use_resource=True)

        def body(i):
            with tf.control_dependencies([total.assign_sub(x)]):
                return i + 1

        with tf.control_dependencies([tf.while_loop(lambda i: i < n, body, [0])[0]]):
            return total.read_value(), tf.gather(total, [2, 0])

    check(build)


def test_split_and_concat_of_an_array():
    def build(x, n):
        handle, flow = raw.TensorArrayV3(size=2, dtype=tf.float32)
        flow = raw.TensorArraySplitV3(handle=handle, value=x, lengths=[1, 3], flow_in=flow)
        return raw.TensorArrayConcatV3(handle=handle, flow_in=flow, dtype=tf.float32)

    check(build)


def test_a_false_assertion_is_an_error(flavour):
    with tf.Graph().as_default() as graph:
        n = v1.placeholder(tf.int32, [], "n")
        with tf.control_dependencies([tf.Assert(n > 0, ["n is", n], name="positive")]):
            doubled = n * 2
    evaluator = Evaluator(lifted(graph, [doubled]))
    assert evaluator.run([np.int32(2)]) == [4]
    with pytest.raises(EvaluationError, match="positive"):
        evaluator.run([np.int32(0)])


def test_dropout_that_keeps_everything_changes_nothing():
    check(lambda x, n: x * tf.floor(1.0 + tf.random.uniform(tf.shape(x)) * 0.99))
