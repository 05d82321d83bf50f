"""What the optimized kernels of a chip ask of the arena, on top of the reference kernels.

The formulas are those of ESP-NN d45b843 and CMSIS-NN 99f736a6. Only integer kernels are optimized.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...errors import UsageError, did_you_mean
from .kernels import Kernels, Needs, is_integer
from .layout import Operator, aligned

_LARGER_RECORD = 32  # an optimized kernel's own data holds the reference kernel's, and a few numbers more


class _Axis(NamedTuple):
    """One spatial axis of a convolution. `pad` is the padding before the first element."""

    length: int
    taps: int
    stride: int
    positions: int
    pad: int

    @property
    def overhang(self) -> int:
        """How far ESP-NN reckons that the windows reach past the end."""
        return self.positions * self.stride + self.taps - 1 - self.length


class _Convolution(NamedTuple):
    rows: _Axis
    columns: _Axis
    depth: int
    channels: int

    @classmethod
    def of(cls, op: Operator) -> _Convolution:
        x, weights, result = op.inputs[0].shape, op.inputs[1].shape, op.outputs[0].shape

        def axis(at: int, letter: str) -> _Axis:
            stride, dilation = op.options[f"stride_{letter}"], op.options[f"dilation_{letter}_factor"]
            reach = (result[at] - 1) * stride + (weights[at] - 1) * dilation + 1
            return _Axis(x[at], weights[at], stride, result[at], max(reach - x[at], 0) // 2)

        return cls(axis(1, "h"), axis(2, "w"), x[3], result[3])

    @property
    def taps(self) -> int:
        return self.rows.taps * self.columns.taps

    @property
    def pixels(self) -> int:
        return self.rows.length * self.columns.length

    @property
    def is_padded(self) -> bool:
        return bool(self.rows.pad or self.columns.pad)

    def padded_pixels(self, growth: Callable[[_Axis], int]) -> int:
        return (self.rows.length + growth(self.rows)) * (self.columns.length + growth(self.columns))


def _s3_convolution(conv: _Convolution) -> int:
    """Aligned copies of the weights and of the padded input, and 64 bytes of margin."""
    rows, columns, depth, channels = conv
    if conv.taps == 1 and rows.stride == columns.stride == 1:
        wide = aligned(depth, 8)
        return conv.pixels * wide * (wide != depth) + wide * channels + 16 * wide * (conv.pixels >= 8) + 64
    row, window = columns.taps * depth, conv.taps * depth
    if row < 16 <= window:
        return 4 * channels + (channels + 1) * aligned(window) + 32 + 64
    padded = conv.padded_pixels(lambda axis: 2 * axis.pad) if conv.is_padded else 0
    extended = conv.padded_pixels(lambda axis: max(axis.overhang, 0)) if max(rows.overhang, columns.overhang) > 0 else 0
    return (padded + extended) * depth + (conv.taps * aligned(depth) + aligned(row) * rows.taps + 4) * channels + 64


def _s3_depthwise(conv: _Convolution) -> int:
    """A padded copy of the input, or copies of it and of the weights in 16 bits. A large one is done in strips."""
    rows, columns, depth, channels = conv
    weights, results = conv.taps * channels, rows.positions * columns.positions
    in_16_bits = 2 * (weights + conv.pixels * depth) + 32
    if channels != depth or depth <= 3:
        return in_16_bits if channels // depth % 4 == 0 else 32
    if depth % 8:
        wide = aligned(depth, 8)
        return 2 * wide * (conv.taps + conv.pixels) + aligned(results * wide) + 12 * wide + 16
    if (rows.taps, columns.taps) != (3, 3):
        return in_16_bits if in_16_bits <= 48 * 1024 + 32 else 2 * (weights + columns.length * rows.taps * depth) + 32
    if depth == 8:
        return in_16_bits
    if depth % 16:
        return (9 + conv.padded_pixels(lambda axis: 2 * axis.pad + max(axis.overhang, 0)) + results) * aligned(
            depth
        ) + 64
    height, width = (axis.length + (2 * axis.pad if conv.is_padded else axis.overhang) for axis in (rows, columns))
    if (height, width) == (rows.length, columns.length):
        return weights + 16
    return weights + (height if height * width * depth <= 40 * 1024 else 3) * width * depth + 16


def _esp(scratch: Callable[[Operator], int] = lambda op: 0) -> Callable[[Operator], Needs]:
    return lambda op: Needs(_LARGER_RECORD, (scratch(op),) if op.inputs[0].dtype == "int8" else ())


def _esp_softmax(op: Operator) -> int:
    return 4 * max(op.inputs[0].shape[1:2], default=1)


_ESP32: Kernels = {"CONV_2D": _esp(), "DEPTHWISE_CONV_2D": _esp(), "SOFTMAX": _esp(_esp_softmax)}
_ESP32_S3: Kernels = {
    **_ESP32,
    "CONV_2D": _esp(lambda op: _s3_convolution(_Convolution.of(op))),
    "DEPTHWISE_CONV_2D": _esp(lambda op: _s3_depthwise(_Convolution.of(op))),
}

# Cortex-M cores differ: each figure is the larger of those with the DSP extension (M4, M7, M33) and Helium (M55, M85).
_HELIUM_BLOCK = 124


def _cmsis_windows(op: Operator, depth: int) -> int:
    """Room for four windows of the input."""
    _, rows, columns, _ = op.inputs[1].shape
    return 4 * aligned(rows * columns * depth * op.outputs[0].item_size)


def _cmsis_depthwise(op: Operator) -> int:
    conv = _Convolution.of(op)
    if op.inputs[0].dtype == "int16":
        return 0
    as_convolution = _cmsis_windows(op, 1) + op.inputs[1].size if conv.depth == 1 else 0
    return max(as_convolution, conv.taps * max(2 * conv.depth, 4 * _HELIUM_BLOCK) * (conv.depth == conv.channels))


def _cmsis_transpose_conv(op: Operator) -> int:
    """The reference kernel's sums already cover the rolling buffer; a deep input runs as a convolution instead."""
    depth = op.inputs[2].shape[3]
    return aligned(op.inputs[1].size) + _cmsis_windows(op, depth) if depth > 16 else 0


