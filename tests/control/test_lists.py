"""TensorArrays and tensor lists, made dense, against what TensorFlow computes with the real thing."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from support import assert_close, run_in

import surgery
from surgery.targets import load_target
from surgery.testing import build_model, f32, weights


@pytest.fixture(params=["frames", "functions"])
def era(request):
    (tf.disable_control_flow_v2 if request.param == "frames" else tf.enable_control_flow_v2)()
    yield request.param
    tf.enable_control_flow_v2()


def fill(x, items, count=4, step=lambda row, i: tf.tanh(row) * tf.cast(i, tf.float32)):
    return tf.while_loop(lambda i, _: i < count, lambda i, out: (i + 1, out.write(i, step(x[i], i))), (0, items))[1]


def stacked(x):
    return fill(x, tf.TensorArray(tf.float32, 4)).stack()


def growing(x):
    return fill(x, tf.TensorArray(tf.float32, 0, dynamic_size=True)).stack()


def gathered(x):
    return fill(x, tf.TensorArray(tf.float32, 4)).gather([3, 1])


def concatenated(x):
    return fill(x, tf.TensorArray(tf.float32, 4), step=lambda row, i: tf.transpose(row)).concat()


def scattered(x):
    return tf.TensorArray(tf.float32, 4).scatter([2, 0, 3, 1], x).stack() * 2


def ragged(x):
    parts = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 3])
    return tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, parts.read(1)).write(1, -parts.read(0)).concat()


def read_back_in_the_loop(x):
    items = tf.TensorArray(tf.float32, 4, clear_after_read=False).write(0, x[0])

    def body(i, out):
        return (i + 1, out.write(i, tf.tanh(out.read(i - 1) + x[i])))

    return tf.while_loop(lambda i, _: i < 4, body, (1, items))[1].stack()


def nested(x):
    return tf.map_fn(lambda row: tf.transpose(tf.map_fn(tf.tanh, tf.transpose(row))), x)


def written_in_a_branch(x):
    items = tf.TensorArray(tf.float32, 2).write(0, x[0])
    return tf.cond(x[0, 0, 0] > 0, lambda: items.write(1, x[1]), lambda: items.write(1, -x[2])).stack()


def partly_written(x):
    count = tf.minimum(4, 1 + tf.cast(tf.abs(x[0, 0, 0]) * 3, tf.int32))
    rows = tf.TensorArray(tf.float32, 4).unstack(x)

    def body(i, out):
        return (i + 1, out.write(i, tf.tanh(rows.read(i))))

    return tf.while_loop(lambda i, _: i < count, body, (0, tf.TensorArray(tf.float32, 4)))[1].stack()


def assert_same_as_tensorflow(build, target, shape=(4, 2, 3), tried=((4, 2, 3),)):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        x = tf.placeholder(tf.float32, shape, "x")
        y = tf.identity(build(x), "y")
        result = surgery.fix(graph.as_graph_def(), target=target, outputs="y", verify="require")
        for size in tried:
            for seed in range(4):
                data = weights(*size, seed=seed)
                actual = run_in(load_target(target).runtime, result.to_bytes(), {"x": data}, ["y"])
                assert_close(actual[0], session.run(y, {x: data}))
    assert not [op for op in result.ops_after if "TensorList" in op or "TensorArray" in op]
    return result


FORMS = [
    stacked,
    growing,
    gathered,
    concatenated,
    scattered,
    ragged,
    read_back_in_the_loop,
    nested,
    written_in_a_branch,
]


@pytest.mark.parametrize("target", ["tflite", "tflite-micro", "tf-mobile"])
@pytest.mark.parametrize("build", [*FORMS, partly_written])
def test_lists_become_tensors(era, build, target):
    assert_same_as_tensorflow(build, target)


@pytest.mark.parametrize("target", ["tflite", "tf-mobile"])
@pytest.mark.parametrize("build", [stacked, growing, read_back_in_the_loop])
def test_items_may_have_an_open_size(era, build, target):
    assert_same_as_tensorflow(build, target, (4, None, 3), [(4, 1, 3), (4, 5, 3)])


def test_the_length_may_be_open_or_zero(era):
    def build(x):
        return tf.pad(tf.map_fn(tf.tanh, x), [[0, 1], [0, 0]])  # LiteRT's Python binding cannot return an empty result

    result = assert_same_as_tensorflow(build, "tflite", (None, 3), [(5, 3), (1, 3), (0, 3)])
    assert result.ops_after["WHILE"] == 1


def test_a_stack_is_pushed_and_popped():
    def build(x):
        empty = tf.raw_ops.EmptyTensorList(element_shape=[2, 3], max_num_elements=-1, element_dtype=tf.float32)

        def push(i, items):
            return (i + 1, tf.raw_ops.TensorListPushBack(input_handle=items, tensor=x[i] * 2))

        items = tf.while_loop(lambda i, _: i < 4, push, (0, empty))[1]
        typed = {"element_shape": [2, 3], "element_dtype": tf.float32}
        rest, last = tf.raw_ops.TensorListPopBack(input_handle=items, **typed)
        return tf.raw_ops.TensorListStack(input_handle=rest, **typed) - last

    assert_same_as_tensorflow(build, "tflite")


def test_an_array_from_before_v3_takes_its_flow_from_a_constant():
    def build(x):
        handle = tf.raw_ops.TensorArrayV2(size=4, dtype=tf.float32)

        def write(i, flow):
            return (
                i + 1,
                tf.raw_ops.TensorArrayWriteV2(handle=handle, index=i, value=-x[i], flow_in=flow),
            )

        flow = tf.while_loop(lambda i, _: i < 4, write, (0, 0.0))[1]
        return tf.raw_ops.TensorArrayGatherV2(handle=handle, indices=[0, 1, 2, 3], flow_in=flow, dtype=tf.float32)

    tf.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(tf.GraphDef(versions={"producer": 20}))
            tf.identity(build(tf.placeholder(tf.float32, (4, 3), "x")), "y")
    finally:
        tf.enable_control_flow_v2()
    data = weights(4, 3)
    assert_close(run_in("litert", surgery.fix(graph.as_graph_def(), target="tflite").to_bytes(), [data]), [-data])


def test_items_of_differing_lengths_in_an_endless_loop_are_refused(era):
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, (1, None, 3), "x")[0]
        items = tf.TensorArray(tf.float32, tf.shape(x)[0], infer_shape=False)
        tf.identity(fill(x, items, tf.shape(x)[0], lambda row, i: x[:i]).concat(), "y")
    with pytest.raises(surgery.Refusal, match="differ in length"):
        surgery.fix(graph.as_graph_def(), target="tflite", outputs="y")


def test_a_row_spliced_in_by_slices_keeps_the_loop_on_micro():
    def body(b, i, table, x):
        row = b.op("tf.ExpandDims", b.op("tf.Tanh", b.op("tf.GatherV2", x, i, 0)), 0)
        following = b.op("tf.Add", i, 1)
        head = b.op("tf.Slice", table, [0, 0], b.op("tf.Pack", i, -1, axis=0))
        tail = b.op("tf.Slice", table, b.op("tf.Pack", following, 0, axis=0), [-1, -1])
        return following, b.op("tf.ConcatV2", head, row, tail, axis=0), x

    def loop(b, x):
        return b.loop(
            [b.const(0), b.const(np.zeros((50, 3), np.float32)), x], lambda b, i, *_: b.op("tf.Less", i, 50), body
        )[1]

    result = surgery.fix(build_model([f32(50, 3)], loop), target="tflite-micro")
    assert result.ops_after["WHILE"] == result.ops_after["DYNAMIC_UPDATE_SLICE"] == 1
    assert_close(run_in("tflite-micro", result.to_bytes(), [weights(50, 3)]), [np.tanh(weights(50, 3))])
