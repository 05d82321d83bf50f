"""A one-op model of each builtin, in any element type and rank, for holding the targets against real runtimes."""

import numpy as np

from surgery.ir import Builder, Graph, Quant, Type
from surgery.testing import build_model

TYPES = (
    "float32",
    "qint8",
    "quint8",
    "qint16",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "bool",
    "float16",
    "float64",
)
SIZES = (2, 1, 2, 1, 2, 2, 3, 4)
UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH L2_NORMALIZATION LOG LOGISTIC LOG_SOFTMAX NEG RELU RELU6
RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE SHAPE RANK LOGICAL_NOT WHERE"""
BINARY = """ADD ATAN2 DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW PRELU SQUARED_DIFFERENCE SUB EQUAL NOT_EQUAL LESS
LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_AND LOGICAL_OR"""
REDUCTIONS = "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL"
# The scale and zero point that the kernel insists on for an int8 result.
FIXED_RESULTS = {
    "LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0), "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}  # fmt: skip


class Data(tuple):
    """The shape of an input that has the element type under test."""


def ints(*items):
    return np.array(items, np.int32)


def forms(rank):
    """The operands and options of each op, for data of this rank. After a slash comes the name of a variant."""
    shape = SIZES[len(SIZES) - rank :]
    x, row, axis = Data(shape), Data(shape[-1:]), np.array(rank - 1, np.int32)
    zeros, ones, pads = ints(*[0] * rank), ints(*[1] * rank), np.ones((rank, 2), np.int32)
    found = {op: ([x], {}) for op in UNARY.split()}
    found |= {op: ([x, x], {}) for op in [*BINARY.split(), "ADD_N"]}
    found |= {f"{op}/broadcast": ([x, row], {}) for op in BINARY.split()}
    found |= {op: ([Type("bool", shape), x, x], {}) for op in ("SELECT", "SELECT_V2")}
    found |= {
        "SELECT_V2/broadcast": ([Type("bool", shape), x, row], {}),
        "BROADCAST_TO": ([row, ints(*shape)], {}),
        "CAST": ([x], {"out_data_type": "int32"}),
        "EXPAND_DIMS": ([x, np.array(0, np.int32)], {}),
        "FILL": ([ints(*shape), Data(())], {}),
        "LEAKY_RELU": ([x], {"alpha": 0.25}),
        "PACK": ([x, x], {"axis": 0, "values_count": 2}),
        "RESHAPE": ([x, ints(int(np.prod(shape)))], {}),
        "SOFTMAX": ([x], {"beta": 1.0}),
    }
    if not rank:
        return found
    found |= {op: ([x, ints(rank - 1)], {"keep_dims": True}) for op in REDUCTIONS.split()}
    found |= {f"{op}/first": ([x, ints(0)], {}) for op in REDUCTIONS.split()}
    found |= {op: ([x, axis], {"output_type": "int32"}) for op in ("ARG_MAX", "ARG_MIN")}
    found |= {
        "CONCATENATION": ([x, x], {"axis": rank - 1}),
        "CUMSUM": ([x, axis], {}),
        "DYNAMIC_UPDATE_SLICE": ([x, Data([1] * rank), zeros], {}),
        "EMBEDDING_LOOKUP": ([ints(0, shape[0] - 1), x], {}),
        "GATHER": ([x, ints(1, 0)], {"axis": rank - 1}),
        "GATHER/int64": ([x, np.array([1, 0], np.int64)], {"axis": rank - 1}),
        "GATHER_ND": ([x, ints([0], [shape[0] - 1])], {}),
        "MIRROR_PAD": ([x, pads], {"mode": "SYMMETRIC"}),
        "ONE_HOT": ([Type("int32", shape), np.array(3, np.int32), Data(()), Data(())], {"axis": -1}),
        "PAD": ([x, pads], {}),
        "PAD/int64": ([x, pads.astype(np.int64)], {}),
        "PADV2": ([x, pads, Data(())], {}),
        "REVERSE_V2": ([x, ints(rank - 1)], {}),
        "REVERSE_V2/ends": ([x, ints(*{0, rank - 1})], {}),
        "SCATTER_ND": ([ints(*[[i] for i in range(shape[0])]), x, ints(5, *shape[1:])], {}),
        "SLICE": ([x, zeros, ints(*shape[:-1], 2)], {}),
        "SLICE/int64": ([x, zeros.astype(np.int64), np.array([*shape[:-1], 2], np.int64)], {}),
        "SPLIT": ([axis, x], {"num_splits": 2}),
        "SPLIT_V": ([x, ints(1, 3), axis], {"num_splits": 2}),
        "SQUEEZE": ([Data((1, *shape[1:]))], {"squeeze_dims": (0,)}),
        "STRIDED_SLICE": ([x, zeros, ints(*shape), ints(*ones[1:], 2)], {}),
        "STRIDED_SLICE/reverse": ([x, zeros, zeros, -ones], {"begin_mask": 2**rank - 1, "end_mask": 2**rank - 1}),
        "STRIDED_SLICE/shrink": (
            [x, ints(*zeros[1:], 2), ints(*shape[:-1], 3), ones],
            {"shrink_axis_mask": 2 ** (rank - 1)},
        ),
        "STRIDED_SLICE/short": ([x, ints(0), ints(1), ints(1)], {}),
        "TILE": ([x, ints(*ones[1:], 2)], {}),
        "TOPK_V2": ([x, np.array(2, np.int32)], {}),
        "TRANSPOSE": ([x, ints(*range(rank))[::-1]], {}),
        "TRANSPOSE/roll": ([x, ints(*range(1, rank), 0)], {}),
        "UNPACK": ([x], {"num": 4, "axis": rank - 1}),
    }
    if rank >= 2:
        found["BATCH_MATMUL"] = ([x, x], {"adj_y": True})
        found["REVERSE_SEQUENCE"] = ([x, ints(*[3] * shape[0])], {"seq_dim": rank - 1, "batch_dim": 0})
        found["SPACE_TO_BATCH_ND"] = ([Data((1, 4, *shape[2:])), ints(2, *ones[3:]), 0 * pads[2:]], {})
        found["BATCH_TO_SPACE_ND"] = ([Data((2, 4, *shape[2:])), ints(2, *ones[3:]), 0 * pads[2:]], {})
    return found | (image_forms() if rank == 4 else {})


def image_forms():
    x = Data((1, 4, 4, 4))
    window = {"padding": "SAME", "stride_w": 2, "stride_h": 2, "filter_width": 3, "filter_height": 3}
    found = {op: ([x], window) for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")}
    found |= {op: ([x], {"block_size": 2}) for op in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")}
    for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        found[op] = ([x, ints(7, 6)], {})
        found |= {f"{op}/{flag}": ([x, ints(7, 6)], {flag: True}) for flag in ("align_corners", "half_pixel_centers")}
    found["LOCAL_RESPONSE_NORMALIZATION"] = ([x], {"radius": 1, "bias": 1.0, "alpha": 0.5, "beta": 0.5})
    return found


def element_type(name, shape, scale=1 / 32, zero_point=0):
    if not name.startswith("q"):
        return Type(name, tuple(shape))
    zero_point = {"qint8": zero_point, "quint8": zero_point + 128, "qint16": 0}[name]
    return Type(name[1:], tuple(shape), Quant((scale,), (zero_point,)))


def sample(form, type_name, rank):
    """The model of one entry of `forms(rank)`, and inputs for it."""
    operands, options = forms(rank)[form]
    builtin = form.partition("/")[0]
    plain = "bool" if builtin.startswith("LOGICAL") or builtin in ("REDUCE_ANY", "REDUCE_ALL") else "float32"

    def apply(b, inputs, **more):
        remaining = iter(inputs)
        return b.emit(
            f"tfl.{builtin}", *[next(remaining) if isinstance(o, tuple) else o for o in operands], **options, **more
        )

    def input_types(name):
        return [element_type(name, o) if isinstance(o, Data) else o for o in operands if isinstance(o, tuple)]

    def result_type(value):
        if value.dtype != plain:
            return value.type
        scale, zero_point = FIXED_RESULTS.get(builtin, (1 / 32, 0))
        return element_type(
            type_name, value.shape, 2**-15 if type_name == "qint16" and scale < 1 / 32 else scale, zero_point
        )

    scratch = Graph()
    results = [result_type(v) for v in apply(Builder(), [scratch.add_input("x", t) for t in input_types(plain)])]
    model = build_model(input_types(type_name), lambda b, *inputs: apply(b, inputs, types=results))
    return model, [positive_values(value.type, seed) for seed, value in enumerate(model.graph.inputs)]


def positive_values(type, seed):
    """Small enough for any op's result to fit in 8 bits."""
    real = np.random.default_rng(seed).uniform(0.5, 1.0, type.shape)
    if type.quant:
        return type.quant.quantize(np.asarray(real), type.dtype)
    return np.asarray(real > 0.75 if type.dtype == "bool" else real if "float" in type.dtype else real * 4, type.dtype)
