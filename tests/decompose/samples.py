"""Small models of each op. The first sample of an op stands for it in docs/ops.md; the rest are its harder forms."""

from typing import NamedTuple

import numpy as np

from surgery.ir import Type, numpy_dtype
from surgery.testing import boolean, f16, f32, f64, i8, i16, i32, i64, one_op, u8, weights


class Within(NamedTuple):
    """An input whose values lie from `low` to `high`."""

    type: Type
    low: float
    high: float


class Sample(NamedTuple):
    op: str
    operands: tuple
    attrs: dict

    def model(self):
        return one_op(self.op, *[x.type if isinstance(x, Within) else x for x in self.operands], **self.attrs)

    def inputs(self, batch=2):
        rng = np.random.default_rng(0)
        ranges = [Within(x, 0 if x.dtype[0] == "u" else -3, 3) if isinstance(x, Type) else x for x in self.operands]
        return [_draw(rng, batch, *x) for x in ranges if isinstance(x, Within)]


def _draw(rng, batch, type, low, high):
    shape = [batch if size is None else size for size in type.shape]
    if type.dtype == "bool":
        return np.asarray(rng.random(shape) < 0.6)
    values = rng.uniform(low, high, shape) if type.dtype.startswith("float") else rng.integers(low, high + 1, shape)
    return np.asarray(values, numpy_dtype(type.dtype))


def ints(*items, dtype=np.int32):
    return np.array(items, dtype)


FAMILIES = {}


def family(title):
    FAMILIES[title] = []


def add(ops, *operands, **attrs):
    for op in ops.split():
        list(FAMILIES.values())[-1].append(Sample(op if "." in op else f"tf.{op}", operands, attrs))


X, ROW, IMAGE, VOLUME = f32(2, 3, 4), f32(4), f32(1, 6, 8, 4), f32(1, 4, 5, 6, 2)
DEEP, BATCH, SCALAR = f32(2, 3, 2, 2, 3, 2), f32(None, 3, 4), np.float32
POSITIVE, UNIT = Within(X, 0.1, 9), Within(X, -0.95, 0.95)
WHOLE, COUNTS, FLAGS = Within(i32(2, 3, 4), -20, 20), Within(i32(2, 3, 4), 1, 5), boolean(2, 3, 4)
QUANTIZED = Within(i8(2, 3, 4, scale=0.1, zero_point=3), -100, 100)
QUANTIZED_IMAGE = Within(i8(1, 6, 8, 4, scale=0.1, zero_point=3), -100, 100)

family("Arithmetic")
add("Abs Ceil Floor Neg Rint Round Sign Square", X)
add("Inv Reciprocal Rsqrt Sqrt", POSITIVE)
add("Add AddN Maximum Minimum Mul MulNoNan SquaredDifference Sub", X, X)
add("Div DivNoNan FloorDiv FloorMod Mod RealDiv TruncateDiv", X, POSITIVE)
add("BiasAdd", X, weights(4))
add("ClipByValue", X, -0.5, 2.0)
add("Pow", POSITIVE, X)
add("Add Maximum Minimum Mul RealDiv Sub", X, weights(4))
add("Maximum Minimum Sub", weights(3, 1), X)
add("Maximum Minimum", X, ROW)
add("Maximum Minimum", BATCH, 1.5)
add("Maximum Minimum", X, -1.5)
add("Maximum Minimum", X, 0.0)
add("Add Maximum Mul Sub", DEEP, f32(3, 2))
add("Add Mul", f32(2, 1, 3, 1, 2), f32(1, 2, 3, 2, 2))
add("Abs Neg Sign Square Round", WHOLE)
add("Add Maximum Minimum Mul Pow SquaredDifference Sub", WHOLE, COUNTS)
add("Div FloorDiv FloorMod Mod TruncateDiv", WHOLE, ints(3, -3, 7, -1))
add("FloorDiv FloorMod Mod", X, -0.5)
add("Abs Neg Square", i64(2, 3))
add("Add Maximum Mul Sub", Within(u8(2, 3), 5, 15), Within(u8(2, 3), 0, 5))
add("Add Maximum Mul Sub", i16(2, 3), i16(3))
add("Add Minimum Mul Sub", f64(2, 3), f64(3))
add("Add Mul", f16(2, 3), f16(3))
for power in (0.0, 2.0, 3.0, 7.0, -2.0):
    add("Pow", X, power)
for power in (0.5, -0.5, 1.5, 0.3, -0.75):
    add("Pow", POSITIVE, power)
add("Pow", np.float32(2), X)
add("Pow", X, np.array([1, 2, 3, 0], np.float32))

