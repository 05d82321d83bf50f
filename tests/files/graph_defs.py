"""Small TensorFlow files, made by TensorFlow itself."""

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

from surgery import formats

v1 = tf.compat.v1
X = "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"


def from_text(text):
    return text_format.Parse(text, v1.GraphDef())


def traced(build):
    with tf.Graph().as_default() as graph:
        build()
    return graph.as_graph_def()


def dense():
    def build():
        x = v1.placeholder(tf.float32, (None, 3), "x")
        tf.nn.relu(tf.matmul(x, tf.constant(np.arange(6, dtype=np.float32).reshape(3, 2), name="w")), "y")

    return traced(build)


def nodes(model):
    return {node.name: node for node in model.graph.nodes}


def with_outputs(model, *names):
    model.graph.set_outputs([nodes(model)[name].output for name in names])
    return model


def encoded(model):
    return b"".join(formats.serialize(model, "pb"))


def written(model):
    return v1.GraphDef.FromString(encoded(model))


def node_defs(model):
    return {node.name: node for node in written(model).node}


class Twins(tf.Module):
    """Two variables of one name, a captured constant and two signatures."""

    def __init__(self):
        self.first, self.second = tf.Variable(2.0, name="kernel"), tf.Variable(3.0, name="kernel")
        self.offset = tf.constant([5.0, 7.0])

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x")], autograph=False)
    def serve(self, x):
        return {"sum": x * self.second + self.offset}

    @tf.function(input_signature=[tf.TensorSpec([], name="b"), tf.TensorSpec([], name="a")], autograph=False)
    def other(self, b, a):
        return {"scaled": (a - b) * self.first}
