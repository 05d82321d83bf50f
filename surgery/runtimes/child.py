"""The child process that holds one real runtime. It is run as a script, and imports nothing of surgery.

Its arguments are an adapter's file and class. A request is `(action, model, arguments, seconds)` and a reply
`(status, result)`. `model` is a path or bytes. An action is "run", "load", or a class method of the adapter.
Before the reply to a long "run" come `("progress", runs done)`, and each of those gives it its seconds anew.

The interpreter may be as old as Python 3.6, with any NumPy. That is why annotations are quoted, here and in adapters.
"""

import importlib.util
import os
import pickle
import signal
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

_PR_SET_PDEATHSIG = 1
_PULSE_SECONDS = 0.5
_PROTOCOL = 4  # the newest that Python 3.6 reads


class _Writer(pickle.Pickler):
    """Sends an array as plain data: its own pickle names modules that differ between NumPy 1 and 2."""

    def persistent_id(self, item: Any) -> Any:
        if not isinstance(item, (np.ndarray, np.generic)):
            return None
        array = np.asarray(item)
        dtype = array.dtype.str if array.dtype.kind in "biuSU" else array.dtype.name
        return dtype, array.shape, array.ravel().tolist() if array.dtype.hasobject else array.tobytes()


class _Reader(pickle.Unpickler):
    def persistent_load(self, parts: Any) -> Any:
        dtype, shape, data = parts
        flat = np.frombuffer(data, dtype) if data and isinstance(data, bytes) else data or []
        return np.array(flat, dtype).reshape(shape).copy()

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def send(message: Any, pipe: IO[bytes]) -> None:
    _Writer(pipe, _PROTOCOL).dump(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    return _Reader(pipe).load()


class Source:
    """The model that an adapter is given. `path` is None if it is in no file."""

    def __init__(self, model: "str | bytes") -> None:
        self._model, self.path = model, model if isinstance(model, str) else None

    def read(self) -> bytes:
        return self._model if isinstance(self._model, bytes) else Path(self._model).read_bytes()


class _Pulse:
    """Tells the parent how many runs are done, and ends a run that hangs even if the parent is gone."""

    def __init__(self, replies: IO[bytes], seconds: int) -> None:
        self._replies, self._seconds, self._runs, self._told = replies, seconds, 0, time.monotonic()
        _alarm(seconds)

    def count_run(self) -> None:
        self._runs += 1
        if time.monotonic() - self._told > _PULSE_SECONDS:
            send(("progress", self._runs), self._replies)
            self._told = time.monotonic()
            _alarm(self._seconds)


def _alarm(seconds: int) -> None:
    if os.name == "posix":
        signal.alarm(seconds)


def _run(adapter: Any, pulse: _Pulse, model: Source, request: Any) -> Any:
    """Each series starts from fresh state. One that fails gives its message, so that the others still count."""
    series, has_state, settings = request
    loaded = adapter(model, **settings)
    results: list[Any] = []
    for calls in series:
        try:
            if results and (has_state or isinstance(results[-1], str)):
                loaded = adapter(model, **settings)
            runs: list[Any] = []
            for call in calls:
                inputs = [runs[-1][x] if isinstance(x, int) else x for x in call.pop("inputs")]
                runs.append(list(loaded.run(inputs, SimpleNamespace(**call))))
                pulse.count_run()
            results.append(runs)
        except Exception as error:
            results.append(str(error) or repr(error))
    return results


def _load(adapter: Any, model: Source, request: None) -> None:
    """Goes as far as can be done without inputs."""
    loaded = adapter(model)
    if hasattr(loaded, "prepare"):
        loaded.prepare()


def _die_with_parent() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.name == "posix":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _load_adapter(file: str, name: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location("surgery_adapter", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def main() -> None:
    _die_with_parent()
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print to standard output
    try:
        adapter = _load_adapter(*sys.argv[1:])
        release = adapter.release() if hasattr(adapter, "release") else ""
    except Exception as error:
        return send(("failed", str(error) or repr(error)), replies)
    send(("ready", release), replies)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        action, model, arguments, seconds = receive(sys.stdin.buffer)
        own = {"run": partial(_run, adapter, _Pulse(replies, seconds)), "load": partial(_load, adapter)}
        try:
            act = own.get(action) or getattr(adapter, action)
            reply = ("done", act(Source(model), arguments))
        except Exception as error:
            reply = ("failed", str(error) or repr(error))
        _alarm(0)
        send(reply, replies)
    os._exit(0)  # some runtimes take long to unload


if __name__ == "__main__":
    main()
