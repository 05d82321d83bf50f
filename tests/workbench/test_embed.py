"""The generated C++ compiles, holds the model, and asks for what TFLite Micro needs."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from support.fixtures import ROOT, model_path
from support.micro_samples import layer
from tflite_dialect.making import lstm
from workbench.commands import surgery_command

import surgery
from surgery.runtimes import RuntimeFailure
from surgery.testing import build_model, f32, one_op, shared_workers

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


def embedded(model, folder, *flags):
    surgery.save(model, folder / "model.tflite")
    naming = ["-o", folder / "src", "--name", "g_model"]
    outcome = surgery_command("embed", folder / "model.tflite", *naming, "--json", *flags)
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
        worker.try_arena(folder / "model.tflite", facts["arena"] - 512)


def test_a_model_that_micro_refuses_is_not_embedded(tmp_path):
    outcome = surgery_command("embed", model_path("esp32-lstm"), "-o", tmp_path / "src")
    assert outcome.status == 1
    assert "FlexTensorListReserve" in outcome.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["a b", "1st", "int", "../up"])
def test_the_name_must_be_an_identifier(name, tmp_path):
    assert surgery_command("embed", model_path("esp32-lstm"), "-o", tmp_path, "--name", name).status == 2


@needs_compiler
@pytest.mark.parametrize(
    ("target", "flags", "outcome"),
    [
        ("tflite-micro", "-DFAULT=0", "passes"),
        ("tflite-micro", "-DFAULT=0.01f", "the self-test fails"),
        ("tflite-micro", "-DFAULT=NAN", "the self-test fails"),
        ("tflite-micro-2022", "-DFAULT=0 -DOLD", "passes"),
        ("tflite-micro-2023", "-DFAULT=0 -DOLD", "it does not compile"),
    ],
)
def test_the_self_test_tells_a_right_library_from_a_wrong_one(target, flags, outcome, tmp_path, capsys):
    names = ("micro_error_reporter", "micro_interpreter", "micro_mutable_op_resolver", "../schema/schema_generated")
    for header in (tmp_path / f"src/tensorflow/lite/micro/{name}.h" for name in names):
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text(f'#include "{Path(__file__).with_name("pretend_micro.h")}"')
    (tmp_path / "empty.a").write_text("!<arch>\n")
    surgery.save(one_op("tfl.TANH", f32(4)), tmp_path / "tanh.tflite")
    given = [tmp_path, tmp_path / "empty.a", tmp_path / "tanh.tflite", "--target", target, "--", *flags.split()]
    status = runpy.run_path(ROOT / "tools" / "try_firmware.py")["main"]([*map(str, given), "-std=c++11", "-Werror"])
    assert capsys.readouterr().out.startswith(f"tanh: {outcome}") and status == (outcome != "passes")


@pytest.mark.parametrize(
    ("steps", "target", "call"),
    [(5, "tflite-micro", "Reset"), (5, "tflite-micro-2022", "ResetVariableTensors"), (1, "tflite-micro", None)],
)
def test_a_fused_lstm_is_reset_before_each_run_unless_it_streams(steps, target, call, tmp_path):
    assert embedded(lstm(f32(1, steps, 3), 1), tmp_path, "--target", target)["resets"] == bool(call)
    setup = (tmp_path / "src" / "g_model_setup.h").read_text()
    assert re.findall(r"interpreter->(Reset\w*)", setup) == ([call] if call else [])


def test_the_arena_is_for_the_chip(tmp_path):
    model = layer("CONV_2D", "int8", (1, 16, 16, 8), (8, 3, 3, 8), (1, 16, 16, 8), padding="SAME")
    plain, chosen = embedded(model, tmp_path), embedded(model, tmp_path, "--chip", "esp32-s3")
    assert chosen["arena"] > plain["arena"] + 1000
    assert f"G_MODEL_ARENA_SIZE {chosen['arena']}\n" in (tmp_path / "src" / "g_model_setup.h").read_text()


def test_the_library_must_run_the_model_and_a_sketch_may_name_it(tmp_path):
    assert "needs tflite-micro-2023" in embedded(one_op("tfl.DIV", f32(2), f32(2)), tmp_path)["warnings"][0]
    (tmp_path / "old.ino").write_text("#include <TensorFlowLite_ESP32.h>")
    for target, status, words in ((tmp_path / "old.ino", 1, "--target tflite-micro-2022"), ("tflite", 2, "another")):
        outcome = surgery_command("embed", tmp_path / "model.tflite", "-o", tmp_path / "new", "--target", target)
        assert outcome.status == status and words in outcome.err and not (tmp_path / "new").exists()
