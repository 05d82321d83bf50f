"""TensorFlow Lite Micro, with its reference kernels."""

import importlib
import itertools
import re
import sys
from typing import Any

import numpy as np

_USUAL_ARENA, _LARGEST_ARENA = 64 << 20, 1 << 30
_MOST_VARIABLES = 256


def _import_runtime() -> Any:
    """Older wheels import all of TensorFlow for their tools, of which the interpreter needs only a count."""
    sys.modules["tensorflow"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    except ImportError:
        from unittest import mock

        for half_imported in [name for name in sys.modules if name.startswith("tflite_micro.")]:
            del sys.modules[half_imported]
        tools = mock.Mock()
        tools.flatbuffer_utils.count_resource_variables.return_value = _MOST_VARIABLES
        for name in (
            "tensorflow.lite.tools",
            "tensorflow.lite.micro.compression",
            "python.tflite_micro.postinstall_check",
        ):
            sys.modules[f"tflite_micro.{name}"] = tools
        return importlib.import_module("tflite_micro.python.tflite_micro.runtime")


Interpreter = _import_runtime().Interpreter


class Adapter:
    @classmethod
    def release(cls) -> str:
        """The year that the wheel stands for, and its date. One of December is what stood on the next 1 January."""
        date = re.search(r"(20\d\d)(\d\d)(\d\d)", getattr(importlib.import_module("tflite_micro"), "__version__", ""))
        return f"{int(date[1]) + (date[2] == '12')} (the wheel of {'-'.join(date.groups())})" if date else ""

    def __init__(self, model: Any) -> None:
        try:
            self._interpreter = Interpreter.from_bytes(model.read(), arena_size=_USUAL_ARENA)
        except RuntimeError:
            self._interpreter = Interpreter.from_bytes(model.read(), arena_size=_LARGEST_ARENA)

    def run(self, inputs: Any, call: Any) -> Any:
        if call.clear:
            self._interpreter.reset()
        for position, array in enumerate(inputs):
            self._interpreter.set_input(array, position)
        _invoke(self._interpreter)
        return [np.array(self._interpreter.get_output(position)) for position in range(len(call.output_names))]

    @classmethod
    def try_arena(cls, model: Any, size: int) -> None:
        interpreter = Interpreter.from_bytes(model.read(), arena_size=size)
        for position in itertools.count():
            try:
                port = interpreter.get_input_details(position)
            except (IndexError, RuntimeError, ValueError):  # it has no way to ask how many there are
                break
            # What the arena happens to hold may be no valid divisor, or operand of a root.
            value = 127 if port["dtype"] == np.int8 else 1
            interpreter.set_input(np.full(port["shape"], value, port["dtype"]), position)
        _invoke(interpreter)


def _invoke(interpreter: Any) -> None:
    status = interpreter.invoke()
    if status:
        raise RuntimeError(f"invoke returned status {status}")
