"""Names, metadata and state follow an edit, and what would be lost is refused."""

import struct
import tracemalloc

import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table
from support import assert_close, run_in, run_many
from support.fixtures import model_path
from tflite_dialect.making import builtin, quantized

import surgery
from surgery import formats
from surgery.ir import Type
from surgery.testing import build_model, f32, i64, one_op, weights

from .mending import HERE, repaired


def unpacked(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def metadata(data):
    model = unpacked(data)
    return {entry.name.decode(): bytes(model.buffers[entry.buffer].data) for entry in model.metadata or ()}


def tables(table, slot):
    offset = table.Offset(4 + 2 * slot)
    places = (table.Vector(offset) + 4 * index for index in range(table.VectorLen(offset))) if offset else ()
    return [Table(table.Bytes, table.Indirect(place)) for place in places]


def described_ports(data):
    """The name and the label files of each input and each output, as TFLITE_METADATA lists them."""
    blob = metadata(data)["TFLITE_METADATA"]
    assert blob[4:8] == b"M001"
    (subgraph,) = tables(Table(blob, struct.unpack_from("<I", blob)[0]), 3)

    def name(table):
        return table.String(table.Pos + table.Offset(4)).decode()

    return [[(name(port), *map(name, tables(port, 6))) for port in tables(subgraph, slot)] for slot in (2, 3)]


@pytest.mark.parametrize(("outputs", "kept"), [("colour", [1]), ("colour,animal", [1, 0]), ("", [0, 1])])
def test_labels_stay_with_their_outputs(outputs, kept):
    path = HERE / "two-heads-metadata.tflite"
    inputs, heads = described_ports(path.read_bytes())
    assert len(set(heads)) == 2
    assert described_ports(surgery.fix(path, outputs=outputs).to_bytes()) == [inputs, [heads[at] for at in kept]]


def test_a_new_output_gets_no_labels():
    path = HERE / "two-heads-metadata.tflite"
    logits = formats.load(path).graph.outputs[0].node.inputs[0].label
    ports = described_ports(surgery.fix(path, outputs=[logits, "colour"]).to_bytes())
    assert ports[1] == [(logits,), described_ports(path.read_bytes())[1][1]]


def test_control_dependencies_last_only_while_the_operators_do():
    path, key = HERE / "control-dependencies.tflite", "model_control_dependencies"
    assert key not in metadata(surgery.fix(path, target="armnn").to_bytes())
    assert metadata(surgery.fix(path, passes="none").to_bytes())[key] == metadata(path.read_bytes())[key]


def has_names_of_its_own(data):
    names = [[tensor.name for tensor in graph.tensors] for graph in unpacked(data).subgraphs]
    return all(all(own) and len(set(own)) == len(own) for own in names)


@pytest.mark.parametrize(("name", "target"), [("esp32-lstm", "tflite-micro"), ("deepspeech-streaming", "tflite")])
def test_every_tensor_has_a_name(name, target):
    assert has_names_of_its_own(surgery.fix(model_path(name), target=target, verify="off").to_bytes())


def test_a_file_that_needs_nothing_else_gets_names_but_for_passes_none():
    data = b"".join(formats.serialize(builtin("FULLY_CONNECTED", f32(1, 4), weights(3, 4), weights(3)), "tflite"))
    nameless = data.replace(b"const_1", b"const_0")
    assert not has_names_of_its_own(surgery.fix(nameless, passes="none", verify="off").to_bytes())
    assert has_names_of_its_own(surgery.fix(nameless, target="tflite", verify="off").to_bytes())


def test_the_state_of_a_fused_lstm_becomes_ports():
    path = HERE / "fused-lstm-4-steps.tflite"
    result = surgery.fix(path, target="nnapi-1.1", passes="state-to-io", verify="require")
    assert [note.text[:15] for note in result.notes if note.kind == "warning"] == ["feed each run's"] * 2
    runs, state = [[weights(1, 4, 6, seed=seed)] for seed in range(3)], [item.initial for item in result.state]
    for inputs, wanted in zip(runs, run_many("litert", path, runs)):
        answer, *state = run_in("litert", result.to_bytes(), [*inputs, *state])
        assert_close([answer], wanted)


@pytest.mark.parametrize("op", ["HashTableV2", "MutableHashTableV2"])
def test_a_lookup_table_is_not_written_empty(op):
    def body(b, keys):
        (table,) = b.emit(f"tf.{op}", types=[Type("resource", ())], key_dtype="int64", value_dtype="float32")
        return b.op("tf.Relu", *b.emit("tf.LookupTableFindV2", table, keys, b.const(0.0), types=[f32(3)]))

    model = build_model([i64(3)], body)
    with pytest.raises(surgery.Refusal, match=r"(?s)lookup table.*--inputs LookupTableFindV2_2"):
        surgery.fix(model)
    assert (
        surgery.fix(model, inputs="LookupTableFindV2_2", shapes={"LookupTableFindV2_2": [3]}).verdict.status
        == "verified"
    )


def large_sum(b, x):
    return b.op("tfl.SUM", b.op("tfl.MUL", x, b.op("tfl.FILL", [40000, 40000], 1.0)), [0, 1], keep_dims=True)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (build_model([f32(1, 1)], large_sum), "nnapi-1.0"),
        (one_op("tf.Sum", f32(1, 1 << 30), [1]), "nnapi-1.0"),
        (one_op("tf.ArgMax", f32(1, 1 << 30), 1, output_type="int32"), "opencv"),
        (one_op("tf.MirrorPad", f32(1, 1 << 30), [[0, 0], [1, 1]], mode="REFLECT"), "nnapi-1.2"),
        (one_op("tf.Conv2D", f32(1, 1 << 16, 1 << 16, 1), weights(2, 2, 1, 1), dilations=[1, 1 << 15, 1 << 15, 1],
                strides=[1] * 4, padding="VALID"), "nnapi-1.0"),
    ],
)  # fmt: skip
def test_no_rule_asks_for_memory_past_the_limit(model, target):
    tracemalloc.start()
    try:
        surgery.check(model, target=target)
        assert tracemalloc.get_traced_memory()[1] < 1 << 27
    finally:
        tracemalloc.stop()


def test_the_refusal_names_the_limit():
    model = builtin("FULLY_CONNECTED", f32(1, 64), quantized(weights(64, 64)), weights(64), types=[f32(1, 64)])
    with pytest.raises(surgery.Refusal, match=r"16,384 bytes.*--max-folded-bytes"):
        repaired(model, "nnapi-1.0", limits=surgery.Limits(folded_bytes=10_000))
