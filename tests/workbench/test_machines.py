"""What differs between people's machines: threads, Windows, missing runtimes, file modes, terminals that go away."""

import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.fixtures import model_path

import surgery
from surgery.formats import files
from surgery.runtimes import Worker
from surgery.testing import f32, one_op, weights

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and file modes")
MODEL = model_path("esp32-lstm")
FIX = [sys.executable, "-m", "surgery", "fix", str(MODEL), "--target", "tflite-micro", "-o", "out.tflite"]

THREADS = """
import gc, sys, threading
from concurrent.futures import ThreadPoolExecutor
import surgery

jobs = [(path, target) for path in sys.argv[1:] for target in ("tflite", "tflite-micro", "nnapi-1.2")]
start = threading.Barrier(len(jobs))

def fix(job, wait=start.wait):
    wait()
    result = surgery.fix(job[0], target=job[1])
    return result.verdict.status, result.to_bytes()

sys.setswitchinterval(1e-5)
together = list(ThreadPoolExecutor(len(jobs)).map(fix, jobs))
sys.setswitchinterval(5e-3)
assert together == [("verified", surgery.fix(path, target=target, verify="off").to_bytes()) for path, target in jobs]
assert gc.isenabled()
"""
WAITS_IN_VERIFICATION = """
import pathlib, time
from surgery.jobs import fix

def wait(*arguments):
    pathlib.Path("waiting").touch()
    while pathlib.Path("waiting").exists():
        time.sleep(0.01)

fix._verify = wait
"""


def test_threads_that_all_make_the_first_call_get_the_same_files():
    models = [str(model_path(name)) for name in ("esp32-lstm", "armnn-cast")]
    subprocess.run([sys.executable, "-c", THREADS, *models], check=True, timeout=300)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's own list of mapped files")
def test_no_file_is_mapped_when_it_is_renamed_as_windows_demands(tmp_path, monkeypatch):
    path, replace = tmp_path / "large.tflite", os.replace
    surgery.save(one_op("tfl.ADD", f32(1, 1 << 19), weights(1 << 19)), path)

    def replace_unless_mapped(source, destination):
        if str(tmp_path) in Path("/proc/self/maps").read_text():
            raise PermissionError(13, "the file is in use")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_unless_mapped)
    monkeypatch.setattr(files, "_MAY_MAP", False)
    surgery.save(surgery.load(path), path)
    assert surgery.fix(path, tmp_path / "fixed.tflite").verdict.status == "verified"
    monkeypatch.setattr(files, "_MAY_MAP", True)
    with pytest.raises(surgery.SurgeryError, match="in use"):
        surgery.save(surgery.load(path), path)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_an_output_keeps_the_mode_of_the_file_that_it_replaces(tmp_path, mode):
    output = tmp_path / "out.tflite"
    output.write_bytes(b"old")
    output.chmod(mode)
    with files.staged_output(output) as staged:
        assert stat.S_IMODE(staged.stat().st_mode) == 0o600
        staged.write_bytes(b"new")
    assert (stat.S_IMODE(output.stat().st_mode), output.read_bytes()) == (mode, b"new")


@posix_only
@pytest.mark.parametrize("closed", [[1], [0, 1, 2]])
def test_closed_streams_do_not_harm_the_output(tmp_path, closed):
    run = subprocess.run(FIX, cwd=tmp_path, stderr=subprocess.PIPE, preexec_fn=lambda: list(map(os.close, closed)))
    assert (run.returncode, run.stderr, os.listdir(tmp_path)) == (0, b"", ["out.tflite"])
    assert (tmp_path / "out.tflite").read_bytes() == surgery.fix(MODEL, target="tflite-micro", verify="off").to_bytes()


@posix_only
def test_an_error_that_nobody_reads_is_no_traceback(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*FIX, "--json", "--outputs", "nothing"], cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, os.listdir(tmp_path)) == (2, [])
    assert run.stderr.startswith(b"surgery: ") and b"Error" not in run.stderr


@posix_only
@pytest.mark.parametrize("under_nohup", [False, True])
def test_a_hangup_leaves_the_earlier_output(tmp_path, under_nohup):
    (tmp_path / "wait.py").write_text(WAITS_IN_VERIFICATION)
    (tmp_path / "out.tflite").write_bytes(b"old")
    handler = signal.SIG_IGN if under_nohup else signal.SIG_DFL
    command = [*FIX, "--plugin", "wait.py"]
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGHUP, handler)) as process:
        while not (tmp_path / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGHUP)
        (tmp_path / "waiting").unlink()
    assert sorted(os.listdir(tmp_path)) == ["out.tflite", "wait.py"]
    assert (process.returncode, (tmp_path / "out.tflite").read_bytes() == b"old") == (
        (0, False) if under_nohup else (130, True)
    )


@pytest.mark.parametrize("name", ["esp32-lstm", "esp32-lstm-hybrid", "stateful-lstm", "armnn-cast"])
def test_without_any_runtime_the_evaluator_verifies(monkeypatch, name):
    for package in ("ai_edge_litert", "tflite_micro"):
        monkeypatch.setitem(sys.modules, package, None)
    result = surgery.fix(model_path(name), target="tflite-micro")
    assert (result.verdict.status, set(result.verdict.runtimes)) == ("verified", {"the NumPy evaluator"})
    assert not result.verdict.target_ran and "Not run in TFLite Micro" in result.verdict.reason
    findings = surgery.check(result, "tflite-micro")
    assert (findings.blockers, findings.tried_in) == ([], None)


def test_onnx_runtime_starts_with_its_telemetry_off(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    environments = []

    def refuse(command, env, **streams):
        environments.append(env)
        raise OSError

    monkeypatch.setattr(subprocess, "Popen", refuse)
    Worker("onnxruntime").close()
    assert [environment["ORT_DISABLE_TELEMETRY"] for environment in environments] == ["1"]
