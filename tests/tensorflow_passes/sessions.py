"""Graphs built by real TensorFlow, and the check that a repair keeps their numbers there."""

from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from support import assert_close

import surgery
from surgery.testing import op_counts, weights

v1 = tf.compat.v1
DATAFLOW = ("Switch", "RefSwitch", "Merge", "Enter", "Exit", "if", "while")
TRAINING = (*DATAFLOW, "RandomUniform", "Floor", "FusedBatchNormV3", "state.read", "state.write", "Assert")


@contextmanager
def building(functional=False):
    """A fresh graph, whose conditions and loops are functions or else Switch and Merge nodes."""
    was_functional = v1.control_flow_v2_enabled()
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        (v1.enable_control_flow_v2 if was_functional else v1.disable_control_flow_v2)()


def placeholder(name, *shape, dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)


def variable(name, value, resource=False):
    return v1.Variable(value, name=name, use_resource=resource)


def positive(*shape, seed=0):
    return np.abs(weights(*shape, seed=seed)) + np.float32(0.5)


def _session(graph):
    config = v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    return v1.Session(graph=graph, config=config)


def _run(session, runs, outputs):
    fetches = [name if ":" in name else f"{name}:0" for name in outputs]
    return [session.run(fetches, {f"{name}:0": value for name, value in feeds.items()}) for feeds in runs]


def saved(graph, folder):
    """The path of a .meta beside its checkpoint."""
    with graph.as_default(), _session(graph) as session:
        session.run(v1.global_variables_initializer())
        return v1.train.Saver().save(session, str(folder / "model.ckpt"), write_state=False) + ".meta"


def run_original(graph, runs, outputs=("y",)):
    with graph.as_default(), _session(graph) as session:
        session.run([item.initializer for item in v1.global_variables() + v1.local_variables()])
        return _run(session, runs, outputs)


def run_repaired(repaired, runs, outputs=("y",)):
    with tf.Graph().as_default() as graph, _session(graph) as session:
        tf.import_graph_def(v1.GraphDef.FromString(repaired.to_bytes()), name="")
        return _run(session, runs, outputs)


def assert_same(graph, runs, *, source=None, inference=None, outputs=("y",), **options):
    """Repair a graph, and compare consecutive runs in TensorFlow. The original is also fed `inference`."""
    repaired = surgery.fix(graph.as_graph_def() if source is None else source, outputs=outputs, **options)
    expected = run_original(graph, [feeds | (inference or {}) for feeds in runs], outputs)
    assert_close(run_repaired(repaired, runs, outputs), expected, 2e-5)
    return repaired


def ops(repaired):
    """The count of each op in a repaired graph, as the passes see it."""
    counts = op_counts(repaired.model)
    return type(counts)({op.removeprefix("tf."): count for op, count in counts.items()})


def assert_absent(repaired, names):
    assert not [name for name in names if ops(repaired)[name]], ops(repaired)


def input_names(repaired):
    return [value.label for value in repaired.model.graph.inputs]


def said(repaired):
    return "\n".join(note.text for note in repaired.notes)