family("Functions")
add("Acos Asin Atanh", UNIT)
add("Asinh Atan Cos Cosh Erf Erfc Exp Expm1 IsFinite IsInf IsNan Sin Sinh", X)
add("Log Log1p", POSITIVE)
add("Tan", UNIT)
add("Atan2", X, X)
add("Atan2", BATCH, ROW)
add("Asinh Atan Erf Erfc", BATCH)
add("Erf Exp Sin", f64(2, 3))

family("Activations")
add("Elu LogSoftmax Relu Relu6 Selu Sigmoid Softmax Softplus Softsign Tanh", X)
add("LeakyRelu", X, alpha=0.1)
add("LeakyRelu", X, alpha=1.5)
add("Relu6", Within(X, -9, 9))
add("LogSoftmax Softmax", IMAGE)
add("Relu Softmax Tanh", DEEP)
add("Softmax", ROW)
add("Relu", WHOLE)

family("Logic")
add("Equal Greater GreaterEqual Less LessEqual NotEqual", X, ROW)
add("Equal Greater GreaterEqual Less LessEqual NotEqual", COUNTS, COUNTS)
add("Equal Less", u8(2, 3), u8(3))
add("LogicalAnd LogicalOr Equal", FLAGS, FLAGS)
add("LogicalNot Where", FLAGS)
add("Select SelectV2", FLAGS, X, X)
add("Select", boolean(2), X, X)
add("SelectV2", boolean(3, 1), X, 0.5)
add("SelectV2", boolean(None, 3, 1), BATCH, ROW)
add("SelectV2", np.array([True, False, True, True]), X, X)
add("SelectV2", FLAGS, WHOLE, WHOLE)
add("SelectV2", FLAGS, FLAGS, FLAGS)
add("SelectV2", FLAGS, QUANTIZED, QUANTIZED)

family("Reductions")
add("All Any", FLAGS, [2])
add("Max Mean Min Prod Sum", X, [1])
add("ArgMax ArgMin", X, -1, output_type="int32")
add("Cumprod Cumsum", X, 1)
add("L2Loss", X)
add("TopKV2", f32(2, 7), 3)
add("Max Mean Min Prod Sum", X, [0, -1], keep_dims=True)
add("Max Mean Sum", IMAGE, [1, 2])
add("Max Mean Prod Sum", f32(None, 7), [-1], keep_dims=True)
add("Max Mean Sum", DEEP, [1, 2, 4])
add("Max Mean Min Prod Sum", COUNTS, [2])
add("Max", QUANTIZED, [1])
add("Mean", Within(u8(3, 9, 5), 100, 255), [0, 2])
add("ArgMax ArgMin", COUNTS, 1, output_type="int32")
add("ArgMax", X, 1)
add("ArgMax", DEEP, 1, output_type="int32")
add("Cumprod Cumsum", f32(2, 7), -1, exclusive=True, reverse=True)
add("Cumsum", COUNTS, 0, exclusive=True)
add("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum", f32(6, 3), Within(i32(6), -1, 3), 5)
add("UnsortedSegmentMin UnsortedSegmentSum", X, Within(i32(2, 3), 0, 3), 4)
add("UnsortedSegmentMax UnsortedSegmentSum", Within(i32(6), -20, 20), Within(i32(6), 0, 2), 3)
add("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", f32(5, 3), [0, 0, 2, 2, 3])
add("SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum", f32(5, 3), Within(i32(4), 0, 4), [0, 0, 2, 2])

family("Shapes")
add("BroadcastArgs", Within(i32(2), 3, 3), ints(2, 1, 3))
add("BroadcastTo", f32(3, 1), [2, 3, 4])
add("Cast", WHOLE, DstT="float32")
add("EnsureShape", X, shape=(2, 3, 4))
add("ExpandDims", X, 1)
add("Fill", [2, 3], f32())
add("OnesLike Rank Shape ShapeN Size ZerosLike", X)
add("Range", Within(i32(), 0, 2), Within(i32(), 4, 6), np.int32(1))
add("Reshape", X, [4, -1])
add("Squeeze", f32(2, 1, 4), squeeze_dims=[1])
add("BroadcastTo", weights(8), [40, 50, 8])
add("BroadcastTo", Within(i8(3, 1, scale=0.5), -9, 9), [2, 3, 40])
add("OnesLike Size ZerosLike", BATCH)
add("ExpandDims", f32(None, None), -1)
add("Reshape", WHOLE, [4, -1])
add("Reshape", FLAGS, [4, -1])
for source, result in [(X, "int32"), (X, "bool"), (FLAGS, "float32"), (FLAGS, "int32"), (i16(3), "float32")]:
    add("Cast", source, DstT=result)

