"""Each op once: its operands, type inference and a NumPy kernel. Importing a family registers its ops."""

from ..ir.opspec import provide

provide("", "surgery.ops.control")
provide("state", "surgery.ops.control")
provide("tf", "surgery.ops.hub", "surgery.ops.lists", "surgery.dialects.tensorflow.spellings")
provide("tfl", "surgery.dialects.tflite.definitions")
provide("custom", "surgery.dialects.tflite.definitions")
provide("onnx", "surgery.dialects.onnx.definitions")
