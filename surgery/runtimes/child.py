"""The child process that holds one real runtime. It is run as a script, and imports nothing of surgery.

A request is `(action, model, arguments, seconds)` and a reply `(status, result)`, each pickled.
`model` is a path or bytes.
"""

from __future__ import annotations

import importlib
import os
import pickle
import signal
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

_PR_SET_PDEATHSIG = 1
_ARENA_SIZES = (64 << 20, 1 << 30)


def _contents(model: str | bytes) -> bytes:
    if isinstance(model, bytes):
        return model
    with open(model, "rb") as file:
        return file.read()


class LiteRT:
    module = "ai_edge_litert.interpreter"

    def __init__(self, library: Any, model: str | bytes) -> None:
        self._library, self._model = library, model
        self.restart()

    def restart(self) -> None:
        source = {"model_content" if isinstance(self._model, bytes) else "model_path": self._model}
        resolver = self._library.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = self._library.Interpreter(**source, experimental_op_resolver_type=resolver, num_threads=1)
        self._allocated = False

    def run(self, inputs: list[Any], names: list[str], outputs: list[str], signature: str | None, clear: bool) -> Any:
        interpreter = self._interpreter
        if clear and self._allocated:
            interpreter.reset_all_variables()
        if signature is not None:
            results = interpreter.get_signature_runner(signature)(**dict(zip(names, inputs)))
            return [results[name] for name in outputs]
        ports = list(zip(interpreter.get_input_details(), inputs, strict=True))
        for port, array in ports:
            if tuple(port["shape"]) != array.shape:
                interpreter.resize_tensor_input(port["index"], array.shape)
                self._allocated = False
        if not self._allocated:
            interpreter.allocate_tensors()
            self._allocated = True
        for port, array in ports:
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


class Micro:
    module = "tflite_micro.python.tflite_micro.runtime"

    def __init__(self, library: Any, model: str | bytes, arena: int | None = None) -> None:
        self._library, self._data = library, _contents(model)
        self._arenas = [arena] if arena else list(_ARENA_SIZES)
        self.restart()

    def restart(self) -> None:
        """A new interpreter: `reset` would zero the variables without running their initializer again."""
        while True:
            try:
                self.interpreter = self._library.Interpreter.from_bytes(self._data, arena_size=self._arenas[0])
                return
            except RuntimeError:
                self._arenas.pop(0)
                if not self._arenas:
                    raise

    def run(self, inputs: list[Any], names: list[str], outputs: list[str], signature: str | None, clear: bool) -> Any:
        if clear:
            self.interpreter.reset()
        for position, array in enumerate(inputs):
            self.interpreter.set_input(array, position)
        if status := self.interpreter.invoke():
            raise RuntimeError(f"invoke returned status {status}")
        return [np.array(self.interpreter.get_output(position)) for position in range(len(outputs))]


class OnnxRuntime:
    module = "onnxruntime"

    def __init__(self, library: Any, model: str | bytes) -> None:
        options = library.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = 1
        self._session = library.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def restart(self) -> None:
        """An ONNX model has no state."""

    def run(self, inputs: list[Any], names: list[str], outputs: list[str], signature: str | None, clear: bool) -> Any:
        names = names or [port.name for port in self._session.get_inputs()]
        return self._session.run(outputs or None, dict(zip(names, inputs, strict=True)))


class TensorFlow:
    module = "tensorflow"

    def __init__(self, library: Any, model: str | bytes) -> None:
        self._tf = library.compat.v1
        self._graph = self._tf.Graph()
        with self._graph.as_default():
            self._tf.import_graph_def(self._tf.GraphDef.FromString(_contents(model)), name="")
        self.restart()

    def restart(self) -> None:
        config = self._tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self._session = self._tf.Session(graph=self._graph, config=config)

    def run(self, inputs: list[Any], names: list[str], outputs: list[str], signature: str | None, clear: bool) -> Any:
        feeds, fetches = ([name if ":" in name else f"{name}:0" for name in side] for side in (names, outputs))
        results = self._session.run(fetches, dict(zip(feeds, inputs, strict=True)))
        return [np.asarray(result, object if isinstance(result, bytes) else None) for result in results]


RUNTIMES: dict[str, Any] = {
    "litert": LiteRT,
    "tflite-micro": Micro,
    "onnxruntime": OnnxRuntime,
    "tensorflow": TensorFlow,
}


def _run(runtime: Any, library: Any, model: str | bytes, request: tuple[Sequence[Any], bool]) -> Any:
    """Each series starts from fresh state. One that fails gives its message, so that the others still count."""
    series, has_state = request
    loaded = runtime(library, model)
    results: list[Any] = []
    for calls in series:
        try:
            if results and (has_state or isinstance(results[-1], str)):
                loaded.restart()
            runs: list[Any] = []
            for inputs, *rest in calls:
                runs.append(loaded.run([runs[-1][x] if isinstance(x, int) else x for x in inputs], *rest))
            results.append(runs)
        except Exception as error:
            results.append(str(error) or repr(error))
    return results


def _try_arena(runtime: Any, library: Any, model: str | bytes, size: int) -> None:
    Micro(library, model, size).run([], [], [], None, False)


_ACTIONS: dict[str, Any] = {"run": _run, "arena": _try_arena}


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
    runtime = RUNTIMES[sys.argv[1]]
    library = importlib.import_module(runtime.module)
    pickle.dump(("ready", None), replies)
    replies.flush()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        action, model, arguments, seconds = pickle.load(sys.stdin.buffer)
        if os.name == "posix":
            signal.alarm(seconds)  # ends a run that hangs, even if the parent is gone
        try:
            reply = ("done", _ACTIONS[action](runtime, library, model, arguments))
        except Exception as error:
            reply = ("failed", str(error) or repr(error))
        if os.name == "posix":
            signal.alarm(0)
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
    os._exit(0)  # some runtimes take long to unload


if __name__ == "__main__":
    main()