family("Moving data")
add("BatchToSpaceND", f32(4, 2, 3, 2), [2, 2], [[0, 0], [0, 0]])
add("ConcatV2", X, X, 1)
add("DepthToSpace SpaceToDepth", IMAGE, block_size=2)
add("ExtractImagePatches", IMAGE, ksizes=[1, 2, 3, 1], strides=[1, 2, 2, 1], rates=[1, 1, 1, 1], padding="SAME")
add("GatherV2", f32(5, 4), Within(i32(3), 0, 4), 0)
add("GatherNd", X, Within(i32(5, 2), 0, 1))
add("MatrixBandPart", X, np.array(1, np.int64), np.array(0, np.int64))
add("MirrorPad", X, [[0, 0], [1, 2], [2, 0]], mode="REFLECT")
add("OneHot", Within(i32(5), 0, 3), 4, SCALAR(1), SCALAR(0))
add("Pack", X, X, X, axis=1)
add("Pad", X, [[0, 0], [1, 2], [2, 0]])
add("PadV2", X, [[0, 0], [1, 2], [2, 0]], 1.5)
add("ReverseV2", X, [1])
add("ReverseSequence", X, Within(i32(2), 0, 3), seq_dim=1, batch_dim=0)
add("Roll", X, [1, -3], [1, 2])
add("ScatterNd", Within(i32(4, 1), 0, 2), f32(4, 3), [5, 3])
add("Slice", X, [0, 1, 1], [-1, 2, 2])
add("SpaceToBatchND", IMAGE, [2, 3], [[1, 1], [0, 1]])
add("Split", 2, X, num_split=2)
add("SplitV", X, [1, -1], 1, num_split=2)
add("StridedSlice", X, [0, 1, 0], [0, 2, 4], [1, 1, 2], begin_mask=1, end_mask=1, shrink_axis_mask=2)
add("TensorScatterUpdate", f32(5, 3), Within(i32(2, 1), 0, 4), f32(2, 3))
add("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub", X, Within(i32(4, 2), 0, 1), f32(4, 4))
add("Tile", X, [1, 2, 3])
add("Transpose", X, [2, 0, 1])
add("Unpack", X, axis=1, num=3)
add("XlaDynamicUpdateSlice", X, f32(2, 1, 4), Within(i32(3), -1, 3))
add("BatchToSpaceND", f32(6, 2, 3, 2), [2, 3], [[1, 0], [2, 1]])
add("BatchToSpaceND", f32(4, 3, 2), [2], [[0, 1]])
add("SpaceToBatchND", X, [2], [[0, 1]])
add("ConcatV2", *[f32(2, 1 + part % 3) for part in range(23)], -1)
add("ConcatV2", DEEP, DEEP, 3)
add("ExtractImagePatches", IMAGE, ksizes=[1, 3, 4, 1], strides=[1, 1, 1, 1], rates=[1, 2, 1, 1], padding="VALID")
add("GatherV2", X, [2, 0, 0, 1], 1)
add("GatherV2", X, [[3, 0], [1, 1]], -1)
add("GatherV2", X, 1, 1)
add("GatherV2", X, Within(i32(2, 2), 0, 2), 1)
add("GatherV2", X, Within(i32(2, 5), 0, 3), 2, batch_dims=1)
add("GatherV2", weights(9, 4), Within(i64(1, 5), 0, 8), 0)
add("GatherV2", WHOLE, Within(i32(2), 0, 2), 1)
add("GatherNd", X, [[1, 2], [0, 0]])
add("MatrixBandPart", BATCH, np.array(-1, np.int64), np.array(1, np.int64))
add("MirrorPad", IMAGE, [[0, 0], [2, 2], [1, 1], [0, 0]], mode="SYMMETRIC")
add("OneHot", Within(i32(2, 3), 0, 3), 4, SCALAR(2), SCALAR(-1), axis=1)
add("Pack", X, X, axis=-1)
add("Pack", IMAGE, IMAGE, axis=2)
add("Pad", f32(1, 40, 40, 32), [[0, 0], [1, 1], [1, 1], [0, 0]])
add("Pad", DEEP, [[0, 0], [1, 0], [0, 0], [0, 1], [0, 0], [1, 1]])
add("PadV2", BATCH, [[0, 0], [1, 0], [0, 1]], -2.0)
add("ReverseV2", X, [0, -1])
add("ReverseSequence", f32(4, 3, 2), Within(i64(2), 0, 4), seq_dim=0, batch_dim=2)
add("Roll", BATCH, Within(i32(1), -5, 5), [2])
add("ScatterNd", [[3, 0], [1, 2]], f32(2), [4, 3])
add("Slice", f32(5, 6), Within(i32(2), 0, 2), [2, 3])
add("Slice", DEEP, [0, 1, 0, 1, 1, 0], [2, 2, 2, 1, 2, 1])
add("Slice", f32(1, 80, 80, 6), [0, 0, 0, 1], [1, 80, 80, 3])
add("StridedSlice", X, [0, 0, -1], [0, 0, 0], [1, 1, -2], ellipsis_mask=1, new_axis_mask=2, end_mask=4)
add("StridedSlice", BATCH, [0, -1], [0, 0], [1, 1], begin_mask=1, end_mask=1, shrink_axis_mask=2)
add("StridedSlice", X, Within(i32(1), -2, 1), Within(i32(1), 2, 2), [1], shrink_axis_mask=1)
add("StridedSlice", DEEP, [0, 2, 0], [2, 0, 1], [1, -1, 1])
add("TensorScatterUpdate", X, [[1, 2], [0, 0]], f32(2, 4))
add("Tile", f32(None, 1, 4), [1, 21, 1])
add("Transpose", DEEP, [5, 1, 3, 0, 4, 2])
add("Transpose", f32(1, 3, 48, 48), [0, 2, 3, 1])
add("Transpose", f32(1, 48, 48, 3), [0, 3, 1, 2])
add("Transpose", IMAGE, [0, 2, 1, 3])
add("Transpose", f32(3, 1, 4), [1, 0, 2])
add("Unpack", BATCH, axis=-1, num=4)
add("Unpack", DEEP, axis=1, num=3)
add("XlaDynamicUpdateSlice", X, f32(1, 2, 2), Within(i32(3), -1, 3))
add("XlaDynamicUpdateSlice", X, f32(2, 2, 1), [0, 5, 1])
for data in (QUANTIZED, Within(u8(2, 3, 4, scale=0.1, zero_point=120), 0, 255), WHOLE, FLAGS):
    add("Unpack", data, axis=1, num=3)
    add("Pack", data, data, axis=1)
    add("Tile", data, [2, 1, 2])
    add("Transpose", data, [2, 0, 1])
    add("Pad", data, [[0, 0], [1, 0], [0, 1]])
    add("ReverseV2", data, [1])
