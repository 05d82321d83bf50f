"""The modules that describe each dialect's ops. They are imported on first use, to keep start-up short."""

OP_MODULES = {
    "": ["surgery.ops.control"],
    "state": ["surgery.ops.control"],
    "tf": ["surgery.ops.hub", "surgery.ops.lists", "surgery.dialects.tensorflow.spellings"],
    "tfl": ["surgery.dialects.tflite.definitions"],
    "custom": ["surgery.dialects.tflite.definitions"],
    "onnx": ["surgery.dialects.onnx.definitions"],
}
