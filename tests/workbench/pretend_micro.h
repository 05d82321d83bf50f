// As much of TFLite Micro's interface as embed's code calls. Every model is a tanh of four floats.
// With OLD it has the calls of 2022. FAULT is added to each result.
#pragma once
#include <cmath>
#include <cstddef>
#include <cstdint>

enum TfLiteStatus { kTfLiteOk, kTfLiteError };
struct TfLiteTensor {
  struct { char* raw; } data;
  size_t bytes;
};

namespace tflite {
struct MicroErrorReporter {};
inline const void* GetModel(const void* bytes) { return bytes; }

template <int N>
struct MicroMutableOpResolver {
  int added = 0;
  TfLiteStatus AddTanh() { return ++added <= N ? kTfLiteOk : kTfLiteError; }
};

struct MicroInterpreter {
  template <class Resolver>
#ifdef OLD
  MicroInterpreter(const void*, const Resolver&, uint8_t*, size_t, MicroErrorReporter*) {}
#else
  MicroInterpreter(const void*, const Resolver&, uint8_t*, size_t) {}
#endif
  TfLiteStatus AllocateTensors() { return kTfLiteOk; }
  TfLiteTensor* input(int) { return &tensor; }
  TfLiteTensor* output(int) { return &tensor; }
  TfLiteStatus Invoke() {
    for (float& value : values) value = std::tanh(value) + FAULT;
    return kTfLiteOk;
  }
  float values[4] = {};
  TfLiteTensor tensor = {{reinterpret_cast<char*>(values)}, sizeof(values)};
};
}  // namespace tflite
