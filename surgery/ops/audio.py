"""TensorFlow's two front ends for speech."""

from __future__ import annotations

import math

import numpy as np

from ..errors import Decline
from ..ir import Array, Builder, Node, Type, Value
from .declare import composite
from .sizes import shape_of_rank

_LEAST_ENERGY = 1e-12


def framed(b: Builder, rows: Value, width: int, stride: int) -> Value:
    """The windows of each row, as [rows, windows, width]. Whole blocks are gathered, which keeps the indices few."""
    block, (count, length) = math.gcd(width, stride), shape_of_rank(rows, 2)
    sizes = b.op("tf.Shape", rows)
    height, blocks = (
        b.op("tf.GatherV2", sizes, at, 0) if n is None else b.const(n) for at, n in enumerate((count, length))
    )
    blocks = b.op("tf.FloorDiv", blocks, block)
    if block > 1 and (length is None or length % block):
        rows = b.op("tf.Slice", rows, [0, 0], b.vector([-1, b.op("tf.Mul", blocks, block)]))
    limit = b.op("tf.Maximum", b.op("tf.Sub", blocks, width // block - 1), 0)
    starts = b.op("tf.ExpandDims", b.op("tf.Range", 0, limit, stride // block), 1)
    indices = b.op("tf.Reshape", b.op("tf.Add", starts, b.arange(width // block)), [-1])
    picked = b.op("tf.GatherV2", b.op("tf.Reshape", rows, b.vector([height, blocks, block])), indices, 1)
    return b.op("tf.Reshape", picked, b.vector([height, -1, width]))


def _transform_length(node: Node) -> int:
    if node["window_size"] < 2 or node["stride"] < 1:
        raise ValueError("its window must hold two samples, and its stride one")
    return int(1 << (node["window_size"] - 1).bit_length())


def _infer_spectrogram(node: Node) -> Type:
    (samples, channels), bins = shape_of_rank(node.inputs[0], 2), _transform_length(node) // 2 + 1
    frames = None if samples is None else max(0, (samples - node["window_size"]) // node["stride"] + 1)
    return Type("float32", (channels, frames, bins))


@composite("tf.AudioSpectrogram", "input", {"magnitude_squared": False}, infer=_infer_spectrogram)
def _spectrogram(node: Node, b: Builder) -> Value:
    width = node["window_size"]
    frames = framed(b, b.transpose(node.inputs[0], [1, 0]), width, node["stride"])
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * b.arange(width) / width)
    spectrum = b.op("tf.RFFT", b.op("tf.Mul", frames, hann.astype(np.float32)), [_transform_length(node)])
    if not node["magnitude_squared"]:
        return b.op("tf.ComplexAbs", spectrum)
    return b.op("tf.Add", *(b.op("tf.Square", b.op(part, spectrum)) for part in ("tf.Real", "tf.Imag")))


def _mel_weights(node: Node, b: Builder, bins: int, rate: int) -> Array:
    """Triangles that are evenly spaced on the mel scale. The bins nearest to the lower limit are left out."""
    low, high, count = node["lower_frequency_limit"], node["upper_frequency_limit"], node["filterbank_channel_count"]
    b.reserve([bins, count], "float64")
    step, positions = rate / 2 / (bins - 1), np.arange(bins)
    mels = np.log1p(positions * step / 700)
    centres, spacing = np.linspace(math.log1p(low / 700), math.log1p(high / 700), count + 2, retstep=True)
    is_used = (positions >= int(1.5 + low / step)) & (positions <= int(high / step))
    if int(high / step) >= bins:
        raise Decline("its upper frequency limit is above what the sample rate can hold")
    return np.maximum(0, 1 - abs(mels[:, None] - centres[1:-1]) / spacing) * is_used[:, None]


def _infer_mfcc(node: Node) -> Type:
    return Type("float32", (*shape_of_rank(node.inputs[0], 3)[:2], node["dct_coefficient_count"]))


MFCC_DEFAULTS = {
    "upper_frequency_limit": 4000.0,
    "lower_frequency_limit": 20.0,
    "filterbank_channel_count": 40,
    "dct_coefficient_count": 13,
}


@composite("tf.Mfcc", "spectrogram sample_rate:index", MFCC_DEFAULTS, infer=_infer_mfcc)
def _mfcc(node: Node, b: Builder) -> Value:
    (x, rate), bands, count = node.inputs, node["filterbank_channel_count"], node["dct_coefficient_count"]
    bins = shape_of_rank(x, 3)[2]
    if rate.const is None or bins is None:
        raise Decline(
            "its sample rate and number of frequencies must be fixed; give a rate that is an input with --set"
        )
    weights = _mel_weights(node, b, bins, rate.const.item()).astype(np.float32)
    energies = b.op("tf.MatMul", b.op("tf.Sqrt", b.as_rows(x, bins)), weights)
    cosines = np.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, b.arange(count)))
    logarithms = b.op("tf.Log", b.op("tf.Maximum", energies, _LEAST_ENERGY))
    return b.from_rows(b.op("tf.MatMul", logarithms, cosines.astype(np.float32)), x, count)
