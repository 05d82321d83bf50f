"""A verdict says whether the target's own runtime ran, and `--runtime-python` reaches one in another interpreter."""

import ast
import io
import json
import sys

import numpy as np
import pytest
from support import require
from support.fixtures import ROOT
from workbench.commands import surgery_command

import surgery
from surgery.errors import UsageError
from surgery.runtimes import RUNTIMES, child, registry
from surgery.runtimes.registry import Quirk, Runtime
from surgery.targets import load_target
from surgery.testing import build_model, f32, weights

NEEDS_A_DEVICE = """
class Adapter:
    @classmethod
    def release(cls):
        raise RuntimeError("no device was found")
"""


def network():
    def body(b, x):
        features = b.op("tf.Conv2D", x, weights(2, 2, 3, 4), strides=(1, 1, 1, 1), padding="VALID")
        return b.op("tf.Tanh", features)

    return build_model({"image": f32(1, 5, 6, 3)}, body)


@pytest.mark.parametrize(
    ("target", "title"),
    [
        ("tflite", "LiteRT"),
        ("tflite-2.7", "TensorFlow Lite 2.7"),
        ("tflite-2.11", "TensorFlow Lite 2.11"),
        ("armnn-parser", "Arm NN's parser 20.08"),
        ("tf-mobile", "TensorFlow 1.5"),
        ("opencv", "OpenCV 4"),
        ("onnxruntime-1.10", "ONNX Runtime 1.10"),
        ("tflite-micro-2024", "TFLite Micro 2024"),
    ],
)
def test_the_targets_own_runtime_runs_the_result(target, title):
    python = require(load_target(target).runtime)
    verdict = surgery.fix(network(), target=target, runtime_python=python).verdict
    assert (verdict.status, verdict.runtimes[1], verdict.target_ran) == ("verified", title, True)
    assert "Not run" not in verdict.reason


@pytest.mark.parametrize(
    ("target", "missed", "advice"),
    [
        ("nnapi-1.2", "NNAPI", "--use_nnapi"),
        ("armnn", "Arm NN's delegate", "--external_delegate_path"),
        ("tflite-micro-2022", "TFLite Micro 2022", "--runtime-python"),
        ("tflite-2.3", "TensorFlow Lite 2.3", "--runtime-python"),
        ("tf-mobile", "TensorFlow 1.5", "--runtime-python"),
    ],
)
def test_the_first_line_says_what_stood_in(tmp_path, target, missed, advice):
    surgery.save(network(), tmp_path / "model.pb")
    command = ["fix", tmp_path / "model.pb", "--target", target, "-o", tmp_path / "result"]
    outcome = surgery_command(*command)
    (line,) = [line for line in outcome.out.splitlines() if line.startswith("verified: ")]
    assert outcome.status == 0
    assert f"Not run in {missed}, whose limits were only checked by rule" in line and advice in line
    verification = surgery_command(*command, "--json").json["verification"]
    assert (verification["status"], verification["target_ran"]) == ("verified", False)


@pytest.mark.parametrize(
    ("target", "given", "ran"),
    [("tflite-2.7", "tflite-2.11", "TensorFlow Lite 2.11.0"), ("armnn", "armnn-parser", "LiteRT")],
)
def test_only_the_matching_release_counts(target, given, ran):
    verdict = surgery.fix(network(), target=target, runtime_python=require(given)).verdict
    assert (verdict.status, verdict.runtimes[1], verdict.target_ran) == ("verified", ran, False)
    assert ("--runtime-python was not used" in verdict.reason) == (target == "armnn")


def test_a_release_is_matched_by_whole_numbers():
    assert [RUNTIMES["tflite-2.1"].is_release(v) for v in ("2.1.0", "2.1.0.post1", "2.11.0", "")] == [1, 1, 0, 0]


