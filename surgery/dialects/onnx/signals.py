"""Fourier transforms. ONNX holds a complex number as a last axis of two."""

from __future__ import annotations

from ...errors import Decline
from ...ir import Builder, Node, Value
from ...ops.audio import framed
from .building import element, given, moved, optional, sliced
from .declare import define
from .reference import reference_values
from .schemas import own_schema


def _numbers(b: Builder, x: Value) -> Value:
    if (count := (x.shape or (None,))[-1]) is None or count > 2:
        raise Decline("its last axis must have a fixed size of 1 or 2")
    parts = [element(b, x, at, x.static_rank() - 1) for at in range(count)]
    return b.op("tf.Complex", *parts) if len(parts) == 2 else parts[0]


def _as_pairs(b: Builder, z: Value) -> Value:
    return b.op("tf.Pack", b.op("tf.Real", z), b.op("tf.Imag", z), axis=-1)


def _transformed(b: Builder, z: Value, length: int, is_onesided: bool, is_inverse: bool = False) -> Value:
    """Along the last axis."""
    is_complex, last = z.dtype.startswith("complex"), z.static_rank() - 1
    if is_onesided and is_inverse == is_complex:
        return b.op("tf.IRFFT" if is_inverse else "tf.RFFT", z, [length])
    size = (z.shape or ())[-1]
    if size is None or (is_onesided and is_inverse):
        raise Decline("it is understood only for a fixed length")
    z = z if is_complex else b.op("tf.Complex", z, b.op("tf.ZerosLike", z))
    if size != length:
        z = sliced(b, b.op("tf.Pad", z, [*[[0, 0]] * last, [0, max(length - size, 0)]]), {last: slice(length)})
    spectrum = b.op("tf.IFFT" if is_inverse else "tf.FFT", z)
    return sliced(b, spectrum, {last: slice(length // 2 + 1)}) if is_onesided else spectrum


@define("DFT", "input dft_length:index axis:index", inverse=0, onesided=0)
def _dft(node: Node, b: Builder) -> Value:
    x, schema = node.inputs[0], own_schema(node)
    assert schema is not None
    axis = int(optional(node, "axis", 1 if "axis" in schema.defaults else -2)) % x.static_rank()
    size, is_to_reals = (x.shape or ())[axis], node["inverse"] and node["onesided"]
    length = optional(node, "dft_length", size and (2 * size - 2 if is_to_reals else size))
    if length is None:
        raise Decline("it is understood only for a fixed length")
    z = _transformed(b, moved(b, _numbers(b, x), axis, -1), int(length), node["onesided"], bool(node["inverse"]))
    z = moved(b, z, -1, axis)
    return b.op("tf.ExpandDims", z, -1) if is_to_reals else _as_pairs(b, z)


@define("STFT", "signal frame_step:index window frame_length:index", onesided=1)
def _stft(node: Node, b: Builder) -> Value:
    x, window = node.inputs[0], given(node, b, "window", node.inputs[0].dtype)
    length = int(optional(node, "frame_length", 0)) or (window.static_shape()[0] if window else x.static_shape()[1])
    z = _numbers(b, x) if x.rank == 3 else x
    parts = [b.op("tf.Real", z), b.op("tf.Imag", z)] if z.dtype.startswith("complex") else [z]
    parts = [framed(b, part, length, int(optional(node, "frame_step"))) for part in parts]
    parts = [b.op("tf.Mul", part, window) if window else part for part in parts]
    frames = b.op("tf.Complex", *parts) if len(parts) == 2 else parts[0]
    return _as_pairs(b, _transformed(b, frames, length, node["onesided"]))


@define("MelWeightMatrix", "bands:index dft_length:index sample_rate:index low high")
def _mel_weight_matrix(node: Node, b: Builder) -> Value:
    b.reserve([node["dft_length"] // 2 + 1, node["bands"]], "float64")
    return b.const(reference_values(node, [value.constant() for value in node.inputs])[0])
