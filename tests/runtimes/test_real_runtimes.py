import contextlib
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from support import assert_close, run_in

from surgery import formats, plugins
from surgery.ext import Runtime, install
from surgery.progress import listening
from surgery.runtimes import Call, RuntimeFailure, RuntimeUnavailable, Worker, arena_size
from surgery.testing import boolean, build_model, f32, one_op, shared_workers, weights


def flatbuffer(model):
    return b"".join(formats.serialize(model, "tflite"))


TANH = flatbuffer(one_op("tfl.TANH", f32(None, 2000)))
ENDLESS = flatbuffer(build_model([boolean()], lambda b, x: b.loop([x], lambda b, v: v, lambda b, v: v), "tflite"))


@pytest.mark.parametrize(("runtime", "batch"), [("litert", 3), ("tflite-micro", 1)])
def test_a_model_runs(runtime, batch):
    x = weights(batch, 2000)
    assert_close(run_in(runtime, TANH, [x]), [np.tanh(x)])


def test_a_refusal_carries_what_the_runtime_printed():
    with pytest.raises(RuntimeFailure, match="Didn't find op for builtin opcode 'TILE'"):
        run_in("tflite-micro", one_op("tfl.TILE", f32(2), np.array([2], np.int32)), [weights(2)])


def test_an_abort_is_reported_and_survived():
    aborts = one_op("tfl.PRELU", f32(1, 2, 1, 2, 3), weights(3))
    with pytest.raises(RuntimeFailure, match="SIGABRT"):
        run_in("tflite-micro", aborts, [weights(1, 2, 1, 2, 3)])
    assert run_in("tflite-micro", TANH, [weights(1, 2000)])[0].shape == (1, 2000)


def test_a_run_that_hangs_is_ended():
    worker = Worker("litert", seconds=1)
    try:
        with pytest.raises(RuntimeUnavailable, match="no answer"):
            worker.run(ENDLESS, [Call([np.array(True)])])
    finally:
        worker.close()


SLOW_ADAPTER = """
import time

class Slow:
    def __init__(self, model):
        pass

    def run(self, inputs, call):
        time.sleep(0.3)
        return inputs
"""


def test_many_runs_are_counted_and_may_take_longer_than_one_is_allowed(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(SLOW_ADAPTER)
    monkeypatch.setattr(plugins, "_by_hand", [])
    install(Runtime(name="slow", title="Slow", format="tflite", adapter=f"{tmp_path / 'slow.py'}:Slow"))
    worker, told = Worker("slow", seconds=2), []
    with contextlib.closing(worker), listening(told.append):
        results = worker.run(TANH, [Call([np.int32(number)]) for number in range(8)])
    assert [int(y) for (y,) in results] == list(range(8))
    assert len({text for text in told if text.startswith("Slow, run ") and text.endswith(" of 8")}) >= 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_a_busy_child_dies_with_its_parent(tmp_path):
    (tmp_path / "endless.tflite").write_bytes(ENDLESS)
    script = (
        "import os, pathlib, numpy; from surgery.runtimes import Call, Worker; worker = Worker('litert');"
        "worker.submit(pathlib.Path('endless.tflite'), [[Call([numpy.array(True)])]]);"
        "print(worker._process.pid, flush=True); os._exit(0)"
    )
    child = int(subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True).stdout)
    deadline = time.monotonic() + 10
    while os.path.exists(f"/proc/{child}/exe"):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_arena_size_works_and_is_nearly_the_least():
    size = arena_size(TANH)
    worker = shared_workers()["tflite-micro"]
    worker.try_arena(TANH, size)
    with pytest.raises(RuntimeFailure):
        worker.try_arena(TANH, size - 256)
    assert 2 * 8000 < size < 3 * 8000
