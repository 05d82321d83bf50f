"""The child process that holds one real runtime. It is run as a script, and imports nothing of surgery.

Its arguments are an adapter's file and class. A request is `(action, model, arguments, seconds)` and a reply
`(status, result)`, each pickled. `model` is a path or bytes. An action is "run", or a class method of the adapter.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_PR_SET_PDEATHSIG = 1


class Source:
    """The model that an adapter is given. `path` is None if it is in no file."""

    def __init__(self, model: str | bytes) -> None:
        self._model, self.path = model, model if isinstance(model, str) else None

    def read(self) -> bytes:
        return self._model if isinstance(self._model, bytes) else Path(self._model).read_bytes()


def _run(adapter: Any, model: Source, request: tuple[Sequence[Any], bool]) -> Any:
    """Each series starts from fresh state. One that fails gives its message, so that the others still count."""
    series, has_state = request
    loaded = adapter(model)
    results: list[Any] = []
    for calls in series:
        try:
            if results and (has_state or isinstance(results[-1], str)):
                loaded = adapter(model)
            runs: list[Any] = []
            for call in calls:
                inputs = [runs[-1][x] if isinstance(x, int) else x for x in call.pop("inputs")]
                runs.append(list(loaded.run(inputs, SimpleNamespace(**call))))
            results.append(runs)
        except Exception as error:
            results.append(str(error) or repr(error))
    return results


def _die_with_parent() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.name == "posix":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def main() -> None:
    _die_with_parent()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print to standard output
    spec: Any = importlib.util.spec_from_file_location("surgery_adapter", sys.argv[1])
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    adapter = getattr(module, sys.argv[2])
    pickle.dump(("ready", None), replies)
    replies.flush()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        action, model, arguments, seconds = pickle.load(sys.stdin.buffer)
        if os.name == "posix":
            signal.alarm(seconds)  # ends a run that hangs, even if the parent is gone
        try:
            act = partial(_run, adapter) if action == "run" else getattr(adapter, action)
            reply = ("done", act(Source(model), arguments))
        except Exception as error:
            reply = ("failed", str(error) or repr(error))
        if os.name == "posix":
            signal.alarm(0)
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
    os._exit(0)  # some runtimes take long to unload


if __name__ == "__main__":
    main()
