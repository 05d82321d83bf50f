"""Each ONNX op's definition in hub ops, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models.making import Fed, assert_raises_exactly, assert_same, fed, noise, one_node, raised
from support import evaluate

import surgery

END = np.iinfo(np.int64).max
X, IMAGE, ANY_IMAGE = fed(2, 3, 4), fed(2, 4, 7, 8), fed(2, 4, 7, 8, free=(0, 2, 3))
ANY, UNIT = fed(2, 3, 4, free=(0, 1)), Fed(np.linspace(0.1, 0.9, 6, dtype=np.float32))
INTS, FLAGS = Fed(np.array([-7, -2, 3, 9])), Fed(np.array([True, False, True, False]))


def f32(*numbers):
    return np.array(numbers, np.float32)


def case(op, *operands, **attrs):
    label = "-".join([op, *(f"{key}={value}" for key, value in attrs.items() if isinstance(value, int | str | list))])
    return pytest.param(op, operands, attrs, id=label.replace(" ", ""))


def recurrent(op, steps, direction="forward", lengths=None, free=(), **attrs):
    count, gates = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * 5
    operands = [
        fed(steps, 3, 4, free=free),
        noise(count, gates, 4) / 2,
        noise(count, gates, 5) / 2,
        noise(count, 2 * gates),
    ]
    operands += [lengths and Fed(np.array(lengths, np.int32)), fed(count, 3, 5)]
    operands += [fed(count, 3, 5, seed=2), noise(count, 15)] if op == "LSTM" else []
    return case(op, *operands, hidden_size=5, direction=direction, results=2 + (op == "LSTM"), **attrs)


UNARY = """Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round Sign Sin Sinh Sqrt Tan
    IsNaN IsInf Identity Dropout"""
ACTIVATIONS = "Celu Elu HardSigmoid HardSwish LeakyRelu Relu Selu Shrink Sigmoid Softplus Softsign Tanh ThresholdedRelu"
BINARY = "Add Sub Mul Div Equal Less LessOrEqual Greater GreaterOrEqual Max Min"
REDUCTIONS = "Sum Mean Prod Max Min SumSquare L1 L2 LogSumExp"

ELEMENTWISE = [
    *(case(op, UNIT) for op in UNARY.split()),
    *(case(op, X) for op in ACTIVATIONS.split()),
    *(case(op, X, noise(3, 1)) for op in BINARY.split()),
    *(case(op, INTS, np.array([2, -2, -2, 4])) for op in ("Div", "Mod", "Max")),
    *(case(op, FLAGS, np.array([[True], [False]])) for op in ("And", "Or", "Xor")),
    *(case(op, X, noise(4), fed(3, 1)) for op in ("Sum", "Mean")),
    case("Mod", X, f32(0.3), fmod=1),
    case("Pow", X, f32(2)),
    case("Pow", X, np.array(3)),
    case("Where", FLAGS, X, noise(3, 1)),
    case("Clip", X, min=-0.5, max=0.25, opset=9),
    case("Clip", X, None, np.float32(0.5)),
    case("Clip", Fed(noise(9) * 8), np.float32(0), np.float32(6)),
    case("Cast", X, to=6),
    case("Cast", INTS, to=9),
    case("Elu", X, alpha=0.3),
    case("Mish", X, opset=18),
    case("Gelu", X, opset=20),
    case("Gelu", X, approximate="tanh", opset=20),
    case("PRelu", IMAGE, noise(4, 1, 1)),
    *(case(op, ANY, axis=1, opset=opset) for op in ("Softmax", "LogSoftmax") for opset in (11, 13)),
    *(case(f"Reduce{name}", X, axes=[0, -1], keepdims=0, opset=11) for name in REDUCTIONS.split()),
    case("ReduceMean", ANY, [1], opset=18),
    case("ReduceSum", X),
    case("ReduceSum", X, noop_with_empty_axes=1),
    case("ArgMax", ANY, axis=1),
    case("ArgMin", Fed(np.array([[1, 0, 0], [2, 2, 3]], np.float32)), axis=-1, keepdims=0, select_last_index=1),
    case("CumSum", X, np.array(1), exclusive=1, reverse=1),
    case("TopK", X, [2], axis=1, largest=0, results=2),
    case("TopK", X, k=2, opset=9, results=2),
]
MOVEMENT = [
    case("Shape", ANY, start=1),
    case("Size", ANY),
    case("Reshape", ANY, [0, -1, 2]),
    case("Reshape", X, Fed([0, -1, 2])),
    *(case("Flatten", ANY, axis=axis) for axis in (0, 1, -1, 3)),
    case("Squeeze", fed(1, 3, 1)),
    case("Squeeze", fed(1, 3, 1), axes=[-1], opset=11),
    case("Unsqueeze", ANY, [-1, 0]),
    case("Transpose", X),
    case("Concat", X, noise(2, 0, 4), noise(2, 1, 4), axis=-2),
    case("Split", X, axis=2, split=[1, 3], opset=11, results=2),
    case("Split", ANY, axis=1, num_outputs=2, opset=18, results=2),
    case("Tile", X, [1, 2, 2]),
    case("Expand", fed(3, 1, free=(0,)), [2, 1, 5]),
    case("Expand", fed(3, 1, free=(0, 1)), Fed([2, 1, 5])),
    case("ConstantOfShape", Fed([2, 3]), value=numpy_helper.from_array(np.array([7]))),
    *(case("Range", Fed(start), np.array(9), np.array(2)) for start in (2, 12)),
    *(case("DepthToSpace", fed(1, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    case("SpaceToDepth", fed(1, 2, 4, 6), blocksize=2),
    case("Slice", X, starts=[1, -3], ends=[END, -1], axes=[0, 2], opset=9),
    *(case("Slice", x, [-1, 9], [-END, 0], [1, 2], [-1, -2]) for x in (X, ANY)),
    case("Slice", X, [3], [1], [2]),
    case("Slice", ANY, [-9], [END], [1], [-1]),
    case("Slice", X, Fed([1]), Fed([END]), [2]),
    case("Gather", X, np.array(-1), axis=1),
    case("Gather", ANY, Fed([[0, -1], [2, -3]]), axis=1),
    case("GatherND", X, Fed([[0, -1], [1, 1]])),
    case("GatherElements", X, Fed(np.array([[[2, -1], [0, 1]]])), axis=1),
    *(case("ScatterND", X, Fed([[0, -1], [1, 1]]), noise(2, 4), reduction=mode) for mode in ("none", "add")),
    case("ReverseSequence", X, Fed([2, 1, 2])),
    case("Trilu", X, np.array(-1), upper=0),
    case("Pad", X, pads=[0, 1, 0, 0, 0, 2], value=1.5, opset=9),
    *(case("Pad", X, [0, 2, 1, 0, 1, 2], mode=mode, opset=19) for mode in ("reflect", "edge", "wrap")),
    case("Pad", ANY, [-1, 2], None, [1], opset=18),
    case("Pad", X, Fed([0, -1, 1, 1, 0, -2]), np.float32(3)),
]
LAYERS = [
    *(
        case("MatMul", fed(*x), noise(*y))
        for x, y in [((4,), (4,)), ((2, 3, 4), (4, 5)), ((4,), (2, 4, 5)), ((3, 4), (4,))]
    ),
    case("MatMul", ANY, noise(4, 5)),
    case("MatMul", fed(2, 1, 3, 4), fed(5, 4, 2)),
    case("Gemm", fed(4, 3), noise(5, 4), noise(5), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Einsum", X, noise(5, 4), equation="bij, kj"),
    case("BatchNormalization", X, noise(3), noise(3, seed=2), noise(3, seed=3), noise(3, seed=4) ** 2, epsilon=0.1),
    case("InstanceNormalization", ANY_IMAGE, noise(4), noise(4, seed=2)),
    case("LayerNormalization", X, noise(3, 4), noise(3, 4, seed=2), axis=1, results=3),
    case("GroupNormalization", IMAGE, noise(4), noise(4, seed=2), num_groups=2, opset=21),
    case("LpNormalization", X, axis=1, p=1),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("Conv", fed(2, 4, 9), noise(6, 2, 3), noise(6), group=2, pads=[2, 0], strides=[2]),
    *(case("Conv", x, noise(3, 4, 3, 3), pads=[1] * 4, strides=[2, 2]) for x in (IMAGE, ANY_IMAGE)),
    case("Conv", ANY_IMAGE, noise(8, 1, 3, 2), noise(8), group=4, dilations=[2, 1], pads=[2, 0, 2, 1]),
    *(case("Conv", IMAGE, noise(3, 4, 2, 3), auto_pad=mode, strides=[1, 2]) for mode in ("SAME_UPPER", "SAME_LOWER")),
    case("Conv", fed(1, 2, 4, 5, 4), noise(3, 2, 2, 3, 1), noise(3), pads=[1, 0, 0, 0, 1, 1]),
    case("ConvTranspose", ANY_IMAGE, noise(4, 3, 3, 3), noise(3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    case("ConvTranspose", IMAGE, noise(4, 3, 4, 4), strides=[2, 2], pads=[1] * 4, group=2),
    case("ConvTranspose", IMAGE, noise(4, 1, 3, 2), strides=[2, 3], output_shape=[14, 23]),
    case("ConvTranspose", X, noise(3, 2, 3), strides=[3], dilations=[2], output_padding=[2]),
    *(case("ConvTranspose", X, noise(3, 2, 3), strides=[2], auto_pad=mode) for mode in ("SAME_UPPER", "SAME_LOWER")),
    *(
        case(op, x, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=ceil, opset=19, **extra)
        for op, extra in [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
        for x, ceil in itertools.product((IMAGE, ANY_IMAGE), (0, 1))
    ),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 3], pads=[1, 0, 0, 1]),
    case("MaxPool", fed(1, 2, 4, 5, 4), kernel_shape=[2, 2, 3], auto_pad="SAME_UPPER"),
    case("AveragePool", X, kernel_shape=[2], auto_pad="SAME_LOWER"),
    case("GlobalAveragePool", ANY_IMAGE),
    case("GlobalMaxPool", X),
    *(
        case("Resize", IMAGE, None, *amount, mode=mode, coordinate_transformation_mode=coordinates)
        for mode in ("nearest", "linear", "cubic")
        for coordinates in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        for amount in ([f32(1, 1, 2, 3)], [f32(1, 1, 0.6, 1.7)], [None, [2, 4, 10, 5]])
    ),
    *(case("Resize", ANY_IMAGE, None, f32(1, 1, 2, 3), mode=mode) for mode in ("nearest", "linear")),
    *(case("Resize", X, None, f32(1, 1, scale), mode="linear") for scale in (1.1, 2.5)),
    case("Resize", IMAGE, None, f32(1, 1, 0.5, 0.4), mode="linear", antialias=1, opset=18),
    case("Resize", IMAGE, f32(1, 1, 0.6, 0.4), opset=10),
    case("Upsample", ANY_IMAGE, f32(1, 1, 2, 2), opset=9),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
]
RECURRENT = [
    *(recurrent(op, steps, "bidirectional") for op in ("LSTM", "GRU", "RNN") for steps in (2, 11)),
    *(recurrent(op, 4, "bidirectional", [4, 0, 2], free) for op in ("LSTM", "GRU") for free in ((), (0, 1))),
    recurrent("GRU", 3, "reverse", linear_before_reset=1),
    recurrent("LSTM", 3, input_forget=1, clip=0.4),
    recurrent("GRU", 3, clip=0.4),
    recurrent("GRU", 3, activations=["HardSigmoid", "Relu"], activation_alpha=[0.3], activation_beta=[0.4]),
    case("LSTM", fed(3, 2, 4, free=(1,)), noise(1, 8, 4), noise(1, 8, 2), hidden_size=2),
]


@pytest.mark.parametrize(("op", "operands", "attrs"), [*ELEMENTWISE, *MOVEMENT, *LAYERS, *RECURRENT])
def test_definition_matches_onnx_runtime(op, operands, attrs):
    assert_raises_exactly(*one_node(op, *operands, **attrs))


def test_batch_first_layout_matches_onnx():
    """ONNX Runtime has no such form, so onnx's evaluator is the reference."""
    operands = fed(3, 10, 4), noise(1, 20, 4), noise(1, 20, 5) / 2
    model, inputs = one_node("LSTM", *operands, hidden_size=5, layout=1, results=2)
    assert_same(evaluate(raised(model), inputs), ReferenceEvaluator(model).run(None, {"x0": inputs[0]}))


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "reason"),
    [
        ("Det", [fed(3, 3, free=(0, 1))], {}, "fixed number of rows"),
        ("Multinomial", [fed(2, 3)], {}, "has no Multinomial"),
        ("Resize", [ANY_IMAGE, None, f32(1, 1, 1.5, 1.5)], {"mode": "cubic"}, "--shape"),
        ("Dropout", [X, np.float32(0.5), np.array(True)], {}, "training mode"),
    ],
)
def test_what_cannot_be_raised_is_refused_with_the_reason(op, operands, attrs, reason):
    with pytest.raises(surgery.SurgeryError, match=reason):
        surgery.fix(one_node(op, *operands, **attrs)[0], target="tflite", verify="off")