add("DepthToSpace", QUANTIZED_IMAGE, block_size=2)

family("Layers")
ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]
add("AvgPool MaxPool", IMAGE, ksize=[1, 3, 3, 1], strides=TWOS, padding="SAME")
add("MaxPoolWithArgmax", IMAGE, ksize=[1, 3, 2, 1], strides=TWOS, padding="SAME", Targmax="int32")
add("AvgPool3D MaxPool3D", VOLUME, ksize=[1, 2, 3, 2, 1], strides=[1, 2, 2, 1, 1], padding="SAME")
add("BatchMatMulV2", X, f32(2, 4, 5))
add("BatchNormWithGlobalNormalization", IMAGE, weights(4), weights(4) ** 2, weights(4, seed=1), weights(4, seed=2),
    variance_epsilon=1e-3, scale_after_normalization=True)  # fmt: skip
add("Conv2D", IMAGE, weights(3, 3, 4, 5), strides=TWOS, padding="SAME")
add("Conv2DBackpropInput", [1, 12, 16, 3], weights(3, 3, 3, 4), IMAGE, strides=TWOS, padding="SAME")
add("Conv3D", VOLUME, weights(2, 3, 2, 2, 3), strides=[1, 2, 1, 2, 1], padding="SAME")
add("DepthwiseConv2dNative", IMAGE, weights(3, 3, 4, 2), strides=ONES, padding="SAME")
add("Dilation2D", IMAGE, weights(2, 3, 4), strides=ONES, rates=[1, 2, 1, 1], padding="SAME")
add("Einsum", X, weights(4, 2, 3), equation="abc,cde->abde")
add("FusedBatchNormV3", IMAGE, weights(4), weights(4, seed=1), weights(4, seed=2), weights(4) ** 2, is_training=False)
add("LRN", IMAGE, depth_radius=1, bias=2.0, alpha=0.1, beta=0.75)
add("MatMul", f32(3, 4), weights(4, 5))
add("ResizeBilinear ResizeNearestNeighbor", IMAGE, [12, 16], half_pixel_centers=True)
add("AvgPool MaxPool", IMAGE, ksize=[1, 6, 8, 1], strides=ONES, padding="VALID")
add("AvgPool MaxPool", IMAGE, ksize=[1, 1, 2, 2], strides=[1, 1, 2, 2], padding="VALID", data_format="NCHW")
add("MaxPool", IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
add("MaxPool", IMAGE, ksize=[1, 3, 3, 1], strides=TWOS, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 1, 1, 1, 0, 0])
add("MaxPool3D", f32(None, 4, 4, 4, 2), ksize=[1, 2, 2, 2, 1], strides=[1, 2, 2, 2, 1], padding="VALID")
add("BatchMatMulV2", BATCH, weights(4, 5))
add("AvgPool3D", f32(None, None, 4, 4, 2), ksize=[1, 2, 2, 2, 1], strides=[1, 2, 2, 2, 1], padding="SAME")
add("ExtractImagePatches", f32(None, None, None, 2), ksizes=[1, 2, 3, 1], strides=ONES, rates=TWOS, padding="SAME")
add("BatchMatMulV2", BATCH, BATCH, adj_y=True)
add("BatchMatMulV2", f32(2, 2, 4, 3), f32(1, 2, 4, 5), adj_x=True)
add("BatchMatMulV2", weights(5, 3), X)
add("Conv2D DepthwiseConv2dNative", IMAGE, weights(3, 2, 4, 2), strides=ONES, padding="SAME", dilations=[1, 2, 3, 1])
add("Conv2D", IMAGE, weights(3, 3, 2, 6), strides=ONES, padding="VALID")
add("Conv2D", IMAGE, weights(3, 3, 1, 8), strides=ONES, padding="VALID")
add("Conv2D", IMAGE, weights(3, 3, 6, 2), strides=[1, 1, 2, 2], padding="SAME", data_format="NCHW")
add("Conv2D", IMAGE, weights(3, 3, 4, 2), strides=TWOS, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 1, 2, 0, 0, 0])
add("Conv2D", IMAGE, f32(2, 2, 4, 3), strides=ONES, padding="VALID")
add("Conv2DBackpropInput", [1, 15, 10, 2], weights(4, 3, 2, 4), IMAGE, strides=[1, 2, 1, 1], padding="VALID")
add("Conv2DBackpropInput", [1, 17, 24, 2], weights(2, 5, 2, 4), IMAGE, strides=[1, 3, 3, 1], padding="SAME")
add("Conv2DBackpropInput", [1, 6, 8, 4], weights(3, 3, 2, 4), IMAGE, strides=ONES, padding="SAME", dilations=TWOS)
add("LRN", f32(1, 2, 2, 70), depth_radius=2, beta=0.5)
add("MatMul", f32(4, 3), f32(5, 4), transpose_a=True, transpose_b=True)
add("MatMul", f32(None, 4), weights(5, 4), transpose_b=True)
add("MatMul", i32(3, 4), i32(4, 2))
add("MatMul", f64(3, 4), weights(4, 5).astype(np.float64))
add("ResizeBilinear ResizeNearestNeighbor", IMAGE, [9, 5], align_corners=True)
add("ResizeBilinear ResizeNearestNeighbor", IMAGE, [4, 11])
add("ResizeNearestNeighbor", QUANTIZED_IMAGE, [12, 16])

