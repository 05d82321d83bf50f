"""What `check` calls clean, the runtime loads, invokes and computes rightly. `fix` writes nothing that it refuses."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import require
from workbench.commands import surgery_command

import surgery
from surgery.errors import VerificationError
from surgery.ir import build_graph
from surgery.testing import build_model, f32, i32, one_op, weights
from surgery.verification import tryout

FAULTS = Path(__file__).with_name("faults")


def believing(tmp_path, runtime):
    """A target whose rules take every builtin, so that only the runtime can object."""
    (tmp_path / "anything.toml").write_text(f'format = "tflite"\nruntime = "{runtime}"\nops = "tfl.*"')
    return tmp_path / "anything.toml"


def test_a_clean_model_is_tried_in_the_runtime():
    findings = surgery.check(one_op("tfl.TANH", f32(1, 4)), "tflite")
    assert (findings.blockers, findings.notes, findings.as_dict()["tried_in"]) == ([], [], "LiteRT")


def test_what_an_old_release_cannot_load_is_a_blocker(tmp_path):
    target, python = believing(tmp_path, "tflite-2.7"), require("tflite-2.7")
    (blocker,) = surgery.check(one_op("tfl.GELU", f32(1, 4)), target, runtime_python=python).blockers
    assert (blocker.reason, blocker.repair) == ("TensorFlow Lite 2.7 refuses it", None)
    assert "out of range" in blocker.runtime_error


def test_what_fails_only_when_it_is_invoked_is_a_blocker(tmp_path):
    (blocker,) = surgery.check(one_op("tfl.SIN", i32(None, 4)), believing(tmp_path, "litert")).blockers
    assert blocker.reason == "LiteRT refuses it"


def test_a_run_that_fails_on_its_inputs_is_only_a_warning():
    model = build_model([f32(None, 3)], lambda b, x: b.op("tfl.RESHAPE", x, [-1, 2]))
    findings = surgery.check(model, "tflite")
    assert not findings.blockers
    assert "failed on zeros" in findings.notes[-1].text


def test_a_tensor_that_litert_would_overwrite_is_a_blocker():
    def body(b, x):
        shared = b.op("tfl.ADD", x, weights(2, 6))
        scaled = b.op("tfl.MUL", b.op("tfl.RESHAPE", shared, [3, 4]), weights(3, 4))
        return b.op("tfl.ADD", b.op("tfl.RESHAPE", b.op("tfl.TANH", scaled), [2, 6]), shared)

    model = build_model([f32(2, 6)], body)
    assert [blocker.repair for blocker in surgery.check(model, "tflite").blockers] == ["protect-shared-tensors"]
    assert not surgery.check(surgery.fix(model, target="tflite"), "tflite").blockers


@pytest.mark.parametrize("has_wheel", [True, False])
@pytest.mark.parametrize(("name", "target"), [("dilated-open-batch", "tflite-micro"), ("group-norm", "tflite")])
def test_check_lists_the_fault_and_fix_repairs_it(tmp_path, monkeypatch, name, target, has_wheel):
    for package in () if has_wheel else ("ai_edge_litert", "tflite_micro"):
        monkeypatch.setitem(sys.modules, package, None)
    model, fixed = FAULTS / f"{name}.tflite", tmp_path / "fixed.tflite"
    found = surgery_command("check", model, "--target", target, "--json")
    assert (found.status, found.json["repairable"]) == (1, True)
    assert surgery_command("fix", model, "--target", target, "-o", fixed).status == 0
    assert surgery_command("check", fixed, "--target", target).status == 0


def test_a_result_must_load_even_if_the_original_cannot_be_run(tmp_path):
    nonsense = one_op("tfl.ADD", f32(1, 4), i32(1, 4), types=[f32(1, 4)])
    with pytest.raises(VerificationError, match="LiteRT refuses the result"):
        surgery.fix(nonsense, tmp_path / "out.tflite", target=believing(tmp_path, "litert"))
    assert not (tmp_path / "out.tflite").exists()


def test_a_loop_that_never_ends_on_zeros_is_only_a_warning(monkeypatch):
    def doubling(b, x):
        small = build_graph([x.type], lambda b, x: b.op("tfl.LESS", x, np.float32(100)))
        double = build_graph([x.type], lambda b, x: b.op("tfl.ADD", x, x))
        return b.emit("while", x, graphs=[small, double])

    monkeypatch.setattr(tryout, "_SECONDS", 1)
    findings = surgery.check(build_model([f32()], doubling, "tflite"), "tflite")
    assert not findings.blockers
    assert "no answer within 1 seconds" in findings.notes[-1].text
