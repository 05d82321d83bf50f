"""The commands, as a user meets them."""

import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest
from support.fixtures import model_path
from workbench.commands import surgery_command

import surgery
from surgery import formats
from surgery.rewrite.passes import installed_passes
from surgery.testing import build_model, f32, one_op

LSTM, FACENET = model_path("esp32-lstm"), model_path("facenet")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_fix_says_what_it_did_and_names_the_output_after_the_input(tmp_path):
    outcome = surgery_command("fix", LSTM, "--target", "tflite-micro")
    assert (outcome.status, outcome.err) == (0, "")
    assert os.listdir(tmp_path) == ["model.fixed.tflite"]
    for part in ("dense-lists", "Assumed", "87.5 kB ->", "verified: ", "TFLite Micro"):
        assert part in outcome.out
    assert "\x1b" not in outcome.out
    assert "LOGISTIC" not in outcome.out  # it was a builtin all along


def test_fix_as_json(tmp_path):
    facts = surgery_command("fix", FACENET, "--json", "-o", "out.tflite").json
    assert (facts["format"], facts["target"], facts["verification"]["status"]) == ("tflite", "tflite", "verified")
    assert facts["size_after"] == (tmp_path / "out.tflite").stat().st_size
    assert "fold-bn" in [change["pass"] for change in facts["changes"]]


def test_passes_alone_leave_flex_ops_and_add_none():
    facts = surgery_command("fix", LSTM, "--passes", "fold-bn", "--json").json
    assert {op for op in facts["ops_after"] if "Flex" in op} == {op for op in facts["ops_before"] if "Flex" in op}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fix", LSTM, "--target", "tflite-mikro"], "Did you mean 'tflite-micro'"),
        (["fix", LSTM, "--passes", "fold_bn"], "Did you mean 'fold-bn'"),
        (["fix", FACENET, "--outputs", "embedings"], "Did you mean 'embeddings'"),
        (["fix", LSTM, "--traget", "tflite"], "Did you mean '--target'"),
        (["fxi", LSTM], "Did you mean 'fix'"),
        (["fix", LSTM, "--passes", "none,freeze"], "cannot be combined"),
        (["fix", LSTM, "--shape", "x=1,a"], "whole numbers"),
        (["fix", LSTM, "--set", "x"], "NAME=VALUE"),
        (["fix", LSTM, "--tolerance", "nan"], "tolerance"),
        (["fix", LSTM, "--max-unrolled-nodes", "many"], "whole number"),
        (["fix", LSTM, "--target", "tf-mobile", "-o", "out.tflite"], "runs .pb files"),
        (["fix", LSTM, "-o", "model.cc"], "surgery embed"),
        (["fix", LSTM, "-o", "missing/out.tflite"], "no folder"),
        (["fix", LSTM, "-o", "."], "is a folder"),
        (["fix", LSTM, "--report", "out.tflite"], ".html"),
        (["embed", FACENET, "-o", "src"], "--target tflite-micro"),
        (["inspect", "nothing.pb"], "nothing.pb"),
    ],
)
def test_a_mistake_gets_its_cause_and_writes_nothing(words, message, tmp_path):
    outcome = surgery_command(*words)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert os.listdir(tmp_path) == []


def test_the_input_is_never_the_output(tmp_path):
    shutil.copy(LSTM, "mine.tflite")
    os.symlink("mine.tflite", "link.tflite")
    assert "is the input" in surgery_command("fix", "mine.tflite", "-o", "link.tflite").err
    assert (tmp_path / "mine.tflite").read_bytes() == LSTM.read_bytes()


def test_a_refusal_leaves_an_earlier_output_alone(tmp_path):
    (tmp_path / "out.tflite").write_text("earlier")
    outcome = surgery_command("fix", model_path("deepspeech"), "-o", "out.tflite", "--json")
    assert outcome.status == 1
    assert "CTCBeamSearchDecoder" in [blocker["op"] for blocker in outcome.json["blockers"]]
    assert os.listdir(tmp_path) == ["out.tflite"]
    assert (tmp_path / "out.tflite").read_text() == "earlier"


def test_an_interrupt_leaves_nothing(tmp_path, monkeypatch):
    def interrupted(*unused):
        yield b"a start"
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(formats, "serialize", interrupted)
    assert surgery_command("fix", LSTM).status == 130
    assert os.listdir(tmp_path) == []


