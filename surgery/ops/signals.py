"""Real Fourier transforms, complex parts, and simulated quantization."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import Array, Node, Type
from .declare import primitive
from .sizes import first_operand_type, flat, given_shape


def _describe_transform(name: str, axes: int) -> None:
    def infer(node: Node) -> Type:
        x, (*others, last) = node.inputs[0], given_shape(node.inputs[1]) or (None,) * axes
        bins = None if last is None else last and last // 2 + 1
        return Type(node["Tcomplex"], None if x.shape is None else (*x.shape[:-axes], *others, bins))

    @primitive(name, "input fft_length:index", infer, {"Tcomplex": "complex64"})
    def kernel(node: Node, x: Array, lengths: Array) -> Array:
        return np.fft.rfftn(x, flat(lengths), range(-axes, 0)).astype(node["Tcomplex"])


_describe_transform("tf.RFFT", 1)
_describe_transform("tf.RFFT2D", 2)


def _infer_part(node: Node) -> Type:
    (x,) = node.inputs
    return Type("float64" if x.dtype == "complex128" else "float32", x.shape)


primitive("tf.ComplexAbs", "x", _infer_part, elementwise=True)(lambda node, x: np.abs(x))
primitive("tf.Real", "input", _infer_part, elementwise=True)(lambda node, x: x.real)
primitive("tf.Imag", "input", _infer_part, elementwise=True)(lambda node, x: x.imag)

_FAKE_QUANT_DEFAULTS = {"num_bits": 8, "narrow_range": False}


def nudged_range(node: Node, low: Any, high: Any) -> tuple[Array, Array, Array]:
    """A FakeQuant op's bounds and step, with the bounds moved so that zero is one of the steps."""
    first, last = np.float32(node["narrow_range"]), np.float32(2 ** node["num_bits"] - 1)
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    step = (high - low) / (last - first)
    zero = np.floor(np.clip(first - low / step, first, last) + np.float32(0.5))
    return (first - zero) * step, (last - zero) * step, step


@primitive("tf.FakeQuantWithMinMaxVars", "inputs min max", first_operand_type, _FAKE_QUANT_DEFAULTS)
@primitive("tf.FakeQuantWithMinMaxVarsPerChannel", "inputs min max", first_operand_type, _FAKE_QUANT_DEFAULTS)
def _fake_quant(node: Node, x: Array, least: Any, most: Any) -> Array:
    low, high, step = nudged_range(node, least, most)
    rounded = np.floor((np.clip(x, low, high) - low) * (1 / step) + np.float32(0.5)) * step + low
    return np.where((least == 0) & (most == 0), np.float32(0), rounded)


@primitive(
    "tf.FakeQuantWithMinMaxArgs", "inputs", first_operand_type, {**_FAKE_QUANT_DEFAULTS, "min": -6.0, "max": 6.0},
    elementwise=True,
)  # fmt: skip
def _fake_quant_with_args(node: Node, x: Array) -> Array:
    return _fake_quant(node, x, node["min"], node["max"])
