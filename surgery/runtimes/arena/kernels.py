"""What each of TFLite Micro's reference kernels takes from the arena, on a 64-bit host. A 32-bit chip takes less."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .layout import Operator, aligned

# Bytes for an operator's options and its kernel's data: the growth of the real arena with each copy of the operator.
_OWN_DATA = {
    0: """BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CEIL COS DYNAMIC_UPDATE_SLICE EXP EXPAND_DIMS FILL FLOOR
       FLOOR_DIV FLOOR_MOD LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM NEG READ_VARIABLE REVERSE_V2 ROUND SIN
       SLICE SQRT SQUARE TRANSPOSE ZEROS_LIKE ADD_N LOG_SOFTMAX""",
    4: "ARG_MAX ARG_MIN CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SHAPE SPLIT SPLIT_V",
    8: "CAST PACK UNPACK",
    16: "ASSIGN_VARIABLE LOGISTIC RELU6 SELECT_V2 SPACE_TO_BATCH_ND TANH",
    20: "CALL_ONCE L2_NORMALIZATION",
    24: "IF WHILE",
    32: """ABS DEQUANTIZE EQUAL GATHER_ND GREATER GREATER_EQUAL HARD_SWISH LESS LESS_EQUAL NOT_EQUAL PRELU QUANTIZE RELU
        RSQRT""",
    36: "DEPTH_TO_SPACE DIV LEAKY_RELU MIRROR_PAD RESHAPE SPACE_TO_DEPTH SQUEEZE",
    40: "GATHER VAR_HANDLE",
    48: "EMBEDDING_LOOKUP",
    52: "MEAN MUL REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM",
    60: "SVDF",
    64: "PAD PADV2",
    68: "BATCH_MATMUL",
    72: "ADD AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D SUB",
    84: "SOFTMAX",
    88: "CONCATENATION",
    108: "CONV_2D DEPTHWISE_CONV_2D",
    112: "FULLY_CONNECTED SQUARED_DIFFERENCE",
    116: "TRANSPOSE_CONV",
    120: "STRIDED_SLICE",
    256: "ELU",
    704: "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
OWN_DATA = {name: count for count, names in _OWN_DATA.items() for name in names.split()}
_RESCALING = 48  # what a kernel keeps to rescale integers
_SOFTMAX_TABLE = 2 * 513
_TRANSPOSED_COPY = 32 + 32  # a tensor's record and its shape
_OLD_RECORD, _OLD_LSTM_RECORD = 32, 512


class Needs(NamedTuple):
    """`kept` bytes are the operator's for good. Each buffer of `scratch` is its own only while it runs.

    While the model loads, a kernel opens a full record of each operand, and `reopens` them this often.
    """

    kept: int = 0
    scratch: tuple[int, ...] = ()
    reopens: int = 0


Kernels = Mapping[str, Callable[[Operator], Needs]]


def is_integer(op: Operator) -> bool:
    return op.outputs[0].dtype in ("int8", "int16")


def _multipliers(channels: int) -> int:
    """A multiplier and a shift for each channel."""
    return 2 * aligned(4 * channels)


def _unpacked_weights(op: Operator) -> tuple[int, ...]:
    return (op.inputs[1].size,) if op.inputs[1].dtype == "int4" else ()


def _convolution(op: Operator) -> Needs:
    return Needs(_multipliers(op.outputs[0].shape[-1]), _unpacked_weights(op), reopens=1)


def _fully_connected(op: Operator) -> Needs:
    scales = op.inputs[1].scales
    return Needs(_multipliers(scales) if scales > 1 else 0, _unpacked_weights(op))


def _transpose_conv(op: Operator) -> Needs:
    """Integers are summed in a buffer of four times their width."""
    result, bias = op.outputs[0], op.inputs.get(3)
    widened_bias = (8 * bias.size,) if bias and bias.dtype == "int16" else ()
    return Needs(_multipliers(result.shape[-1]), (*widened_bias, 4 * result.bytes) if is_integer(op) else (), 1)


def _batch_matmul(op: Operator) -> Needs:
    """It keeps room for a transposed copy of each operand that is not already in the order that it wants."""
    copied = [op.inputs[0]] * bool(op.options["adj_x"]) + [op.inputs[1]] * (not op.options["adj_y"])
    return Needs(32 * is_integer(op) + sum(_TRANSPOSED_COPY + aligned(tensor.bytes) for tensor in copied))


def _reduction(op: Operator) -> Needs:
    sums = (4 * op.outputs[0].size,) if is_integer(op) and op.name in ("MEAN", "SUM") else ()
    return Needs(0, (*sums, 4 * len(op.inputs[0].shape), 4 * op.inputs[1].size))


def _svdf(op: Operator) -> Needs:
    features = 4 * op.inputs[0].shape[0] * op.inputs[1].shape[0]
    return Needs(0, (features, 4 * op.outputs[0].size) if is_integer(op) else (features,))


REFERENCE: Kernels = {
    "ADD_N": lambda op: Needs(_RESCALING * is_integer(op), (8 * len(op.inputs),)),
    "BATCH_MATMUL": _batch_matmul,
    "FULLY_CONNECTED": _fully_connected,
    "MIRROR_PAD": lambda op: Needs(0, (4 * len(op.inputs[0].shape),) * 2),
    "SOFTMAX": lambda op: Needs(2 * aligned(_SOFTMAX_TABLE) * (op.inputs[0].dtype == "int16")),
    "SVDF": _svdf,
    "TRANSPOSE_CONV": _transpose_conv,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda op: Needs(0, (op.inputs[19].bytes,) * 4),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    **dict.fromkeys(("CUMSUM", "LOG_SOFTMAX"), lambda op: Needs(_RESCALING * is_integer(op))),
    **dict.fromkeys(("MEAN", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN", "SUM"), _reduction),
}


def _old_lstm(op: Operator) -> Needs:
    """The integer kernel keeps eight vectors of summed weights, and has two more buffers."""
    if not is_integer(op):
        return Needs(_OLD_LSTM_RECORD, reopens=1)
    return Needs(_OLD_LSTM_RECORD + 8 * aligned(op.inputs[12].bytes), (op.inputs[19].size, 4 * op.inputs[19].size), 3)


# What the libraries of 2022 and 2023 take on top: an upper bound, from TensorFlowLite_ESP32 and Chirale_TensorFlowLite.
OLD_LIBRARIES: Kernels = {
    **dict.fromkeys(OWN_DATA, lambda op: Needs(_OLD_RECORD)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _old_lstm,
}


def needs_of(op: Operator, builds: Sequence[Kernels]) -> Needs:
    """What an operator takes: its reference kernel's needs, and what a chip or a library asks for on top."""
    parts = [kernels[op.name](op) for kernels in (REFERENCE, *builds) if op.name in kernels]
    kept = OWN_DATA.get(op.name, 0) + sum(part.kept for part in parts)
    scratch = tuple(size for part in parts for size in part.scratch if size > 0)
    return Needs(kept, scratch, sum(part.reopens for part in parts))
