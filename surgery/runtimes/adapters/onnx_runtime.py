"""ONNX Runtime, on the CPU."""

from typing import Any

import onnxruntime

onnxruntime.disable_telemetry_events()


class Adapter:
    optimizes = True

    @classmethod
    def release(cls) -> str:
        return onnxruntime.__version__

    def __init__(self, model: Any) -> None:
        """Without VNNI, the usual kernels for signed weights saturate, and a right result would seem to differ."""
        try:
            self._session = self._open(model, {"session.x64quantprecision": "1"})
        except Exception:  # the exact kernels do not take signed data
            self._session = self._open(model, {})

    def _open(self, model: Any, settings: Any) -> Any:
        options = onnxruntime.SessionOptions()
        for key, value in settings.items():
            options.add_session_config_entry(key, value)
        options.log_severity_level = 3
        options.intra_op_num_threads = 1
        if not self.optimizes:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        source = model.path or model.read()
        return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])

    def run(self, inputs: Any, call: Any) -> Any:
        names = call.input_names or [port.name for port in self._session.get_inputs()]
        return self._session.run(call.output_names or None, dict(zip(names, inputs)))


class Unoptimized(Adapter):
    optimizes = False
