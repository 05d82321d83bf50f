"""The generated C++ compiles, holds the model, and asks for what TFLite Micro needs."""

import re
import shutil
import subprocess

import pytest
from support.fixtures import model_path
from workbench.commands import surgery_command

import surgery
from surgery.runtimes import RuntimeFailure
from surgery.testing import build_model, f32, shared_workers

needs_compiler = pytest.mark.skipif(shutil.which("g++") is None, reason="g++ is not installed")

DUMP = """
#include <cstdint>
#include <cstdio>
#include "g_model.h"
int main() {
  fwrite(g_model, 1, g_model_len, stdout);
  return reinterpret_cast<std::uintptr_t>(g_model) % 16;
}
"""


def embedded(model, folder):
    surgery.save(model, folder / "model.tflite")
    outcome = surgery_command("embed", folder / "model.tflite", "-o", folder / "src", "--name", "g_model", "--json")
    assert outcome.status == 0, outcome.err
    return outcome.json


def compiled_array(folder):
    (folder / "dump.cc").write_text(DUMP)
    command = ["g++", "-Wall", "-Werror", "-trigraphs", "-Isrc", "dump.cc", "src/g_model.cc", "-o", "dump"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.run([folder / "dump"], capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firmware")
    return folder, embedded(surgery.fix(model_path("stateful-lstm"), target="tflite-micro", verify="off"), folder)


@needs_compiler
def test_the_array_compiles_aligned_and_is_the_model(stateful):
    folder, _ = stateful
    assert compiled_array(folder) == (folder / "model.tflite").read_bytes()


@needs_compiler
def test_names_stay_text(tmp_path):
    embedded(build_model({'*/ x\n#error "out"\n??/': f32(2)}, lambda b, x: b.op("tfl.TANH", x)), tmp_path)
    assert compiled_array(tmp_path) == (tmp_path / "model.tflite").read_bytes()


def test_the_resolver_has_just_the_models_ops_and_the_variables_are_set_up(stateful):
    folder, facts = stateful
    setup = folder / "src" / "g_model_setup.h"
    methods = re.findall(r"resolver\.(Add\w+)\(", setup.read_text())
    assert f"MicroMutableOpResolver<{len(methods)}>" in setup.read_text()
    assert len(methods) == len(
        {node.op for node in surgery.load(folder / "model.tflite").walk()} - {"input", "const", "none"}
    )
    assert surgery.check(folder / "model.tflite", setup).blockers == []
    assert "MicroResourceVariables::Create(allocator, 2)" in setup.read_text()
    assert facts["variables"] == 2


def test_the_arena_is_just_large_enough(stateful):
    folder, facts = stateful
    worker = shared_workers()["tflite-micro"]
    worker.try_arena(folder / "model.tflite", facts["arena"])
    with pytest.raises(RuntimeFailure):
        worker.try_arena(folder / "model.tflite", facts["arena"] - 256)


def test_a_model_that_micro_refuses_is_not_embedded(tmp_path):
    outcome = surgery_command("embed", model_path("esp32-lstm"), "-o", tmp_path / "src")
    assert outcome.status == 1
    assert "FlexTensorListReserve" in outcome.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["a b", "1st", "int", "../up"])
def test_the_name_must_be_an_identifier(name, tmp_path):
    assert surgery_command("embed", model_path("esp32-lstm"), "-o", tmp_path, "--name", name).status == 2
