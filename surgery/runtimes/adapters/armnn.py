"""Arm NN's TfLite parser, with the reference backend."""

import tempfile
from typing import Any

import numpy as np
import pyarmnn as ann

_RELEASES = {"22": "20.08"}  # from 20.08 on, it reports the version of its interface


class Adapter:
    @classmethod
    def release(cls) -> str:
        version = ann.GetVersion()
        return _RELEASES.get(version.partition(".")[0], f"with interface {version}")

    def __init__(self, model: Any) -> None:
        parser = ann.ITfLiteParser()
        with tempfile.TemporaryFile() as file:  # it reads only files; one with no name is gone even if it crashes
            file.write(model.read())
            file.flush()
            network = parser.CreateNetworkFromBinaryFile(f"/dev/fd/{file.fileno()}")
        self._inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
        self._outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]
        self._runtime = ann.IRuntime(ann.CreationOptions())
        device = self._runtime.GetDeviceSpec()
        optimized, _ = ann.Optimize(network, [ann.BackendId("CpuRef")], device, ann.OptimizerOptions())
        self._network, _ = self._runtime.LoadNetwork(optimized)

    def run(self, inputs: Any, call: Any) -> Any:
        results = ann.make_output_tensors(self._outputs)
        self._runtime.EnqueueWorkload(self._network, ann.make_input_tensors(self._inputs, inputs), results)
        arrays = [np.array(array) for array in ann.workload_tensors_to_ndarray(results)]
        shapes = [shape for _, shape in call.output_types] or [None] * len(arrays)
        return [array.reshape(()) if shape == () else array for array, shape in zip(arrays, shapes)]  # it has no rank 0
