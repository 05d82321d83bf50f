"""C++ source for firmware: the model as an array, the set-up of TFLite Micro that it needs, and a self-test."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np

from ..formats.c_source import GENERATED
from ..ir import Array, Model
from .embed import Firmware
from .self_test import Recording

_BYTES_PER_LINE, _NUMBERS_PER_LINE = 16, 8
_HEX = [f"0x{byte:02x}," for byte in range(256)]


def sources(model: Model, contents: bytes, firmware: Firmware) -> dict[str, str]:
    """Each file's name and text."""
    symbol = firmware.symbol
    files = {
        f"{symbol}.h": _header(model, symbol),
        f"{symbol}.cc": _array(contents, symbol),
        f"{symbol}_setup.h": _setup(firmware),
        f"{symbol}_self_test.h": _self_test(symbol, firmware.recording),
    }
    banner = f"{GENERATED} from {_quoted(model.name)}."
    return {name: "\n".join([banner, *lines, ""]) for name, lines in files.items()}


def _quoted(name: str) -> str:
    """Plain ASCII on one line, between quotes, so that no name can end its comment or continue it."""
    return json.dumps(name).replace("??", "?\\u003f")


def _header(model: Model, symbol: str) -> Iterator[str]:
    graph = model.graph
    yield "#pragma once\n"
    for index, value in enumerate(graph.inputs):
        yield f"// input({index}): {_quoted(value.label)}, {value.type}"
    for index, (name, value) in enumerate(zip(graph.output_names, graph.outputs)):
        yield f"// output({index}): {_quoted(name)}, {value.type}"
    yield f"extern const unsigned char {symbol}[];"
    yield f"extern const unsigned int {symbol}_len;"


def _array(contents: bytes, symbol: str) -> Iterator[str]:
    yield f'#include "{symbol}.h"\n'
    yield "// TFLite Micro uses the weights in place, so they must be aligned."
    yield f"alignas(16) const unsigned char {symbol}[] = {{"
    for start in range(0, len(contents), _BYTES_PER_LINE):
        yield "  " + " ".join([_HEX[byte] for byte in contents[start : start + _BYTES_PER_LINE]])
    yield "};"
    yield f"const unsigned int {symbol}_len = {len(contents)};"


def _setup(firmware: Firmware) -> Iterator[str]:
    symbol, size, arena = firmware.symbol, f"{firmware.symbol.upper()}_ARENA_SIZE", firmware.arena
    headers = ["micro_interpreter", "micro_mutable_op_resolver"]
    headers += ["micro_allocator", "micro_resource_variable"] if firmware.variables else []
    headers += ["micro_error_reporter"] if firmware.takes_reporter else []
    yield f'#pragma once\n\n#include <cstdint>\n#include <new>\n\n#include "{symbol}.h"'
    yield from (f'#include "tensorflow/lite/micro/{header}.h"' for header in sorted(headers))
    yield '#include "tensorflow/lite/schema/schema_generated.h"\n'
    if arena.chip:
        yield f"// With the scratch that the kernels for {arena.chip} ask for."
    else:
        yield "// For the reference kernels. A chip's own may need more: see `surgery embed --chip`."
    yield f"#ifndef {size}\n#define {size} {arena.size}\n#endif\n"
    yield from _setup_function(firmware, size)
    if firmware.resets:
        reset = "ResetVariableTensors" if firmware.takes_reporter else "Reset"
        yield "\n// Runs the model. Its fused LSTM would start from the last run's state, so that is cleared first."
        yield f"inline TfLiteStatus {symbol}_invoke(tflite::MicroInterpreter* interpreter) {{"
        yield f"  return interpreter->{reset}() == kTfLiteOk ? interpreter->Invoke() : kTfLiteError;\n}}"
    else:
        yield "\n// Runs the model."
        yield f"inline TfLiteStatus {symbol}_invoke(tflite::MicroInterpreter* interpreter) {{"
        yield "  return interpreter->Invoke();\n}"


