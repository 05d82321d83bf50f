"""Lookup tables in SavedModels, against what TensorFlow looks up."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_close, run_in

import surgery

IDS = np.array([[3, 4, -7], [900, 1 << 40, 5]], np.int64)
WORDS = np.array([b"b", b"zebra", b"a", b"c d"], object)


def static(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def mutable(folder):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.5, -1.0])
    table.insert(tf.constant([900, 3], tf.int64), [[1.0, 2.0], [3.0, 4.0]])
    return table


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
    "from the checkpoint": (mutable, IDS),
    "from an asset": (vocabulary, WORDS),
}


def save(folder, table, keys, function):
    module = tf.Module()
    module.table = table
    serve = tf.function(
        lambda x: {"y": function(x)}, input_signature=[tf.TensorSpec(keys.shape, tf.constant(keys).dtype)]
    )
    tf.saved_model.save(module, str(folder / "model"), signatures=serve)
    return folder / "model"


@pytest.mark.parametrize("name", TABLES)
def test_a_table_keeps_its_contents(name, tmp_path):
    make, keys = TABLES[name]
    table = make(tmp_path)
    path, wanted = save(tmp_path, table, keys, table.lookup), [table.lookup(tf.constant(keys)).numpy()]
    frozen, lite = (surgery.fix(path, verify="require", **how) for how in ({}, {"target": "tflite"}))
    assert_close(run_in("tensorflow", frozen.to_bytes(), {"x": keys}, ["y"]), wanted)
    assert_close(run_in("litert", lite.to_bytes(), [keys]), wanted)


def test_a_table_that_the_model_changes_is_refused(tmp_path):
    table = mutable(tmp_path)

    def remember(x):
        found = table.lookup(x)
        table.insert(x, found + 1)
        return found

    with pytest.raises(surgery.Refusal, match="LookupTableInsertV2"):
        surgery.fix(save(tmp_path, table, IDS, remember), target="tflite")
