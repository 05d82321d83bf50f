"""OpenCV's `cv2.dnn`, with either of its importers."""

from typing import Any

import cv2
import numpy as np


class OnnxAdapter:
    importer = "readNetFromONNX"

    @classmethod
    def release(cls) -> str:
        return cv2.__version__

    def __init__(self, model: Any) -> None:
        cv2.setNumThreads(1)
        self._net = getattr(cv2.dnn, self.importer)(np.frombuffer(model.read(), np.uint8))

    def run(self, inputs: Any, call: Any) -> Any:
        for name, array in zip(call.input_names, inputs):
            blob = np.ascontiguousarray(self.to_blob(array))
            if blob.ndim == 3 and hasattr(cv2, "Mat"):  # or it would be taken for an image with channels
                blob = cv2.Mat(blob, wrap_channels=False)
            self._net.setInput(blob, name)
        blobs = self._net.forward(call.output_names)
        types = call.output_types or [(None, None)] * len(blobs)
        return [_as_declared(self.from_blob(np.array(blob)), *type) for blob, type in zip(blobs, types)]

    def to_blob(self, array: Any) -> Any:
        return array

    def from_blob(self, blob: Any) -> Any:
        return blob


class GraphDefAdapter(OnnxAdapter):
    """Tensors of rank 4 go in and come out channels-first."""

    importer = "readNetFromTensorflow"

    def to_blob(self, array: Any) -> Any:
        return array.transpose(0, 3, 1, 2) if array.ndim == 4 else array

    def from_blob(self, blob: Any) -> Any:
        return blob.transpose(0, 2, 3, 1) if blob.ndim == 4 else blob


def _as_declared(array: Any, dtype: Any, shape: Any) -> Any:
    """A blob is float and has two axes at least, so OpenCV adds and drops axes of size 1 as it needs."""
    if shape is not None and len(shape) != array.ndim:
        sizes = [size for size in array.shape if size != 1]
        fitted = [1 if size == 1 or not sizes else sizes.pop(0) for size in shape]
        array = array if sizes else array.reshape(fitted)
    return array.astype(dtype or array.dtype)
