"""Tensor types: element type, partly known shape, and quantization."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
Shape = tuple[int | None, ...]

FLOATS = frozenset({"float16", "bfloat16", "float32", "float64"})
INTEGERS = frozenset({"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"})

# Element types that NumPy lacks, and what holds their values in memory.
_STORAGE = {
    "string": "object", "bfloat16": "float32", "int4": "int8", "int2": "int8", "uint4": "uint8",
    "qint8": "int8", "quint8": "uint8", "qint16": "int16", "quint16": "uint16", "qint32": "int32",
}  # fmt: skip
_NAMES = {np.dtype(name): name for name in (*INTEGERS, "float16", "float32", "float64", "bool", "complex64")}


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(_STORAGE.get(dtype, dtype))


def dtype_name(array: Array) -> str:
    return _NAMES.get(array.dtype) or ("string" if array.dtype.kind in "OSU" else array.dtype.name)


class Quant(NamedTuple):
    """real = scale * (stored - zero_point), with one pair for the tensor or one per index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0

    @property
    def per_channel(self) -> bool:
        return len(self.scale) > 1

    def _along_axis(self, rank: int) -> tuple[Array, Array]:
        shape = [-1 if self.per_channel and axis == self.axis % rank else 1 for axis in range(rank)]
        zero_point = self.zero_point if len(self.zero_point) == len(self.scale) else (0,) * len(self.scale)
        return np.array(self.scale, np.float32).reshape(shape), np.array(zero_point, np.float32).reshape(shape)

    def dequantize(self, stored: Array) -> Array:
        scale, zero_point = self._along_axis(stored.ndim)
        return np.asarray((stored.astype(np.float32) - zero_point) * scale)

    def quantize(self, real: Array, dtype: str) -> Array:
        scale, zero_point = self._along_axis(real.ndim)
        steps = (real / scale).astype(np.float64)
        rounded = np.copysign(np.floor(np.abs(steps) + 0.5), steps)  # halves go away from zero, as in TFLite
        bounds = np.iinfo(numpy_dtype(dtype))
        return np.asarray(np.clip(rounded + zero_point, bounds.min, bounds.max), numpy_dtype(dtype))


class Type(NamedTuple):
    """`dtype` is a NumPy-style name, or "string", "resource", "variant", "list", "none" or "unknown".

    `shape` is None when the rank is unknown, and holds None for each unknown size.
    A list has the shape `(length,)`; `element` holds for every item put into it, and is None until there is one.
    """

    dtype: str = "unknown"
    shape: Shape | None = None
    quant: Quant | None = None
    element: Type | None = None

    @staticmethod
    def of(array: Array) -> Type:
        return Type(dtype_name(array), array.shape)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def is_per_channel(self) -> bool:
        return self.quant is not None and self.quant.per_channel

    @property
    def has_zero_point(self) -> bool:
        """Whether the stored value 0 stands for something other than 0."""
        return self.quant is not None and any(self.quant.zero_point)

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        if self.shape is None or None in self.shape:
            return None
        return math.prod(self.shape)  # type: ignore[arg-type]

    @property
    def nbytes(self) -> int | None:
        size = self.size
        if size is None or self.dtype in ("resource", "variant", "list", "none", "unknown"):
            return None
        try:
            return size * numpy_dtype(self.dtype).itemsize
        except TypeError:
            return None

    def with_shape(self, shape: Any) -> Type:
        return Type(self.dtype, None if shape is None else tuple(shape), self.quant, self.element)

    def is_stored_like(self, other: Type) -> bool:
        """Whether equal stored elements mean the same in both types."""
        return (self.dtype, self.quant) == (other.dtype, other.quant)

    def widen(self, other: Type) -> Type:
        """The most precise type that holds for a value of either type."""
        if self == other:
            return self
        shape = None
        if self.shape is not None and other.shape is not None and len(self.shape) == len(other.shape):
            shape = tuple(a if a == b else None for a, b in zip(self.shape, other.shape))
        known = other if self.dtype == "unknown" or other.dtype == "list" else self
        element = self.element.widen(other.element) if self.element and other.element else self.element or other.element
        return Type(known.dtype, shape, known.quant, element)

    def refine(self, other: Type) -> Type:
        """This type, with its unknowns filled in from another description of the same value."""
        shape = self.shape if self.shape is not None else other.shape
        if self.shape is not None and other.shape is not None and len(self.shape) == len(other.shape):
            shape = tuple(b if a is None else a for a, b in zip(self.shape, other.shape))
        known = other if self.dtype == "unknown" else self
        return Type(known.dtype, shape, known.quant, self.element or other.element)

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ",".join("?" if size is None else str(size) for size in self.shape)
        text = f"{self.dtype}[{sizes}]"
        if self.element:
            return f"{text} of {self.element}"
        if self.quant and self.quant.per_channel:
            return f"{text} per-channel"
        if self.quant:
            return f"{text} scale {self.quant.scale[0]:.6g} zero {self.quant.zero_point[0]}"
        return text


UNKNOWN = Type()
