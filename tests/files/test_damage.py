"""A damaged file is refused with a SurgeryError, or loads as a sound graph."""

import gzip
from contextlib import suppress
from random import Random

import pytest
import tensorflow as tf
from files.graph_defs import Twins, dense, encoded, v1
from files.wrappings import c_array, tarred, zipped
from hypothesis import given, settings
from hypothesis import strategies as st

from surgery import SurgeryError, formats
from surgery.ir.validation import structural_fault

EDITS = st.lists(
    st.tuples(st.sampled_from(["cut", "set", "set", "flip", "drop", "insert"]), st.integers(0, 1 << 32)),
    min_size=1,
    max_size=3,
)
GRAPH = dense().SerializeToString(deterministic=True)
SINGLE_FILES = {
    "graph.pb": GRAPH,
    "graph.pbtxt": str(dense()).encode(),
    "graph.gz": gzip.compress(GRAPH, mtime=0),
    "graph.zip": zipped({"m.pb": GRAPH}),
    "graph.tar": tarred({"m.pb": GRAPH})[:1536],
    "graph.cc": c_array(GRAPH).encode(),
}
# The file to damage, and the one to load.
CASES = {name: name for name in SINGLE_FILES} | {
    "v1/m.meta": "v1/m.meta",
    "v1/m": "v1/m.meta",
    "v2/m.index": "v2/m.meta",
    "v2/m.data-00000-of-00001": "v2/m.meta",
    "tf2/saved_model.pb": "tf2",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    for name, data in SINGLE_FILES.items():
        (folder / name).write_bytes(data)
    with tf.Graph().as_default(), v1.Session() as session:
        session.run([v1.Variable([1.0, 2.0]).initializer, v1.Variable(["a"], use_resource=False).initializer])
        for version in (1, 2):
            (folder / f"v{version}").mkdir()
            v1.train.Saver(write_version=version).save(session, str(folder / f"v{version}" / "m"))
    module = Twins()
    tf.saved_model.save(module, str(folder / "tf2"), module.serve)
    return folder


def damaged(original, edits):
    data = bytearray(original)
    for edit, seed in edits:
        random = Random(seed)
        at = random.randrange(len(data) + 1)
        match edit:
            case "cut":
                del data[at:]
            case "drop":
                del data[at : at + random.randint(1, 8)]
            case "insert":
                data[at:at] = random.randbytes(random.randint(1, 8))
            case "set":
                data[at : at + 1] = random.randbytes(1)
            case "flip" if at < len(data):
                data[at] ^= 1 << random.randrange(8)
    return data


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=2 * settings().max_examples)
@given(edits=EDITS)
def test_damage_never_crashes(folder, name, edits):
    original = (folder / name).read_bytes()
    (folder / name).write_bytes(damaged(original, edits))
    try:
        with suppress(SurgeryError):
            model = formats.load(folder / CASES[name])
            for graph in (*model.graphs, *model.functions.values()):
                assert structural_fault(graph) is None
                assert len(graph.ordered()) == graph.node_count
            if not model.graph.outputs:
                model.graph.set_outputs(model.graph.nodes[-1].outputs)
            encoded(model)
    finally:
        (folder / name).write_bytes(original)
