"""How models are put together and stored, and the files that cannot be read."""

import json
import zipfile

import h5py
import numpy as np
import pytest
from keras_models.real_keras import assert_agrees, assert_gives, both_releases, every_file, floats, keras_of, saved
from support import assert_close, run_in

import surgery
from surgery.errors import ModelError, Refusal
from surgery.ext import composite


def small(keras):
    layers = keras.layers
    return keras.Sequential([keras.Input((4,), name="x"), layers.Dense(3), layers.BatchNormalization(name="y")])


@every_file
def test_nested_shared_and_frozen_layers_get_their_own_weights(release, ending, tmp_path):
    keras = keras_of(release)
    layers = keras.layers
    steps = [layers.Dense(4), layers.BatchNormalization(), layers.Dense(4, trainable=False), layers.Dense(4)]
    sequence = keras.Sequential([keras.Input((4,)), *steps])
    inner_input = keras.Input((4,))
    inner = keras.Model(inner_input, [layers.BatchNormalization()(sequence(inner_input)), layers.Dense(4)(inner_input)])
    frozen = keras.Sequential([layers.Dense(4), layers.BatchNormalization(), layers.Dense(4)])
    left, right, shared = keras.Input((4,)), keras.Input((4,)), layers.Dense(4)
    results = [*inner(shared(shared(left))), frozen(inner(shared(right))[0])]
    frozen.trainable = False
    assert_agrees(keras.Model([left, right], results), tmp_path / f"m.{ending}", [floats(2, 4), -floats(2, 4)])


@both_releases
def test_ports_are_named_after_their_layers_and_the_batch_stays_open(release, ending, tmp_path):
    graph = surgery.fix(saved(small(keras_of(release)), tmp_path / f"m.{ending}"), None, target="tflite").model.graph
    assert [(value.label, value.shape) for value in graph.inputs] == [("x", (None, 4))]
    assert graph.output_names == ["y"]


@pytest.mark.parametrize(("release", "weights"), [("tf_keras", "m.h5"), ("keras", "m.weights.h5")])
def test_an_architecture_with_its_weights_beside_it(release, weights, tmp_path):
    model = small(keras_of(release))
    saved(model, tmp_path / "whole.keras").unlink()
    (tmp_path / "m.json").write_text(model.to_json(), encoding="utf-8-sig")
    with pytest.raises(ModelError, match="without its weights"):
        surgery.load(tmp_path / "m.json")
    model.save_weights(str(tmp_path / weights))
    for given in (tmp_path / "m.json", tmp_path):
        assert_gives(given, [[floats(2, 4)]], [[np.asarray(model(floats(2, 4)))]], None)
    with pytest.raises(ModelError, match="weights alone"):
        surgery.load(tmp_path / weights)
    elsewhere = (tmp_path / weights).rename(tmp_path / "epoch-12.h5")
    assert surgery.fix(tmp_path / "m.json", checkpoint=elsewhere).verdict.status == "verified"
    with pytest.raises(ModelError, match=r"missing\.h5"):
        surgery.load(tmp_path / "m.json", checkpoint=tmp_path / "missing.h5")


@pytest.mark.parametrize(
    ("target", "runtime"), [("tflite-micro",) * 2, ("onnx", "onnxruntime"), ("tf-mobile", "tensorflow")]
)
def test_every_format_can_be_written(target, runtime, tmp_path):
    keras = keras_of("keras")
    model = keras.Sequential([keras.Input((3, 2), name="x"), keras.layers.GRU(2), keras.layers.Dense(2, name="y")])
    result = surgery.fix(saved(model, tmp_path / "m.keras"), None, target=target)
    assert_close(
        run_in(runtime, result.to_bytes(), {"x": floats(1, 3, 2)}, ["y"]), [np.asarray(model(floats(1, 3, 2)))]
    )


@both_releases
def test_python_code_is_refused_by_name_until_a_plug_in_defines_it(release, ending, tmp_path):
    keras = keras_of(release)

    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=(4,))

    gain = type(f"Gain{ending}", (keras.layers.Layer,), {"build": build, "call": lambda self, x: x * self.gain})
    model = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x + 1, name=f"add_{ending}"), gain()])
    with pytest.raises(Refusal) as raised:
        surgery.load(saved(model, tmp_path / f"m.{ending}"))
    assert [blocker.op for blocker in raised.value.blockers] == ["Lambda", f"Gain{ending}"]
    composite(f"keras.add_{ending}", "x")(lambda node, b: b.op("tf.Add", node.inputs[0], 1))
    composite(f"keras.Gain{ending}", "x w_gain")(lambda node, b: b.op("tf.Mul", *node.inputs))
    assert_agrees(model, tmp_path / f"m.{ending}", [floats(2, 4)])


@both_releases
def test_dropout_that_is_forced_on_is_refused(release, ending, tmp_path):
    keras = keras_of(release)
    x = keras.Input((4,))
    with pytest.raises(Refusal, match="training=True"):
        surgery.load(saved(keras.Model(x, keras.layers.Dropout(0.5)(x, training=True)), tmp_path / f"m.{ending}"))


@pytest.fixture
def h5(tmp_path):
    return saved(small(keras_of("tf_keras")), tmp_path / "m.h5")


def test_an_option_that_is_not_known_is_refused(h5):
    with h5py.File(h5, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][1]["config"]["transposes"] = True
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(Refusal, match="'transposes' is not understood"):
        surgery.load(h5)


@pytest.mark.parametrize("way", ["link", "external", "virtual"])
def test_other_files_are_not_opened(way, h5, tmp_path):
    kernel, other = "model_weights/dense/dense/kernel:0", str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["secret"] = np.ones((4, 3), np.float32)
    with h5py.File(h5, "r+") as file:
        del file[kernel]
        if way == "link":
            file[kernel] = h5py.ExternalLink(other, "secret")
        elif way == "external":
            file.create_dataset(kernel, (4, 3), "float32", external=[(other, 0, 48)])
        else:
            layout = h5py.VirtualLayout((4, 3), "float32")
            layout[:] = h5py.VirtualSource(other, "secret", (4, 3))
            file.create_virtual_dataset(kernel, layout)
    with pytest.raises(ModelError, match="links are not followed"):
        surgery.load(h5)


def test_weights_past_the_limit_are_not_unpacked(h5):
    with h5py.File(h5, "r+") as file:
        file.create_dataset("model_weights/vast", (1 << 20, 1 << 20), "float32", chunks=(8, 8))
    with pytest.raises(surgery.SurgeryError, match="--max-unpacked-bytes"):
        surgery.load(h5)


@both_releases
def test_half_a_download_is_called_so(release, ending, tmp_path):
    data = saved(small(keras_of(release)), tmp_path / f"m.{ending}").read_bytes()
    with pytest.raises(ModelError, match="truncated"):
        surgery.load(data[: len(data) // 2])


def test_a_keras_archive_without_weights_says_so(tmp_path):
    whole = saved(small(keras_of("keras")), tmp_path / "m.keras")
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "part.keras", "w") as part:
        part.writestr("config.json", source.read("config.json"))
    with pytest.raises(ModelError, match="without its weights"):
        surgery.load(tmp_path / "part.keras")