def test_check_lists_every_blocker_with_its_repair_and_ends_with_the_command():
    path = model_path("esp32-lstm-hybrid")
    outcome = surgery_command("check", path, "--target", "tflite-micro")
    assert outcome.status == 1
    assert "Failed to get registration from op code CUSTOM" in outcome.out
    assert outcome.out.rstrip().endswith(f"surgery fix {path} --target tflite-micro")
    blockers = surgery_command("check", path, "--target", "tflite-micro", "--json").json["blockers"]
    repairs = {blocker["op"]: blocker["repair"] for blocker in blockers}
    assert repairs["FlexTensorListStack"] == "dense-lists"
    assert repairs["FULLY_CONNECTED"] == "dequantize-weights"
    assert set(repairs.values()) <= {item.name for item in installed_passes()}


def test_check_counts_needless_variables_as_a_blocker_on_micro_only():
    facts = surgery_command("check", model_path("esp32-lstm-pruned"), "--json").json
    by_target = {findings["target"]: findings["blockers"] for findings in facts["targets"]}
    assert facts["blockers"] == by_target["tflite"] == []
    assert [(b["op"], b["repair"]) for b in by_target["tflite-micro"]] == [("VAR_HANDLE", "fold-state")]


def test_check_names_the_size_that_a_target_needs():
    (*_, blocker) = surgery.check(model_path("ssd"), "tflite-micro").blockers
    assert "--shape" in blocker.reason
    assert blocker.repair is None


def test_inspect_finds_the_outputs_and_the_training_flag():
    facts = surgery_command("inspect", FACENET, "--json").json
    assert [output["name"] for output in facts["outputs"]] == ["embeddings"]
    assert facts["training_flags"] == {"phase_train": False}
    assert facts["ops"]["Inv"] == 14
    assert "hybrid" in surgery_command("inspect", model_path("esp32-lstm-hybrid")).out
    assert "graph while_body(" in surgery_command("inspect", LSTM, "--graph").out


def test_names_cannot_drive_the_terminal():
    surgery.save(build_model({"x\x1b[2J": f32(2)}, lambda b, x: b.op("tfl.TANH", x)), "odd.tflite")
    assert "x\\x1b[2J" in surgery_command("inspect", "odd.tflite", "--graph").out


def test_verify_compares_across_formats_and_fails_on_a_difference():
    assert surgery_command("fix", FACENET, "-o", "face.tflite", "--verify", "off").status == 0
    assert surgery_command("verify", FACENET, "face.tflite").status == 0
    surgery.save(one_op("tfl.TANH", f32(4)), "a.tflite")
    surgery.save(one_op("tfl.LOGISTIC", f32(4)), "b.tflite")
    outcome = surgery_command("verify", "a.tflite", "b.tflite", "--json")
    assert (outcome.status, outcome.json["status"]) == (1, "mismatch")


def test_targets_say_how_they_are_tested():
    tested = {target["name"]: target["tested"] for target in surgery_command("targets", "--json").json["targets"]}
    assert "by rule" in tested["nnapi-1.0"]
    assert tested["tflite-micro"].startswith("in the TFLite Micro interpreter")
    assert "FULLY_CONNECTED" in surgery_command("targets", "nnapi-1.0").out


def test_colour_appears_on_a_terminal():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    subprocess.run([sys.executable, "-m", "surgery", "targets"], stdout=theirs, env=environment, check=True)
    assert b"\x1b[1mtflite" in os.read(ours, 4096)


def test_the_default_job_imports_no_heavy_package():
    script = (
        "import sys, surgery.cli; assert surgery.cli.main(sys.argv[1:]) == 0;"
        "assert not {'tensorflow', 'onnx', 'onnxruntime', 'tf2onnx', 'onnx_graphsurgeon'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "fix", FACENET, "--target", "tflite"], check=True)


def test_check_still_lists_the_other_blockers_when_a_size_is_missing():
    repairs = {blocker.op: blocker.repair for blocker in surgery.check(model_path("ssd"), "tflite-micro").blockers}
    assert repairs["FusedBatchNorm"] == "fold-bn"
    assert [op for op, repair in repairs.items() if repair is None] == ["(input)"]


def test_an_open_batch_is_fixed_only_if_the_target_needs_that_for_this_model():
    def zeros_beside(b, x):
        return b.op("tf.ConcatV2", x, b.op("tf.Fill", b.op("tf.Shape", x), 1.5), axis=1)

    assert surgery.fix(one_op("tf.Tanh", f32(None, 3)), target="opencv").model.graph.inputs[0].shape == (None, 3)
    model = build_model([f32(None, 3)], zeros_beside)
    assert surgery.check(model, "opencv").is_repairable
    result = surgery.fix(model, target="opencv")
    assert result.model.graph.inputs[0].shape == (1, 3)
    assert any("fixed batch" in note.text for note in result.notes)