def _cmsis_lstm(op: Operator) -> Needs:
    """Eight vectors of summed weights, as wide as the bias, and a second record of the options."""
    return Needs(512 + 8 * aligned(op.inputs[12].bytes) * is_integer(op))


def _cmsis(scratch: Callable[[Operator], int]) -> Callable[[Operator], Needs]:
    return lambda op: Needs(_LARGER_RECORD, (scratch(op),) if is_integer(op) else ())


_CORTEX_M: Kernels = {
    "AVERAGE_POOL_2D": _cmsis(lambda op: 4 * op.outputs[0].shape[-1]),
    "BATCH_MATMUL": _cmsis(lambda op: 4 * op.outputs[0].shape[-1]),
    "CONV_2D": _cmsis(lambda op: _cmsis_windows(op, op.inputs[0].shape[3])),
    "DEPTHWISE_CONV_2D": _cmsis(_cmsis_depthwise),
    "FULLY_CONNECTED": _cmsis(lambda op: 8 * op.outputs[0].shape[-1]),
    "SVDF": _cmsis(lambda op: 4 * op.inputs[1].shape[0]),
    "TRANSPOSE_CONV": _cmsis(_cmsis_transpose_conv),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _cmsis_lstm,
}

CHIPS = {"esp32": _ESP32, "esp32-s3": _ESP32_S3, "cortex-m": _CORTEX_M}


def kernels_of(chip: str | None) -> Kernels:
    if chip is not None and chip not in CHIPS:
        raise UsageError(f"there is no chip '{chip}'; choose from {', '.join(CHIPS)}.{did_you_mean(chip, CHIPS)}")
    return CHIPS[chip] if chip else {}
