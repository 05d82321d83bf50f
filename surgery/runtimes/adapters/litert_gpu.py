"""LiteRT's GPU accelerator, on whichever Vulkan or Metal device there is. It must take the whole graph.

Importing this module fails if there is no device. `SURGERY_VULKAN` may name a conda prefix with a software one.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel, Environment, GpuOptions, HardwareAccelerator, Options
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_REFUSED_OPS = re.compile(r"not supported by GPU delegate:\n(.*?)\n[^\n]*will run on", re.DOTALL)
_FAULT = re.compile(r"^(?:ERROR: |E\d{4} .*?\] |(?=.*Validation error))(?:\[\S*\] ?)?(.+)", re.MULTILINE)


def _use_software_device(prefix: Path) -> None:
    drivers = sorted(prefix.glob("share/vulkan/icd.d/*.json"))
    if not drivers:
        raise ImportError(f"SURGERY_VULKAN is '{prefix}', which has no driver in share/vulkan/icd.d")
    os.environ["VK_DRIVER_FILES"] = os.pathsep.join(map(str, drivers))
    if (loader := prefix / "lib" / "libvulkan.so.1").exists():
        ctypes.CDLL(str(loader))


@contextmanager
def _heeding_the_log() -> Iterator[None]:
    """A kernel that fails to build leaves zeros and one line in the log, and a refusal is explained only there."""
    start = os.lseek(2, 0, os.SEEK_CUR)  # standard error is a file that the parent reads after a crash
    failure = None
    try:
        yield
    except RuntimeError as error:
        failure = error
    end = os.lseek(2, 0, os.SEEK_CUR)
    os.lseek(2, start, os.SEEK_SET)
    log = os.read(2, end - start).decode(errors="replace")
    os.ftruncate(2, os.lseek(2, start, os.SEEK_SET))
    if refused := _REFUSED_OPS.search(log):
        raise RuntimeError("some ops stay on the CPU: " + "; ".join(refused[1].splitlines()))
    if faults := [fault for fault in _FAULT.findall(log) if not fault.startswith("[")]:
        raise RuntimeError(faults[0])
    if failure:
        raise failure


def _compile(data: bytes, in_float32: bool) -> Any:
    options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=in_float32))
    with _heeding_the_log():
        compiled = CompiledModel.from_buffer(data, environment=_ENVIRONMENT, options=options)
    if not compiled.is_fully_accelerated():
        raise RuntimeError("some ops stay on the CPU")
    return compiled


def _one_abs() -> bytes:
    """The smallest model, since only compiling one shows whether there is a device."""
    tensors = [schema.TensorT(shape=[1, 1], name=name) for name in ("x", "y")]
    graph = schema.SubGraphT(tensors, [0], [1], [schema.OperatorT(inputs=[0], outputs=[1])])
    code = schema.OperatorCodeT(schema.BuiltinOperator.ABS, builtinCode=schema.BuiltinOperator.ABS)
    builder = flatbuffers.Builder()
    builder.Finish(schema.ModelT(3, [code], [graph], buffers=[schema.BufferT()]).Pack(builder), b"TFL3")
    return bytes(builder.Output())


class Adapter:
    def __init__(self, model: Any, in_float32: bool = True) -> None:
        self._data = model.read()
        self._compiled = _compile(self._data, in_float32)
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._ports = Interpreter(model_content=self._data, experimental_op_resolver_type=resolver)

    def run(self, inputs: Any, call: Any) -> Any:
        key, fed, fetched = self._signature(call)
        compiled = self._compiled
        shapes = compiled.get_input_tensor_details(key)
        with _heeding_the_log():
            given = {name: compiled.create_input_buffer_by_name(key, name) for name in fed}
            results = compiled.get_output_tensor_details(key)
            taken = {name: compiled.create_output_buffer_by_name(key, name) for name in results}
            for name, array in zip(fed, inputs, strict=True):
                if array.shape != tuple(shapes[name]["shape"]):
                    raise ValueError(f"'{name}' has the fixed shape {shapes[name]['shape']}, not {list(array.shape)}")
                given[name].write(array)
            compiled.run_by_name(key, given, taken)
            return [_read(taken[name], results[name]) for name in fetched]

    def _signature(self, call: Any) -> tuple[str, list[str], list[str]]:
        """The accelerator knows ports by their signature's keys, and the caller by their place in the graph."""
        if call.signature is not None:
            return call.signature, call.input_names, call.output_names
        key = self._compiled.get_signature_by_index(0)["key"]
        sides = self._ports.get_input_details(), self._ports.get_output_details()
        signature = self._ports._get_full_signature_list().get(key)
        if signature is None:
            return key, [port["name"] for port in sides[0]], [port["name"] for port in sides[1]]
        keys = [{index: name for name, index in signature[side].items()} for side in ("inputs", "outputs")]
        fed, fetched = ([names[port["index"]] for port in ports] for names, ports in zip(keys, sides))
        return key, fed, fetched


def _read(buffer: Any, port: Any) -> Any:
    return buffer.read(int(np.prod(port["shape"])), port["dtype"]).reshape(port["shape"])


if os.environ.get("SURGERY_VULKAN"):
    _use_software_device(Path(os.environ["SURGERY_VULKAN"]))
_ENVIRONMENT = Environment.create()
try:
    _compile(_one_abs(), in_float32=True)
except RuntimeError as error:
    raise ImportError("there is no Vulkan or Metal device; docs/gpu.md says how to get a software one") from error
