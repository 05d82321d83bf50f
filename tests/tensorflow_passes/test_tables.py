"""Lookup tables in every kind of file, against what TensorFlow looks up."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_close, evaluate, run_in
from tensorflow_passes.sessions import building, placeholder, v1

import surgery
from surgery import formats
from surgery.formats.tensorflow import tensor_name
from surgery.testing import i32, one_op, op_counts, weights

IDS = np.array([[3, 4, -7], [900, 1 << 40, 5]], np.int64)
WORDS = np.array([b"b", b"zebra", b"a", b"c d"], object)
MANY_WORDS = [b"a", b"b", *(b"word %d" % number for number in range(60))]
RUNTIMES = {"tflite": "litert", "tflite-2.7": "tflite-2.7", "onnx": "onnxruntime"}


def static(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def filled(table, values):
    """In a graph, the table is left to be filled by running `table.filling`."""
    table.filling = table.insert(tf.constant([900, 3, 4], tf.int64), values)
    if tf.executing_eagerly():
        table.remove(tf.constant([4], tf.int64))
    return table


def mutable(folder):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.5, -1.0])
    return filled(table, weights(3, 2))


def dense(folder):
    table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, 0.5, -1, -2, initial_num_buckets=16)
    return filled(table, weights(3))


def vocabulary(folder):
    (folder / "words.txt").write_bytes(b"a\r\nc d\r\nb\r\n")
    index = tf.lookup.TextFileIndex
    reader = tf.lookup.TextFileInitializer(
        str(folder / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return tf.lookup.StaticHashTable(reader, -1)


TABLES = {
    "close keys": (lambda folder: static(np.array([5, 3, 2]), np.array([10, 20, 30]), -1), IDS),
    "far keys": (lambda folder: static(np.array([1 << 40, 3, -7, 899, 6]), tf.range(5.0), 0.5), IDS),
    "many far keys": (lambda folder: static(np.arange(-5, 40) * 900, tf.range(45.0), 0.5), IDS),
    "many words": (lambda folder: static(MANY_WORDS, tf.cast(tf.range(62) * 2, tf.int64), -1), WORDS),
    "one word": (lambda folder: static(["a", "b"], np.array([3, 4]), 0), np.array(b"b", object)),
    "to words": (lambda folder: static(np.array([5, 3]), ["five", "three"], "?"), IDS),
    "mutable": (mutable, IDS),
    "dense": (dense, IDS.ravel()),
    "from a file": (vocabulary, WORDS),
}


def module_of(table, keys, function):
    module = tf.Module()
    module.table = table
    signature = [tf.TensorSpec(keys.shape, tf.constant(keys).dtype)]
    module.serve = tf.function(lambda x: {"y": function(x)}, input_signature=signature)
    return module


def save(folder, table, keys, function):
    module = module_of(table, keys, function)
    tf.saved_model.save(module, str(folder / "model"), signatures=module.serve)
    return folder / "model"


def assert_keeps(source, keys, wanted, targets=("tflite",), **options):
    frozen = surgery.fix(source, verify="require", **options)
    assert_close(run_in("tensorflow", frozen.to_bytes(), {"x": keys}, ["y"]), [wanted])
    for target in targets:
        result = surgery.fix(source, target=target, verify="require", **options)
        assert_close(run_in(RUNTIMES[target], result.to_bytes(), [keys]), [wanted])


@pytest.mark.parametrize("name", TABLES)
def test_a_saved_model_keeps_its_table(name, tmp_path):
    make, keys = TABLES[name]
    table = make(tmp_path)
    path = save(tmp_path, table, keys, table.lookup)
    assert_keeps(path, keys, table.lookup(tf.constant(keys)).numpy(), ["tflite", "tflite-2.7"])


@pytest.mark.parametrize("name", ["close keys", "dense", "from a file"])
def test_a_model_that_was_loaded_and_saved_again(name, tmp_path):
    make, keys = TABLES[name]
    table = make(tmp_path)
    loaded = tf.saved_model.load(str(save(tmp_path, table, keys, table.lookup)))
    path = save(tmp_path / "again", loaded, keys, lambda x: loaded.serve(x)["y"])
    assert_keeps(path, keys, table.lookup(tf.constant(keys)).numpy())


def run_and_export(graph, table, keys, folder):
    """What `y` is once the tables are filled, and the .meta that was saved then."""
    with graph.as_default(), v1.Session() as session:
        session.run([v1.tables_initializer(), getattr(table, "filling", [])])
        prefix = v1.train.Saver(allow_empty=True).save(session, str(folder / "net"), write_state=False)
        return session.run("y:0", {"x:0": keys}), prefix and f"{prefix}.meta"


@pytest.mark.parametrize("name", TABLES)
def test_a_graph_keeps_its_table(name, tmp_path):
    make, keys = TABLES[name]
    with building() as graph:
        table = make(tmp_path)
        tf.identity(table.lookup(placeholder("x", *keys.shape, dtype=tf.constant(keys).dtype)), "y")
    wanted, meta = run_and_export(graph, table, keys, tmp_path)
    (tmp_path / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    assert_keeps(meta or tmp_path / "graph.pbtxt", keys, wanted)


def test_a_mutable_table_that_the_initializer_fills(tmp_path):
    with building() as graph:
        table = mutable(tmp_path)
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, table.filling)
        tf.identity(table.lookup(placeholder("x", 2, 3, dtype=tf.int64)), "y")
        v1.tables_initializer()
    source = graph.as_graph_def()
    assert_keeps(source, IDS, run_and_export(graph, table, IDS, tmp_path)[0])


def test_reading_a_graph_leaves_its_table_as_it_is(tmp_path):
    with building() as graph:
        tf.identity(vocabulary(tmp_path).lookup(placeholder("x", 4, dtype=tf.string)), "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    written = b"".join(formats.serialize(formats.load(tmp_path / "graph.pb"), "pb"))
    before, after = graph.as_graph_def().node, v1.GraphDef.FromString(written).node
    assert {node.name: node for node in after} == {node.name: node for node in before}


def in_loop_and_branch(table, x):
    def step(count, total):
        ids = x + count
        found = tf.cond(count > 0, lambda: table.lookup(ids), lambda: tf.cast(table.size() + ids, tf.float32))
        return count + 1, total + tf.reshape(found, total.shape)

    return tf.while_loop(lambda count, _: count < x[0, 0], step, [tf.constant(0, tf.int64), tf.zeros(x.shape)])[1]


@pytest.mark.parametrize("functional", [False, True])
def test_a_table_in_a_loop_and_a_branch(functional, tmp_path):
    with building(functional) as graph:
        table = static(np.array([5, 3, 2, 901]), [1.0, 2.0, 4.0, 8.0], -1.0)
        tf.identity(in_loop_and_branch(table, placeholder("x", 2, 3, dtype=tf.int64)), "y")
    keys = IDS.clip(max=1000)
    wanted, _ = run_and_export(graph, table, keys, tmp_path)
    assert_keeps(graph.as_graph_def(), keys, wanted, ["tflite", "onnx"], outputs="y", data={"x": keys})


def test_a_default_for_each_key(tmp_path):
    table = mutable(tmp_path)

    def look_up(x):
        return table.lookup(x, tf.cast(x % 10, tf.float32)[..., None] * [1.0, 2.0])

    assert_keeps(save(tmp_path, table, IDS, look_up), IDS, look_up(tf.constant(IDS)).numpy())


def converted(path, flex=False):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(path))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, *[tf.lite.OpsSet.SELECT_TF_OPS] * flex]
    return converter.convert()


@pytest.mark.parametrize("name", ["many words", "to words"])
def test_the_tables_of_tflite(name, tmp_path):
    make, keys = TABLES[name]
    table = make(tmp_path)
    source = converted(save(tmp_path, table, keys, table.lookup))
    wanted = run_in("litert", source, [keys])
    assert_close(evaluate(formats.load(source), [keys]), wanted)
    assert surgery.fix(source, target="tflite", verify="require").ops_after["HASHTABLE_FIND"] == 1
    old = surgery.fix(source, target="tflite-2.3", verify="require")
    assert not [op for op in old.ops_after if op.startswith(("HASHTABLE", "CALL_ONCE"))]
    assert_close(run_in("litert", old.to_bytes(), [keys]), wanted)
    graph = surgery.fix(source, format="pb", verify="require")
    assert_close(run_in("tensorflow", graph.to_bytes(), [keys], list(map(tensor_name, graph.outputs))), wanted)


def test_the_size_of_a_table_in_tflite_is_a_constant_on_micro(tmp_path):
    table, x = TABLES["many words"][0](tmp_path), weights(1, 4)
    source = converted(save(tmp_path, table, x, lambda x: x * tf.cast(table.size(), tf.float32)))
    result = surgery.fix(source, target="tflite-micro", verify="require")
    assert_close(run_in("tflite-micro", result.to_bytes(), [x]), [x * 62])


def test_a_table_of_flex_ops(tmp_path):
    table, keys = TABLES["far keys"][0](tmp_path), IDS.clip(max=899).astype(np.int32)
    source = converted(save(tmp_path, table, keys, lambda x: table.lookup(tf.cast(x, tf.int64))), flex=True)
    result = surgery.fix(source, target="tflite-micro", verify="require")
    assert_close(run_in("tflite-micro", result.to_bytes(), [keys]), [table.lookup(tf.cast(keys, tf.int64)).numpy()])


@pytest.mark.parametrize("target", ["tflite-micro-2022", "nnapi-1.0", "nnapi-1.2", "litert-gpu"])
@pytest.mark.parametrize(
    "stored", [[5, 3, 2], np.arange(-20, 30) * 4001, [-7, 899, 3, (1 << 30) + 1], np.arange(-20, 30) * 40_000_001 + 3]
)
def test_integer_keys_on_small_targets(stored, target):
    stored = np.array(stored, np.int64)
    keys = np.concatenate([stored, stored + 1, [0, 2**31 - 1, -(2**31)]]).astype(np.int32)
    with building() as graph:
        table = static(stored, weights(len(stored)), 0.5)
        tf.identity(table.lookup(tf.cast(placeholder("x", *keys.shape, dtype=tf.int32), tf.int64)), "y")
        with v1.Session() as session:
            session.run(v1.tables_initializer())
            wanted = session.run("y:0", {"x:0": keys})
    if target == "tflite-micro-2022" and stored.max() > 1 << 24:
        with pytest.raises(surgery.Refusal, match="more than 24 bits"):
            surgery.fix(graph.as_graph_def(), target=target)
        target = "tflite-micro"
    result = surgery.fix(graph.as_graph_def(), target=target, verify="require")
    assert_close(run_in("tflite-micro" if "micro" in target else "litert", result.to_bytes(), [keys]), [wanted])


@pytest.mark.parametrize(("target", "dtype"), [("tflite-micro", "int64"), ("nnapi-1.0", "int32")])
def test_a_lookup_and_its_embedding_need_no_integers_between(target, dtype):
    keys, rows = np.array([42, 7, 12], dtype), weights(4, 2)
    with building() as graph:
        ids = tf.cast(placeholder("x", 3, dtype=dtype), tf.int64)
        tf.identity(tf.gather(rows, static(np.array([12, 1138, 42]), np.array([1, 2, 3]), 0).lookup(ids)), "y")
    result = surgery.fix(graph.as_graph_def(), target=target, verify="require")
    assert_close(
        run_in("tflite-micro" if "micro" in target else "litert", result.to_bytes(), [keys]), [rows[[3, 0, 1]]]
    )


def test_large_values_stay_exact_on_micro():
    values, keys = np.array([2**31 - 1, -(2**30) - 1, 7], np.int32), np.array([2, 0, 9, 1], np.int32)
    with building() as graph:
        tf.identity(static([0, 1, 2], values, -1).lookup(placeholder("x", 4, dtype=tf.int32)), "y")
    result = surgery.fix(graph.as_graph_def(), target="tflite-micro", verify="require")
    assert run_in("tflite-micro", result.to_bytes(), [keys])[0].tolist() == [7, 2**31 - 1, -1, -(2**30) - 1]


@pytest.mark.parametrize(("target", "runtime"), [("tflite-micro", "tflite-micro"), ("onnx", "onnxruntime")])
def test_the_lookup_builtin(target, runtime):
    model = one_op("tfl.HASHTABLE_LOOKUP", i32(4), np.array([-3, 4, 900], np.int32), weights(3, 2))
    keys = [np.array([4, 5, 900, -3], np.int32)]
    wanted = run_in("litert", model, keys)
    assert_close(evaluate(model, keys), wanted)
    result = surgery.fix(model, target=target, outputs=model.graph.output_names[:1], verify="require")
    assert "tfl.HASHTABLE_LOOKUP" not in op_counts(result.model)
    assert_close(run_in(runtime, result.to_bytes(), keys), wanted[:1])


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("target", [None, "tflite"])
def test_a_table_that_the_model_changes_is_refused(target, is_nested, tmp_path):
    table = mutable(tmp_path)

    def store(x, values):
        table.insert(x, values)

    def remember(x):
        found = table.lookup(x)
        (tf.function(store) if is_nested else store)(x, found + 1)
        return found

    with pytest.raises(surgery.Refusal, match=r"LookupTableInsertV2 '.*' changes it at run time"):
        surgery.fix(save(tmp_path, table, IDS, remember), target=target)


@pytest.mark.parametrize(
    ("name", "missing", "advice"),
    [("from a file", "words.txt", "put words.txt beside"), ("dense", "net.index", "--checkpoint")],
)
def test_a_missing_file_is_named(name, missing, advice, tmp_path):
    make, keys = TABLES[name]
    with building() as graph:
        table = make(tmp_path)
        tf.identity(table.lookup(placeholder("x", *keys.shape, dtype=tf.constant(keys).dtype)), "y")
    run_and_export(graph, table, keys, tmp_path)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert (tmp_path / missing).exists()
    with pytest.raises(surgery.Refusal, match=advice):
        surgery.fix(tmp_path / "elsewhere" / "graph.pb")


def test_a_lookup_that_does_not_fit_its_table_is_named():
    with building() as graph:
        tf.identity(static([1, 2], [3.0, 4.0], 0.0).lookup(placeholder("x", 4, dtype=tf.int32)), "y")
    damaged = graph.as_graph_def()
    next(node for node in damaged.node if node.op == "LookupTableFindV2").input[2] = "x"
    with pytest.raises(surgery.ModelError, match=r"lookup table .* is damaged"):
        surgery.fix(damaged)
