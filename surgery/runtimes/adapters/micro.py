"""TensorFlow Lite Micro, with its reference kernels."""

from typing import Any

import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter

_USUAL_ARENA, _LARGEST_ARENA = 64 << 20, 1 << 30


class Adapter:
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
        _invoke(Interpreter.from_bytes(model.read(), arena_size=size))


def _invoke(interpreter: Any) -> None:
    status = interpreter.invoke()
    if status:
        raise RuntimeError(f"invoke returned status {status}")