def _setup_function(firmware: Firmware, size: str) -> Iterator[str]:
    symbol, reporter = firmware.symbol, ", &reporter" if firmware.takes_reporter else ""
    yield "// Returns the interpreter, ready to run, or nullptr. A second call starts the same interpreter afresh."
    yield f"inline tflite::MicroInterpreter* {symbol}_setup() {{"
    yield from ["  static tflite::MicroErrorReporter reporter;"] if reporter else []
    yield f"  static tflite::MicroMutableOpResolver<{max(len(firmware.methods), 1)}> resolver;"
    yield "  static tflite::MicroInterpreter* interpreter = nullptr;"
    yield "  if (interpreter != nullptr) {\n    interpreter->~MicroInterpreter();\n  } else {"
    yield from (f"    if (resolver.{method}() != kTfLiteOk) return nullptr;" for method in firmware.methods)
    yield f"  }}\n\n  alignas(16) static uint8_t tensor_arena[{size}];"
    yield "  alignas(tflite::MicroInterpreter) static uint8_t storage[sizeof(tflite::MicroInterpreter)];"
    memory = f"tensor_arena, sizeof(tensor_arena){reporter}"
    if firmware.variables:
        yield f"  tflite::MicroAllocator* allocator = tflite::MicroAllocator::Create({memory});"
        yield "  tflite::MicroResourceVariables* variables ="
        yield f"      tflite::MicroResourceVariables::Create(allocator, {firmware.variables});"
        memory = f"allocator{reporter}, variables"
    yield "  interpreter = ::new (storage)"
    yield f"      tflite::MicroInterpreter(tflite::GetModel(::{symbol}), resolver, {memory});"
    yield "  return interpreter->AllocateTensors() == kTfLiteOk ? interpreter : nullptr;\n}"


def _self_test(symbol: str, recording: Recording | None) -> Iterator[str]:
    if recording is None:  # written all the same, so that an earlier model's cannot stay behind
        yield '#error "No run of this model could be recorded, so it has no self-test."'
        return
    yield f'#pragma once\n\n#include <cstdint>\n#include <cstring>\n\n#include "{symbol}_setup.h"\n'
    yield f"namespace {symbol}_recording {{\n"
    inputs = [(index, array) for index, array in enumerate(recording.inputs) if array.size]
    outputs = [(index, array) for index, array in enumerate(recording.outputs) if array.size]
    for side, arrays in (("input", inputs), ("output", outputs)):
        for index, array in arrays:
            yield from _numbers(f"{side}_{index}", array)
    yield _HELPERS
    yield "inline bool repeat(tflite::MicroInterpreter* interpreter) {\n  return interpreter != nullptr &&"
    yield from (f"         fill(interpreter->input({index}), input_{index}) &&" for index, _ in inputs)
    checks = [f"matches(interpreter->output({n}), output_{n}, {recording.tolerances[n]:.3g})" for n, _ in outputs]
    yield " &&\n".join(f"         {step}" for step in (f"::{symbol}_invoke(interpreter) == kTfLiteOk", *checks)) + ";"
    yield f"}}\n\n}}  // namespace {symbol}_recording\n"
    yield "// Whether this device, with this library, gives the outputs that were recorded for one input."
    yield "// It leaves the interpreter as new, so call it before the first run."
    yield f"inline bool {symbol}_self_test() {{"
    yield f"  const bool is_right = {symbol}_recording::repeat({symbol}_setup());"
    yield f"  return {symbol}_setup() != nullptr && is_right;\n}}"


def _numbers(name: str, array: Array) -> Iterator[str]:
    if array.dtype.kind == "f":
        type, words = "float", [f"{np.format_float_scientific(number, trim='0')}f" for number in array.flat]
    else:
        type = "bool" if array.dtype.kind == "b" else f"{array.dtype.name}_t"
        words = [str(int(number)) for number in array.flat]
    yield f"const {type} {name}[] = {{"
    for start in range(0, len(words), _NUMBERS_PER_LINE):
        yield "  " + ", ".join(words[start : start + _NUMBERS_PER_LINE]) + ","
    yield "};"


_HELPERS = """
template <typename T, size_t N>
bool fill(TfLiteTensor* tensor, const T (&values)[N]) {
  if (tensor == nullptr || tensor->bytes != sizeof(values)) return false;
  memcpy(tensor->data.raw, values, sizeof(values));
  return true;
}

template <typename T, size_t N>
bool matches(const TfLiteTensor* tensor, const T (&values)[N], double tolerance) {
  if (tensor == nullptr || tensor->bytes != sizeof(values)) return false;
  const T* results = reinterpret_cast<const T*>(tensor->data.raw);
  for (size_t i = 0; i < N; ++i) {
    const double error = static_cast<double>(results[i]) - static_cast<double>(values[i]);
    if (!(error <= tolerance && -error <= tolerance)) return false;  // NaN fails too
  }
  return true;
}
"""
