"""Drives a real runtime in a child process, where it may abort or hang without harm."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SurgeryError
from ..ir import Array
from ..progress import counting
from . import child
from .registry import RUNTIMES

_SECONDS = 120
_QUIET = {
    "OPENBLAS_NUM_THREADS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONWARNINGS": "ignore",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_ENABLE_ONEDNN_OPTS": "0",
}
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_CHATTER = re.compile(r"INFO|WARNING|[IW]\d{4} |Number of resource variables|Your ArmNN library")


class RuntimeFailure(SurgeryError):
    """A real runtime refused a model or its inputs, or crashed on them."""

    exit_status = 1


class RuntimeUnavailable(RuntimeFailure):
    """A runtime could not be started or ran out of time, which says nothing about the model."""


class Call(NamedTuple):
    """One run. TensorFlow and ONNX Runtime go by the names, a TFLite signature by its keys, the rest by position.

    An input that is a number stands for that output of the run before. `clear` first zeroes TFLite's variable tensors.
    `output_types` holds each output's dtype and shape, as far as known, for a runtime that does not keep them.
    """

    inputs: Sequence[Array | int]
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    signature: str | None = None
    clear: bool = False
    output_types: Sequence[tuple[str, tuple[int | None, ...] | None]] = ()


class Worker:
    """One runtime. It starts loading at once, and again after a crash. `submit` lets the caller work meanwhile.

    `python` is the interpreter that holds it, by default this one.
    """

    def __init__(self, runtime: str, seconds: int = _SECONDS, python: str | None = None) -> None:
        self.python, self._release = python or sys.executable, ""
        self.runtime, self.title, self._seconds = runtime, RUNTIMES[runtime].title, seconds
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (closed by `close`)
        self._process: subprocess.Popen[bytes] | None = None
        self._is_ready = self._is_busy = False
        self._cannot_start, self._runs = "", 0
        self._start()

    def release(self) -> str:
        """Waits until the runtime has loaded, and gives its version. Raises `RuntimeUnavailable` if it cannot run."""
        if not (self._is_ready or self._cannot_start):
            if self._process is None:
                self._start()
            try:
                self._release, self._is_ready = self._receive(), True
            except RuntimeFailure as failure:
                self._stop()
                self._cannot_start = f"{self.title} cannot be started: {failure}"
        if self._cannot_start:
            raise RuntimeUnavailable(self._cannot_start)
        return self._release

    def run(self, model: Path | bytes, calls: Sequence[Call]) -> list[list[Array]]:
        """The outputs of consecutive runs."""
        self.submit(model, [calls])
        (results,) = self.collect()
        if isinstance(results, RuntimeFailure):
            raise results
        return results

    def submit(
        self, model: Path | bytes, series: Sequence[Sequence[Call]], has_state: bool = True, **settings: bool
    ) -> None:
        """Start several series of consecutive runs, each from fresh state. The adapter gets `settings` as keywords."""
        self._runs = sum(map(len, series))
        self._send("run", model, ([[_portable(call) for call in calls] for calls in series], has_state, settings))

    def collect(self) -> list[list[list[Array]] | RuntimeFailure]:
        """For each submitted series, its outputs or why it failed. Raises if the model cannot be loaded."""
        return [self._failure(result) if isinstance(result, str) else result for result in self._receive()]

    @contextlib.contextmanager
    def hurried(self, seconds: int) -> Iterator[None]:
        """Within the block, it gives up on a request sooner."""
        usual, self._seconds = self._seconds, seconds
        try:
            yield
        finally:
            self._seconds = usual

    def try_arena(self, model: Path | bytes, size: int) -> None:
        """Load and invoke a model in TFLite Micro with an arena of `size` bytes; raises if that fails."""
        self.ask("try_arena", model, size)

    def ask(self, action: str, model: Path | bytes, arguments: Any = None) -> Any:
        """What the adapter's class method of that name gives. Only plain data and arrays pass either way."""
        self._send(action, model, arguments)
        return self._receive()

    def close(self) -> None:
        self._stop()
        self._log.close()

    def _start(self) -> None:
        command = [self.python, child.__file__, *RUNTIMES[self.runtime].adapter_place()]
        pipe = subprocess.PIPE
        with contextlib.suppress(OSError):  # reported by the first request
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self._log, env=os.environ | _QUIET
            )

    def _stop(self) -> int:
        process, self._process, self._is_ready, self._is_busy = self._process, None, False, False
        if process is None:
            return 0
        process.kill()
        for pipe in (process.stdin, process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()  # type: ignore[union-attr]
        return process.wait()

    def _send(self, action: str, model: Path | bytes, arguments: Any) -> None:
        if self._is_busy:  # an answer was never collected
            self._stop()
        self.release()
        assert self._process is not None and self._process.stdin is not None
        self._log.truncate(0)
        self._log.seek(0)  # the child shares this position
        self._is_busy = True
        if isinstance(model, Path) and self.python != sys.executable and not str(model).isascii():
            model = model.read_bytes()  # an old Python may have no encoding for that name
        request = (action, model if isinstance(model, bytes) else str(model), arguments, self._seconds + 5)
        with contextlib.suppress(OSError):  # a dead child is reported when the answer is read
            child.send(request, self._process.stdin)

    def _receive(self) -> Any:
        with counting(self._runs, f"{self.title}, run") as reached:
            status, result = self._next_message()
            while status == "progress":
                reached(result)
                status, result = self._next_message()
        self._is_busy = False
        if status == "failed":
            raise self._failure(result)
        return result

    def _next_message(self) -> tuple[str, Any]:
        process = self._process
        if process is None or process.stdout is None:
            raise RuntimeUnavailable(f"{self.python} cannot be run")
        late = threading.Event()

        def give_up() -> None:
            late.set()
            process.kill()

        timer = threading.Timer(self._seconds if self._is_ready else _SECONDS, give_up)
        timer.start()
        try:
            status, result = child.receive(process.stdout)
        except Exception:  # it died, or is no Python and printed something else
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            raise self._death(self._stop(), late.is_set()) from None
        finally:
            timer.cancel()
        return status, result

    def _death(self, status: int, is_late: bool) -> RuntimeFailure:
        cause = signal.Signals(-status).name if -status in signal.valid_signals() else f"exit status {status}"
        if is_late or cause == "SIGALRM":
            return RuntimeUnavailable(f"{self.title} gave no answer within {self._seconds} seconds")
        if cause == "SIGKILL":
            return RuntimeUnavailable(f"{self.title} was killed, perhaps for lack of memory")
        return self._failure(f"it crashed ({cause})")

    def _failure(self, message: str) -> RuntimeFailure:
        """TFLite Micro's exceptions say nothing; the cause is what it printed."""
        self._log.seek(0)
        printed = (line.strip() for line in _COLOURS.sub("", self._log.read().decode(errors="replace")).splitlines())
        causes = dict.fromkeys(line for line in printed if line and not _CHATTER.match(line) and line not in message)
        return RuntimeFailure("; ".join([" ".join(message.split())[:600], *list(causes)[-3:]]))


def _portable(call: Call) -> dict[str, Any]:
    names = {"input_names": [*call.input_names], "output_names": [*call.output_names]}
    return call._asdict() | names


class Workers:
    """At most one worker per runtime, started on first use. They end with the `with` block, or with this thread.

    `python` is the interpreter that holds the target's runtime, if that is not this one.
    """

    def __init__(self, python: str | None = None) -> None:
        self.python = python
        self._workers: dict[tuple[str, str | None], Worker] = {}

    def __getitem__(self, runtime: str) -> Worker:
        return self.within(None, runtime)

    def within(self, python: str | None, runtime: str) -> Worker:
        if (runtime, python) not in self._workers:
            self._workers[runtime, python] = Worker(runtime, python=python)
        return self._workers[runtime, python]

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
