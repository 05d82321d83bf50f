"""Each builtin is written with the version that TensorFlow's own converter gives it."""

import numpy as np
import pytest
import tensorflow as tf

from surgery import formats
from surgery.formats.tflite.versions import needed_version, written_version
from surgery.ir import Type
from surgery.testing import one_op


def versions(model, op):
    (node,) = [node for node in model.walk() if node.op == op]
    return written_version(node), needed_version(node)


@pytest.mark.parametrize(("dtype", "version"), [("float32", 1), ("uint8", 1), ("int8", 2), ("int32", 3), ("int16", 4)])
def test_split_is_versioned_by_its_data_and_not_by_its_axis(dtype, version):
    model = one_op("tfl.SPLIT", 0, Type(dtype, (4,)), num_splits=2)
    written = formats.load(b"".join(formats.serialize(model, "tflite")))
    assert versions(written, "tfl.SPLIT") == (version, version)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int16])
def test_the_converter_agrees(dtype):
    function = tf.function(lambda x: tf.split(x, 2)).get_concrete_function(tf.TensorSpec([4], dtype))
    converted = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    theirs, ours = versions(formats.load(converted), "tfl.SPLIT")
    assert ours == theirs