family("Cells")
STATE, GATES = f32(2, 3), [weights(7, 12), weights(3), weights(3, seed=1), weights(3, seed=2), weights(12)]
add("BlockLSTM", np.array(3, np.int64), f32(3, 2, 4), STATE, STATE, *GATES)
add("GRUBlockCell", f32(2, 4), STATE, weights(7, 6), weights(7, 3), weights(6), weights(3))
add("LSTMBlockCell", f32(2, 4), STATE, STATE, *GATES, use_peephole=True)

family("TFLite's own")
add("tfl.GELU tfl.HARD_SWISH tfl.L2_NORMALIZATION tfl.RELU_0_TO_1 tfl.RELU_N1_TO_1", X)
add("tfl.PRELU", X, weights(4))
add("tfl.L2_POOL_2D", IMAGE, filter_height=2, filter_width=2, stride_h=2, stride_w=2, padding="VALID")
add("tfl.EMBEDDING_LOOKUP", Within(i32(3), 0, 4), weights(5, 4))
add("tfl.DEQUANTIZE", QUANTIZED, types=[X])
add("tfl.QUANTIZE", X, types=[QUANTIZED.type])
add("tfl.GELU", X, approximate=True)

SAMPLES = [sample for samples in FAMILIES.values() for sample in samples]
