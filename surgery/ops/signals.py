"""Fourier transforms and complex numbers."""

from __future__ import annotations

import numpy as np

from ..ir import Array, Builder, Node, Type, Value
from .declare import composite, primitive
from .sizes import broadcast_shapes, first_operand_type, flat, given_shape


def _real_type(x_dtype: str) -> str:
    return "float64" if x_dtype in ("complex128", "float64") else "float32"


def _complex_type(x_dtype: str) -> str:
    return "complex128" if x_dtype in ("complex128", "float64") else "complex64"


def _describe_transforms(suffix: str, count: int) -> None:
    """The four transforms of the last `count` axes. A real one crops or pads its input to `fft_length`."""
    axes = range(-count, 0)

    def infer_real(node: Node) -> Type:
        x, (*others, last) = node.inputs[0], given_shape(node.inputs[1]) or (None,) * count
        is_inverse = x.dtype.startswith("complex")
        last = last // 2 + 1 if last and not is_inverse else last
        dtype = _real_type(x.dtype) if is_inverse else _complex_type(x.dtype)
        return Type(dtype, None if x.shape is None else (*x.shape[:-count], *others, last))

    @primitive(f"tf.RFFT{suffix}", "input fft_length:index", infer_real, {"Tcomplex": "complex64"})
    def of_reals(node: Node, x: Array, lengths: Array) -> Array:
        return np.fft.rfftn(x.astype(np.float64), flat(lengths), axes).astype(_complex_type(x.dtype.name))

    @primitive(f"tf.IRFFT{suffix}", "input fft_length:index", infer_real)
    def to_reals(node: Node, x: Array, lengths: Array) -> Array:
        return np.fft.irfftn(x.astype(np.complex128), flat(lengths), axes).astype(x.real.dtype)

    primitive(f"tf.FFT{suffix}", "input", first_operand_type)(lambda node, x: np.fft.fftn(x, axes=axes).astype(x.dtype))
    primitive(f"tf.IFFT{suffix}", "input", first_operand_type)(
        lambda node, x: np.fft.ifftn(x, axes=axes).astype(x.dtype)
    )


_describe_transforms("", 1)
_describe_transforms("2D", 2)


def _infer_part(node: Node) -> Type:
    (x,) = node.inputs
    return Type(_real_type(x.dtype), x.shape)


primitive("tf.ComplexAbs", "x", _infer_part, elementwise=True)(lambda node, x: np.abs(x))
primitive("tf.Real", "input", _infer_part, elementwise=True)(lambda node, x: x.real)
primitive("tf.Imag", "input", _infer_part, elementwise=True)(lambda node, x: x.imag)
primitive("tf.Angle", "input", _infer_part, elementwise=True)(lambda node, x: np.angle(x))
primitive("tf.Conj", "input", first_operand_type, elementwise=True)(lambda node, x: np.conj(x))


@composite("tf.ConjugateTranspose", "x perm:index")
def _conjugate_transpose(node: Node, b: Builder) -> Value:
    moved = b.op("tf.Transpose", *node.inputs)
    return b.op("tf.Conj", moved) if moved.dtype.startswith("complex") else moved


def _infer_complex(node: Node) -> Type:
    real, imag = node.inputs
    return Type(_complex_type(real.dtype), broadcast_shapes(real.shape, imag.shape))


@primitive("tf.Complex", "real imag", _infer_complex, elementwise=True)
def _complex(node: Node, real: Array, imag: Array) -> Array:
    return np.asarray(real + 1j * imag, _complex_type(real.dtype.name))
