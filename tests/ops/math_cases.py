"""Element-wise ops and reductions."""

import numpy as np
from ops.op_case import bools, case, compiled, floats, ints, run_raw_op

EDGES = np.array([0, -0.0, 0.5, 1.5, 2.5, -0.5, -1.5, 1, -1, 7, 100, -100, np.inf, -np.inf, np.nan], "float32")
SIGNS = np.array([[7], [-7], [6], [0]], "int32"), np.array([2, -2, 3, -3, 9], "int32")
UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv IsFinite IsInf IsNan LeakyRelu
    Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square
    Tan Tanh
"""
GUARDED = "DivNoNan MulNoNan Xdivy Xlogy Xlog1py"
BINARY = """
    Add AddV2 Div Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod Mul NotEqual
    SquaredDifference Sub TruncateDiv TruncateMod
"""


def elementwise():
    for op in UNARY.split():
        yield from (case(op, x) for x in (floats(2, 3), EDGES, floats(dtype="float64"), floats(0, 2)))
    for op in ("Abs", "Neg", "Sign", "Square", "Relu", "Relu6", "Round", "Invert"):
        yield case(op, ints(2, 5))
    for op in ("Exp", "Tanh", "Sigmoid", "Softmax", "Relu6"):
        yield case(op, floats(2, 5, dtype="float16"))
    for op in BINARY.split():
        yield case(op, *SIGNS)
        yield case(op, *(x.astype("int64") for x in SIGNS))
    for op in f"{BINARY} {GUARDED} RealDiv Pow Atan2".split():
        yield case(op, floats(2, 1, 3), floats(4, 1))
        yield case(op, floats(), floats(3))
    for op in GUARDED.split():
        yield case(op, np.float32([[0], [2], [np.inf], [np.nan]]), np.float32([0, 3]))
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"):
        yield case(op, *SIGNS)
    for op in ("Add", "Mul", "Sub", "Maximum", "FloorDiv", "Div"):
        yield case(op, ints(6, low=0, high=256, dtype="uint8"), ints(6, low=1, high=256, dtype="uint8"))
    yield from (case(op, bools(2, 3), bools(3)) for op in ("LogicalAnd", "LogicalOr", "Equal"))
    yield case("LogicalNot", bools(4))
    yield case("Equal", np.array([b"a", b"b"], object), np.array(b"b", object))
    yield case("ApproximateEqual", [1.0, 2.0], [1.05, 2.5], tolerance=0.1)
    yield case("Pow", ints(4), ints(4, low=0, high=5))
    yield case("FloorDiv", [1.0, 6.0], [0.1, 0.2])
    yield from (case("LeakyRelu", floats(6), alpha=alpha) for alpha in (0.01, 3.0, -1.0))
    for op in ("Softmax", "LogSoftmax"):
        yield from (case(op, x) for x in (floats(2, 3, 4), floats(5) * 200, floats(0, 3)))
    yield case("AddN", floats(2, 3))
    yield case("AddN", ints(2, 3), ints(2, 3), ints(2, 3))
    yield case("BiasAdd", floats(2, 3, 4), floats(4))
    yield case("BiasAddV1", floats(2, 4), floats(4))
    for shape in ((2, 3), (2, 3, 4), (2, 3, 3, 3), (1, 3, 2, 2, 2)):
        yield case("BiasAdd", floats(*shape), floats(3), data_format="NCHW")
    yield case("ClipByValue", floats(3, 4), -0.5, 1.0)
    yield case("ClipByValue", ints(3, 4), ints(3, 4, high=0), ints(3, 4, low=0))
    yield from (case("Select", bools(*shape), floats(3, 3), floats(3, 3)) for shape in ((), (3,), (3, 3)))
    yield case("SelectV2", bools(3), floats(2, 1), floats())
    for source in (floats(8) * 50, ints(8, low=-400, high=400), bools(8)):
        yield from (case("Cast", source, DstT=dtype) for dtype in ("bool", "int8", "int64", "float16", "bfloat16"))
    yield case("Cast", EDGES, DstT="bfloat16", Truncate=True)


def reductions():
    x = floats(2, 3, 4)
    for op in ("Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm"):
        yield from (case(op, x, axis, keep_dims=keep) for axis in (1, [0, -1], []) for keep in (False, True))
        yield case(op, floats(0, 3), 0)
        yield case(op, floats(), [])
    for op in ("Sum", "Mean", "Prod", "Max", "Min"):
        yield case(op, ints(6, 3), np.int64([1]))
    yield case("Mean", ints(2, 9, low=90, high=127, dtype="int8"), 1)
    yield from (case(op, bools(3, 2, 2), [-1], keep_dims=True) for op in ("All", "Any"))
    for op in ("ArgMax", "ArgMin"):
        yield case(op, x, -2)
        yield case(op, ints(5, 6, low=0, high=2), 1, output_type="int32")
    for op in ("Cumsum", "Cumprod"):
        yield from (case(op, x, -2, exclusive=e, reverse=r) for e in (False, True) for r in (False, True))
        yield case(op, ints(5), 0)
    yield from (case("TopKV2", x, count) for count in (0, 1, 4))
    yield case("TopKV2", ints(3, 9, low=0, high=3, dtype="uint8"), 5, index_type="int64")
    yield case("TopK", x, k=2, reference=lambda op, operands, attrs: run_raw_op("TopKV2", [*operands, 2], {}))
    yield from (case("L2Loss", data) for data in (x, floats()))
    for name in ("Sum", "Prod", "Max", "Min"):
        yield case(f"UnsortedSegment{name}", x, [[0, 3, -1], [3, 1, 0]], 5)
        yield case(f"Segment{name}", floats(4, 2), [0, 0, 2, 3])
        yield case(f"Segment{name}V2", floats(3, 2), [0, 0, 2], 4, reference=compiled)
    for name in ("Sum", "Mean", "SqrtN"):
        yield case(f"SparseSegment{name}", floats(4, 2), [3, 0, 3, 1, 1], [0, 0, 0, 2, 2])
        yield case(f"SparseSegment{name}WithNumSegments", floats(4, 2), [3, 0, 1], [1, 1, 2], 5)
    yield case("ScatterNdNonAliasingAdd", floats(4, 2), [[1], [3], [1]], floats(3, 2))
    yield from (case("SegmentMean", data, [1, 1, 1, 3]) for data in (floats(4, 2), ints(4)))


def signals():
    for data in (floats(2, 3), (floats(2, 3) + 1j * floats(2, 3)).astype("complex64")):
        yield case("ConjugateTranspose", data, [1, 0])
    for length in (8, 5, 16):
        yield case("RFFT", floats(2, 16), [length])
    yield case("RFFT2D", floats(2, 4, 8), [4, 8])
    z = (floats(2, 4, 5) + 1j * floats(2, 4, 5)).astype("complex64")
    yield from (case(op, z) for op in ("ComplexAbs", "Real", "Imag", "Angle", "Conj", "FFT", "IFFT", "FFT2D", "IFFT2D"))
    yield from (case("IRFFT", z, [length]) for length in (8, 9, 6))
    yield case("IRFFT2D", z, [4, 8])
    yield case("Complex", floats(2, 3), floats(3))
    for samples, width, stride in ((50, 12, 4), (50, 7, 3), (16, 16, 8)):
        yield case(
            "AudioSpectrogram", floats(samples, 2), window_size=width, stride=stride, magnitude_squared=width < 9
        )
    yield case("CombinedNonMaxSuppression", floats(1, 6, 2, 4), floats(1, 6, 2), 3, 4, 0.3, 0.1)
    yield case("Mfcc", floats(1, 3, 257, low=0.1), 16000)
    limits = {"lower_frequency_limit": 300.0, "upper_frequency_limit": 3000.0}
    yield case("Mfcc", floats(2, 3, 65, low=0.1), 8000, filterbank_channel_count=12, dct_coefficient_count=5, **limits)
    x = floats(8, 3) * 4
    yield case("FakeQuantWithMinMaxArgs", x)
    yield case("FakeQuantWithMinMaxArgs", x, min=0.3, max=5.0, num_bits=4, narrow_range=True)
    yield from (case("FakeQuantWithMinMaxVars", x, *bounds) for bounds in ((-1.1, 3.0), (-4.0, -1.0), (0.0, 0.0)))
    yield case("FakeQuantWithMinMaxVarsPerChannel", x, [-1.0, -2.5, 0.0], [1.0, 0.7, 6.0], narrow_range=True)
