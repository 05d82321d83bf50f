"""LiteRT and its forerunner TensorFlow Lite. Their default delegate is off unless asked for."""

import importlib
import importlib.util
import os
from typing import Any

import numpy as np


class Adapter:
    @classmethod
    def modules(cls) -> "tuple[str, str]":
        """The package, and its module that holds the interpreter."""
        return "ai_edge_litert", "ai_edge_litert.interpreter"

    @classmethod
    def release(cls) -> str:
        package, _ = map(importlib.import_module, cls.modules())
        return getattr(package, "__version__", "")

    def __init__(self, model: Any, delegates: bool = False) -> None:
        module = importlib.import_module(self.modules()[1])
        may_map = model.path and os.name != "nt"  # Windows could not rename the file afterwards
        options = {"model_path": model.path} if may_map else {"model_content": model.read()}
        if hasattr(module, "OpResolverType"):  # since 2.5
            resolver = module.OpResolverType["AUTO" if delegates else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]
            options.update(experimental_op_resolver_type=resolver, num_threads=1)
        self._interpreter = module.Interpreter(**options)
        self._allocated = False

    def prepare(self) -> None:
        """Most kernels look at their operands only now. A size that is open is stored as 1, which may not work."""
        if not any(-1 in port.get("shape_signature", ()) for port in self._interpreter.get_input_details()):
            self._interpreter.allocate_tensors()

    def run(self, inputs: Any, call: Any) -> Any:
        interpreter = self._interpreter
        if call.clear and self._allocated:
            interpreter.reset_all_variables()
        if call.signature is not None:
            results = interpreter.get_signature_runner(call.signature)(**dict(zip(call.input_names, inputs)))
            return [results[name] for name in call.output_names]
        details = interpreter.get_input_details()
        if len(details) != len(inputs):
            raise ValueError(f"the model takes {len(details)} inputs, not {len(inputs)}")
        ports = list(zip(details, inputs))
        for port, array in ports:
            if tuple(port["shape"]) != array.shape:
                interpreter.resize_tensor_input(port["index"], array.shape)
                self._allocated = False
        if not self._allocated:
            interpreter.allocate_tensors()
            self._allocated = True
        for port, array in ports:
            is_one_string = array.dtype == object and not array.ndim  # of which it would copy the address
            interpreter.set_tensor(port["index"], array.astype("S") if is_one_string else array)
        interpreter.invoke()
        return [self._result(port) for port in interpreter.get_output_details()]

    def _result(self, port: Any) -> Any:
        """LiteRT cannot hand over a tensor that has no elements, as when a detector finds nothing."""
        if 0 in port["shape"]:
            return np.zeros(port["shape"], port["dtype"])
        return self._interpreter.get_tensor(port["index"])


class Former(Adapter):
    """The package tflite-runtime, or the same interpreter inside TensorFlow."""

    @classmethod
    def modules(cls) -> "tuple[str, str]":
        if importlib.util.find_spec("tensorflow") and not importlib.util.find_spec("tflite_runtime"):
            return "tensorflow", "tensorflow.lite.python.interpreter"
        return "tflite_runtime", "tflite_runtime.interpreter"