def test_a_target_file_inherits_its_release_and_cannot_name_an_interpreter(tmp_path):
    (tmp_path / "phone.toml").write_text('extends = "tflite"\nrelease = "2.9"')
    assert load_target(tmp_path / "phone.toml").runtime == "tflite-2.9"
    for line in (f"runtime_python = {json.dumps(sys.executable)}", f"runtime = {json.dumps(sys.executable)}"):
        (tmp_path / "phone.toml").write_text(f'extends = "tflite"\n{line}')
        with pytest.raises(UsageError, match="is not a"):
            load_target(tmp_path / "phone.toml")


def test_a_runtime_without_its_device_gives_way(tmp_path, monkeypatch):
    (tmp_path / "adapter.py").write_text(NEEDS_A_DEVICE)
    adapter = f"{tmp_path / 'adapter.py'}:Adapter"
    npu = Runtime(name="npu", title="The NPU", format="tflite", adapter=adapter, needs_device=True, advice="plug it in")
    monkeypatch.setattr(registry, "_BUILT_IN", (*registry._BUILT_IN, npu))
    (tmp_path / "npu.toml").write_text('extends = "tflite"\nruntime = "npu"')
    verdict = surgery.fix(network(), target=tmp_path / "npu.toml").verdict
    assert (verdict.status, verdict.runtimes[1], verdict.target_ran) == ("verified", "LiteRT", False)
    assert "no device was found" in verdict.reason and "plug it in" in verdict.reason


def test_verify_runs_the_second_model_in_the_targets_runtime():
    repaired, python = surgery.fix(network(), target="tflite-2.7", verify="off"), require("tflite-2.7")
    verdict = surgery.verify(network(), repaired, target="tflite-2.7", runtime_python=python)
    assert (verdict.status, verdict.runtimes[1], verdict.target_ran) == ("verified", "TensorFlow Lite 2.7", True)
    with pytest.raises(UsageError, match=r"opencv runs \.pb files"):
        surgery.verify(network(), repaired, target="opencv")


@pytest.mark.parametrize("command", ["fix", "check"])
def test_an_interpreter_that_is_of_no_use_is_an_error(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    surgery.save(network(), "model.pb")
    for python, cause in (("model.pb", "is not a program"), (sys.executable, "No module named 'pyarmnn'")):
        outcome = surgery_command(command, "model.pb", "--target", "armnn-parser", "--runtime-python", python)
        assert outcome.status == 2 and cause in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["model.pb"]


@pytest.mark.parametrize(
    "array",
    [
        weights(3, 4).T,
        np.zeros((0, 2), np.int8),
        np.array(True),
        np.array([[b"a", b""], [b"\0", b"bc"]], object),
        np.array(b"text", object),
        np.array(["é", "ab"]),
        np.array([1.5], np.float16),
    ],
    ids=repr,
)
def test_an_array_travels_without_naming_numpy(array):
    child.send([array], pipe := io.BytesIO())
    assert b"numpy" not in pipe.getvalue()
    (arrived,) = child.receive(io.BytesIO(pipe.getvalue()))
    np.testing.assert_array_equal(arrived, array, strict=True)
    assert arrived.flags.c_contiguous and arrived.flags.writeable


def test_python_3_6_can_read_the_child_and_the_adapters_of_old_releases():
    names = ["litert", "micro", "onnx_runtime", "session", "opencv", "armnn"]
    for name in ("child", *(f"adapters/{name}" for name in names)):
        source = (ROOT / "surgery" / "runtimes" / f"{name}.py").read_text()
        ast.parse(source, feature_version=(3, 6))
        assert "__future__" not in source and "strict=" not in source, name


def test_an_old_python_runs_a_file_whose_name_it_cannot_spell(tmp_path, monkeypatch):
    python = require("tensorflow-1.5")
    monkeypatch.setenv("LC_ALL", "C")
    (tmp_path / "modèles").mkdir()
    result = surgery.fix(network(), tmp_path / "modèles" / "a.pb", target="tf-mobile", runtime_python=python)
    assert (result.verdict.status, result.verdict.target_ran) == ("verified", True)


def test_the_manual_explains_every_quirk_and_names_every_runtime():
    page = (ROOT / "docs" / "targets.md").read_text()
    assert [name for name in (*Quirk, *RUNTIMES) if f"`{name}`" not in page] == []
