"""The builtins that are one hub op under another name. Both directions are made from these rows."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from ...ops.slicing import MASKS
from ...ops.traits import FusesActivation


class Kind(Enum):
    """What a builtin does with quantized data."""

    ELEMENTWISE = "computes on real values, one position at a time"
    COMPUTES = "computes on real values"
    MOVES = "copies stored values"
    INSPECTS = "gives the same result from stored values as from real ones"


class Counterpart(NamedTuple):
    """Both ops take `operands`. `options` holds the builtin's defaults; `renamed`, the hub's name for an option."""

    builtin: str
    hub: str
    operands: str
    kind: Kind
    options: Mapping[str, Any]
    renamed: Mapping[str, str]


def _rows(
    kind: Kind, operands: str, options: Mapping[str, Any] | None = None, renamed: Mapping[str, str] | None = None,
    **pairs: str,
) -> list[Counterpart]:  # fmt: skip
    return [
        Counterpart(f"tfl.{builtin}", f"tf.{hub}", operands, kind, options or {}, renamed or {})
        for builtin, hub in pairs.items()
    ]


ACTIVATION = FusesActivation.OPTION
FUSES = {ACTIVATION: "NONE"}
_RESIZE = {"align_corners": False, "half_pixel_centers": False}
_FAKE_QUANT = {"min": 0.0, "max": 0.0, "num_bits": 0, "narrow_range": False}
_LRN = {"radius": 0, "bias": 0.0, "alpha": 0.0, "beta": 0.0}

# fmt: off
COUNTERPARTS = [
    *_rows(
        Kind.ELEMENTWISE, "x",
        ABS="Abs", CEIL="Ceil", COS="Cos", ELU="Elu", EXP="Exp", FLOOR="Floor", LOG="Log", LOGICAL_NOT="LogicalNot",
        LOGISTIC="Sigmoid", NEG="Neg", RELU="Relu", RELU6="Relu6", ROUND="Round", RSQRT="Rsqrt", SIGN="Sign",
        SIN="Sin", SQRT="Sqrt", SQUARE="Square", TANH="Tanh", REAL="Real", IMAG="Imag", COMPLEX_ABS="ComplexAbs",
    ),
    *_rows(Kind.ELEMENTWISE, "x", {"alpha": 0.0}, LEAKY_RELU="LeakyRelu"),
    *_rows(Kind.ELEMENTWISE, "x y", FUSES, ADD="Add", SUB="Sub", MUL="Mul", DIV="RealDiv"),
    *_rows(
        Kind.ELEMENTWISE, "x y",
        ATAN2="Atan2", FLOOR_DIV="FloorDiv", FLOOR_MOD="FloorMod", MAXIMUM="Maximum", MINIMUM="Minimum", POW="Pow",
        SQUARED_DIFFERENCE="SquaredDifference", EQUAL="Equal", NOT_EQUAL="NotEqual", GREATER="Greater",
        GREATER_EQUAL="GreaterEqual", LESS="Less", LESS_EQUAL="LessEqual", LOGICAL_AND="LogicalAnd",
        LOGICAL_OR="LogicalOr", BITWISE_XOR="BitwiseXor", RIGHT_SHIFT="RightShift",
    ),
    *_rows(Kind.ELEMENTWISE, "*inputs", ADD_N="AddN"),
    *_rows(Kind.COMPUTES, "x", LOG_SOFTMAX="LogSoftmax"),
    *_rows(Kind.COMPUTES, "x", _LRN, {"radius": "depth_radius"}, LOCAL_RESPONSE_NORMALIZATION="LRN"),
    *_rows(
        Kind.COMPUTES, "input axis:index", {"keep_dims": False},
        MEAN="Mean", SUM="Sum", REDUCE_PROD="Prod", REDUCE_MAX="Max", REDUCE_MIN="Min", REDUCE_ANY="Any",
        REDUCE_ALL="All",
    ),
    *_rows(Kind.COMPUTES, "input axis:index", {"exclusive": False, "reverse": False}, CUMSUM="Cumsum"),
    *_rows(Kind.COMPUTES, "input size:index", _RESIZE, RESIZE_BILINEAR="ResizeBilinear"),
    *_rows(Kind.COMPUTES, "start limit delta", RANGE="Range"),
    *_rows(Kind.COMPUTES, "positions:index updates shape:index", SCATTER_ND="ScatterNd"),
    *_rows(Kind.COMPUTES, "input segments:index", SEGMENT_SUM="SegmentSum"),
    *_rows(
        Kind.COMPUTES, "input segments:index count:index",
        UNSORTED_SEGMENT_SUM="UnsortedSegmentSum", UNSORTED_SEGMENT_PROD="UnsortedSegmentProd",
        UNSORTED_SEGMENT_MAX="UnsortedSegmentMax", UNSORTED_SEGMENT_MIN="UnsortedSegmentMin",
    ),
    *_rows(Kind.COMPUTES, "input fft_length:index", RFFT2D="RFFT2D"),
    *_rows(Kind.COMPUTES, "x", MATRIX_DIAG="MatrixDiag"),
    *_rows(Kind.COMPUTES, "input diagonal", MATRIX_SET_DIAG="MatrixSetDiag"),
    *_rows(Kind.COMPUTES, "condition:condition", WHERE="Where"),
    *_rows(Kind.COMPUTES, "indices shape values default", {"validate_indices": False}, SPARSE_TO_DENSE="SparseToDense"),
    *_rows(Kind.ELEMENTWISE, "x", _FAKE_QUANT, FAKE_QUANT="FakeQuantWithMinMaxArgs"),
    *_rows(Kind.INSPECTS, "x", {"idx_out_type": "int32"}, {"idx_out_type": "out_idx"}, UNIQUE="Unique"),
    *_rows(Kind.COMPUTES, "x", ZEROS_LIKE="ZerosLike"),
    *_rows(Kind.INSPECTS, "x", CAST="Cast", BITCAST="Bitcast", RANK="Rank"),
    *_rows(Kind.INSPECTS, "input", {"out_type": "int32"}, SHAPE="Shape"),
    *_rows(Kind.INSPECTS, "s0 s1", BROADCAST_ARGS="BroadcastArgs"),
    *_rows(Kind.INSPECTS, "input axis:index", {"output_type": "int64"}, ARG_MAX="ArgMax", ARG_MIN="ArgMin"),
    *_rows(Kind.INSPECTS, "input k:index", TOPK_V2="TopKV2"),
    *_rows(Kind.MOVES, "input shape:index", RESHAPE="Reshape", BROADCAST_TO="BroadcastTo"),
    *_rows(Kind.MOVES, "input axis:index", EXPAND_DIMS="ExpandDims", REVERSE_V2="ReverseV2"),
    *_rows(Kind.MOVES, "input", {"squeeze_dims": ()}, SQUEEZE="Squeeze"),
    *_rows(Kind.MOVES, "input perm:index", TRANSPOSE="Transpose"),
    *_rows(Kind.MOVES, "input multiples:index", TILE="Tile"),
    *_rows(Kind.MOVES, "dims:index value", FILL="Fill"),
    *_rows(Kind.MOVES, "*values", {"axis": 0}, PACK="Pack"),
    *_rows(Kind.MOVES, "input", {"axis": 0}, UNPACK="Unpack"),
    *_rows(Kind.MOVES, "axis:index input", SPLIT="Split"),
    *_rows(Kind.MOVES, "input sizes:index axis:index", SPLIT_V="SplitV"),
    *_rows(Kind.MOVES, "input begin:index size:index", SLICE="Slice"),
    *_rows(
        Kind.MOVES, "input begin:index end:index strides:index", dict.fromkeys(MASKS, 0), STRIDED_SLICE="StridedSlice"
    ),
    *_rows(Kind.MOVES, "input update indices:index", DYNAMIC_UPDATE_SLICE="XlaDynamicUpdateSlice"),
    *_rows(Kind.MOVES, "input paddings:index", PAD="Pad"),
    *_rows(Kind.MOVES, "input paddings:index constant_values", PADV2="PadV2"),
    *_rows(Kind.MOVES, "input paddings:index", {"mode": "REFLECT"}, MIRROR_PAD="MirrorPad"),
    *_rows(Kind.MOVES, "input indices:index", GATHER_ND="GatherNd"),
    *_rows(Kind.MOVES, "indices:index depth:index on_value off_value", {"axis": 0}, ONE_HOT="OneHot"),
    *_rows(Kind.MOVES, "condition:condition t e", SELECT="Select", SELECT_V2="SelectV2"),
    *_rows(Kind.MOVES, "input indices:index", {"seq_dim": 0, "batch_dim": 0}, REVERSE_SEQUENCE="ReverseSequence"),
    *_rows(Kind.MOVES, "input", {"block_size": 0}, SPACE_TO_DEPTH="SpaceToDepth", DEPTH_TO_SPACE="DepthToSpace"),
    *_rows(Kind.MOVES, "input block_shape:index paddings:index", SPACE_TO_BATCH_ND="SpaceToBatchND"),
    *_rows(Kind.MOVES, "input block_shape:index crops:index", BATCH_TO_SPACE_ND="BatchToSpaceND"),
    *_rows(Kind.MOVES, "input size:index", _RESIZE, RESIZE_NEAREST_NEIGHBOR="ResizeNearestNeighbor"),
]
# fmt: on

BY_HUB = {row.hub: row for row in COUNTERPARTS}

# The hub op of every builtin that has one, whether or not their operands agree.
HUB_OPS = {row.builtin: row.hub for row in COUNTERPARTS} | {
    "tfl.AVERAGE_POOL_2D": "tf.AvgPool", "tfl.BATCH_MATMUL": "tf.BatchMatMulV2", "tfl.CONCATENATION": "tf.ConcatV2",
    "tfl.CONV_2D": "tf.Conv2D", "tfl.CONV_3D": "tf.Conv3D", "tfl.CONV_3D_TRANSPOSE": "tf.Conv3DBackpropInputV2",
    "tfl.DEPTHWISE_CONV_2D": "tf.DepthwiseConv2dNative", "tfl.FULLY_CONNECTED": "tf.MatMul",
    "tfl.GATHER": "tf.GatherV2", "tfl.GELU": "nn.Gelu", "tfl.HARD_SWISH": "nn.HardSwish",
    "tfl.L2_NORMALIZATION": "nn.L2Normalize", "tfl.MAX_POOL_2D": "tf.MaxPool", "tfl.PRELU": "nn.PRelu",
    "tfl.SOFTMAX": "tf.Softmax", "tfl.TRANSPOSE_CONV": "tf.Conv2DBackpropInput",
}  # fmt: skip

# The hub's attribute for the type of a result, which a .tflite gives by the result's own tensor.
RESULT_TYPES = {
    "tf.Cast": "DstT",
    "tf.Bitcast": "type",
    "tf.Shape": "out_type",
    "tf.ArgMax": "output_type",
    "tf.ArgMin": "output_type",
    "tf.TopKV2": "index_type",
}

# The builtin's option and the hub's attribute for the number of results.
RESULT_COUNTS = {"tf.Unpack": ("num", "num"), "tf.Split": ("num_splits", "num_split")}
RESULT_COUNTS["tf.SplitV"] = RESULT_COUNTS["tf.Split"]
