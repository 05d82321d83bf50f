"""Checkpoints, .meta files and SavedModels, as TensorFlow saves them."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from files.graph_defs import Twins, nodes, traced, v1
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

from surgery import formats
from surgery.errors import ModelError, UsageError
from surgery.formats.tensorflow.checksums import masked_crc
from surgery.formats.tensorflow.table import decompress_snappy
from surgery.testing import weights

VALUES = {
    "w": weights(3, 2),
    "wide": weights(400, 401),
    "step": np.int64(7),
    "flags": np.array([True, False]),
    "words": np.array([b"ab", b"", b"\0\xff"], object),
}
PARTITIONED = weights(20000, 2)


def save(folder, version=2, sharded=False, name="model.ckpt", values=VALUES):
    with tf.Graph().as_default(), v1.Session() as session:
        for index, (key, value) in enumerate(values.items()):
            with tf.device("/job:localhost" if index % 2 else "/cpu:0"):  # each spelling gets a shard
                v1.Variable(value, name=key, use_resource=bool(index % 2))
        v1.get_variable(
            "p",
            PARTITIONED.shape,
            partitioner=v1.fixed_size_partitioner(4),
            initializer=lambda shape, dtype, partition_info: PARTITIONED[partition_info.var_offset[0] :][: shape[0]],
        )
        session.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=version, sharded=sharded).save(session, str(folder / name))
        (folder / "graph.pb").write_bytes(session.graph_def.SerializeToString())
    return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save(tmp_path_factory.mktemp("saved"))


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "moved")


def assert_restored(model):
    for key, value in VALUES.items():
        np.testing.assert_array_equal(model.variables[key].initial, value, strict=True)
    parts = [model.variables[f"p/part_{index}"].initial for index in range(4)]
    np.testing.assert_array_equal(np.concatenate(parts), PARTITIONED)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_every_kind_of_checkpoint_is_found_and_read(tmp_path, version, sharded):
    save(tmp_path, version, sharded, name="net-100")
    assert any(tmp_path.glob("*00001-of-*")) == sharded
    assert_restored(formats.load(tmp_path / "net-100.meta"))
    assert_restored(formats.load(tmp_path / "graph.pb"))


PARTS = ["model.ckpt", "model.ckpt.index", "model.ckpt.data-00000-of-00001", "model.ckpt.meta", "checkpoint"]


@pytest.mark.parametrize("part", PARTS)
def test_any_part_stands_for_the_checkpoint(folder, part):
    assert_restored(formats.load(folder / part))
    assert_restored(formats.load((folder / "graph.pb").read_bytes(), checkpoint=folder / part))


def test_of_several_checkpoints_none_is_guessed(folder):
    (folder / "checkpoint").unlink()
    assert formats.load(folder / "graph.pb").found_checkpoint == "model.ckpt"
    shutil.copy(folder / "model.ckpt.index", folder / "other.index")
    assert not formats.load(folder / "graph.pb").variables
    with pytest.raises(UsageError, match="several checkpoints"):
        formats.load(folder / "graph.pb", checkpoint=folder)
    with pytest.raises(UsageError, match=r"does not exist; beside it: model\.ckpt, other"):
        formats.load(folder / "graph.pb", checkpoint=folder / "typo")


@pytest.mark.parametrize(
    ("part", "damage", "cause"),
    [
        ("data-00000-of-00001", None, "data-00000-of-00001 is missing"),
        ("data-00000-of-00001", lambda data: data[:1000], "data-00000-of-00001 .* truncated"),
        ("data-00000-of-00001", lambda data: data[:-9000] + bytes(9000), "checksum"),
        ("data-00000-of-00001", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("index", None, "index is missing"),
        ("index", lambda data: data[:-1], "index is truncated"),
        ("index", lambda data: data[:20] + b"\xff" + data[21:], "index is damaged"),
    ],
)
def test_a_damaged_checkpoint_names_its_file(folder, part, damage, cause):
    file = folder / f"model.ckpt.{part}"
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(ModelError, match=cause):
        formats.load(folder / "model.ckpt.meta")


def test_weights_without_a_graph_are_explained(folder):
    (folder / "model.ckpt.meta").unlink()
    with pytest.raises(ModelError, match="weights but no graph"):
        formats.load(folder / "model.ckpt")


@pytest.mark.parametrize(("name", "cause"), [("w", r"'w' is float32\[5\].*float32\[3,2\]"), ("other", "none of")])
def test_another_models_checkpoint_is_refused(saved, name, cause):
    with pytest.raises(ModelError, match=cause):
        formats.load(traced(lambda: v1.Variable(weights(5), name=name)), checkpoint=saved / "model.ckpt")


def test_the_saver_decides_the_key(saved):
    def build():
        v1.train.Saver({"w": v1.Variable(weights(3, 2, seed=1), name="step")})

    model = formats.load(traced(build), checkpoint=saved / "model.ckpt")
    np.testing.assert_array_equal(model.variables["step"].initial, VALUES["w"])


def test_checksums_and_snappy_match_their_published_examples():
    def masked(crc):
        return ((crc >> 15 | crc << 17) + 0xA282EAD8) % (1 << 32)

    assert masked_crc(memoryview(b"123456789")) == masked(0xE3069283)
    # A literal, then copies with one-byte and two-byte offsets, the first overlapping what it writes.
    assert decompress_snappy(memoryview(b"\x0a\x08xab\x01\x02\x0a\x07\x00")) == b"xabababxab"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("exported") / "twins", Twins()
    tf.saved_model.save(module, str(folder), {"other": module.other, "serving_default": module.serve})
    return folder


def captured(model, graph):
    operands = graph.outputs[0].node.inputs[len(graph.inputs) :]
    return [(model.variables[v.node.name].initial if v.const is None else v.const).tolist() for v in operands]


@pytest.mark.parametrize("part", ["", "saved_model.pb", "variables", "variables/variables.index", ".."])
def test_a_tf2_saved_model_has_a_graph_for_each_signature(exported, part):
    model = formats.load(exported / part)
    assert (model.name, model.container) == ("twins", "TF2 SavedModel")
    assert [signature.key for signature in model.signatures] == ["serving_default", "other"]
    assert [[value.label for value in graph.inputs] for graph in model.graphs] == [["x"], ["a", "b"]]
    assert [graph.output_names for graph in model.graphs] == [["sum"], ["scaled"]]
    assert [captured(model, graph) for graph in model.graphs] == [[3, [5, 7]], [2]]


def test_without_signatures_the_saved_functions_are_the_entry_points(tmp_path):
    tf.saved_model.save(Twins(), str(tmp_path), {})
    model = formats.load(tmp_path)
    assert [signature.key for signature in model.signatures] == ["other", "serve"]
    assert [(value.label, value.shape) for value in model.graphs[1].inputs] == [("x", (None, 2))]
    assert [captured(model, graph) for graph in model.graphs] == [[2], [3, [5, 7]]]


def test_a_saved_model_as_text_or_in_an_archive(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "text")
    message = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    (folder / "saved_model.pb").unlink()
    (folder / "saved_model.pbtxt").write_text(text_format.MessageToString(message))
    for source in (folder, shutil.make_archive(str(tmp_path / "packed"), "gztar", exported)):
        model = formats.load(source)
        assert captured(model, model.graph) == [3, [5, 7]]


def test_a_saved_model_without_its_variables_is_refused(exported):
    data = (exported / "saved_model.pb").read_bytes()
    with pytest.raises(ModelError, match="variables folder"):
        formats.load(data)
    assert len(formats.load(data, checkpoint=exported / "variables").variables) == 2


def test_a_tf1_signature_may_feed_any_tensor_and_give_a_sparse_one(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder_with_default([1.0, 0.0], [2], "x")
        y = x * v1.Variable(2.0, name="w") * v1.placeholder(tf.float32, (), "keep")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"in": x}, {"out": tf.sparse.from_dense(y)})
    model = formats.load(tmp_path / "m")
    assert [value.label for value in model.graph.inputs] == ["in", "keep"]
    assert model.graph.output_names == ["out_indices", "out_values", "out_dense_shape"]
    assert nodes(model)["mul"].inputs[0] is model.graph.inputs[0]
    assert model.variables["w"].initial == 2
