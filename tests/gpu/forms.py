"""Small models of the forms that the GPU accelerator gets wrong or refuses."""

import numpy as np

from surgery.ir import Node, Type
from surgery.testing import boolean, build_model, f32, i8, i32, one_op, weights

IMAGE, ROWS = f32(1, 4, 4, 4), f32(3, 8)
WHOLE = i8(3, 8, scale=0.1)
UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


def op(name, *operands, **attrs):
    return one_op(f"tfl.{name}", *operands, **attrs)


def graph(body, *types):
    return build_model(types or [IMAGE], body, "tflite")


def ints(*items):
    return np.array(items, np.int32)


def axis(number):
    return np.array(number, np.int32)


def convolution(b, x):
    return b.op("tfl.CONV_2D", x, weights(4, 1, 1, 4), weights(4), **UNIT_STRIDES)


def transposed(size, window, stride, **attrs):
    shape = ints(1, size * stride, size * stride, 2)
    strides = {"stride_h": stride, "stride_w": stride, "padding": "SAME"}
    return op("TRANSPOSE_CONV", shape, weights(2, window, window, 3), f32(1, size, size, 3), **strides, **attrs)


def halves(b, x):
    return b.emit("tfl.SPLIT", axis(3), x, num_splits=2)


def both(first, second):
    """The result of `first` is an output, and `second` reads it too."""
    return graph(lambda b, x: [y := first(b, x), second(b, y)])


def packed(b, array, type):
    """Weights behind a DEQUANTIZE that is not folded."""
    node = Node("tfl.DEQUANTIZE", [b.const(array, type)], [Type("float32", array.shape)])
    b.nodes.append(node)
    return node.output


def padded(pool):
    window = {"filter_height": 2, "filter_width": 2, "padding": "VALID", **UNIT_STRIDES}
    return graph(lambda b, x: b.op(f"tfl.{pool}", b.op("tfl.PAD", x, MARGINS), **window))


def looked_up(b, x, table):
    return b.emit("tfl.EMBEDDING_LOOKUP", b.op("tfl.FLOOR_MOD", x, 5), table, types=[f32(6, 8)])


def gated(b, x):
    first, second = halves(b, x)
    return b.op("tfl.MUL", b.op("tfl.TANH", first), second)


BYTES = (weights(5, 8) * 40).astype(np.int8)
COUNTS = np.arange(24, dtype=np.int32).reshape(3, 8) + 1
MARGINS = ints([0, 0], [1, 1], [1, 1], [0, 0])

# Taken as "fully accelerated", with other numbers than the CPU's. docs/gpu.md lists them.
WRONG = {
    "transposed convolution": transposed(3, 3, 2),
    "transposed convolution, stride 3": transposed(4, 4, 3),
    "dense layer that flattens": op("FULLY_CONNECTED", f32(2, 5, 2), weights(3, 10), weights(3)),
    "dense layer on a vector": op("FULLY_CONNECTED", f32(4), weights(3, 4), weights(3)),
    "hybrid dense layer that flattens": graph(
        lambda b, x: b.op("tfl.FULLY_CONNECTED", x, b.const(BYTES, i8(scale=0.02)), None), f32(2, 3, 8)
    ),
    "quantized operands of two ranks": graph(
        lambda b, x, y: b.emit("tfl.MAXIMUM", x, y, types=[x.type]), WHOLE, i8(8, scale=0.1)
    ),
    "table with one scale": graph(lambda b, x: looked_up(b, x, b.const(BYTES, i8(scale=0.02))), i32(6)),
    "computed weights with a bias": op("FULLY_CONNECTED", ROWS, f32(5, 8), weights(5)),
    "constant along a vector": op("ADD", f32(90), weights(90)),
    "constant along rows": op("MUL", ROWS, weights(3, 1)),
    "constant of rank 3": op("SUB", weights(3, 5, 8), f32(3, 5, 8)),
    "float16 constant along rows": graph(lambda b, x: b.op("tfl.SUB", x, packed(b, weights(3, 8), "float16")), ROWS),
    "constant of a higher rank": op("MAXIMUM", f32(6, 1), weights(1, 6, 1)),
    "constant with the batch": op("ADD", weights(3, 2, 4, 1), f32(1, 2, 4, 4)),
    "integer constant of a lower rank": op("ADD", i32(3, 8), COUNTS[0]),
    "integer constant first": op("SUB", COUNTS, i32(3, 8)),
    "integer constant first in a comparison": op("LESS", COUNTS - 9, i32(3, 8)),
    "large integer constant": op("ADD", i32(3, 8), axis(2**24 + 1)),
    "boolean constant of a lower rank": op("LOGICAL_AND", boolean(3, 8), COUNTS[0] % 3 == 1),
    "condition of a lower rank": op("SELECT_V2", boolean(8), ROWS, ROWS),
    "output that a MUL reads": both(convolution, lambda b, y: b.op("tfl.MUL", y, weights(4))),
    "output that a layer reads": both(lambda b, x: b.op("tfl.ADD", x, np.float32(1.5)), convolution),
    "padded output that a layer reads": both(lambda b, x: b.op("tfl.PAD", x, MARGINS), convolution),
    "output that a whole slice reads": both(convolution, lambda b, y: b.op("tfl.SLICE", y, [0] * 4, [1, 4, 4, 4])),
    "halves that are added": graph(lambda b, x: b.op("tfl.ADD", *halves(b, x))),
    "halves that are swapped": graph(
        lambda b, x: b.op("tfl.NEG", b.op("tfl.CONCATENATION", *halves(b, x)[::-1], axis=3))
    ),
    "maxout": graph(lambda b, x: b.op("tfl.MAXIMUM", *halves(b, x))),
    "gated halves": graph(gated),
    "rows that meet": graph(lambda b, x: b.op("tfl.SUB", *b.emit("tfl.UNPACK", x, axis=1, num=2)), f32(1, 2, 4, 4)),
    "reverse running sum": op("CUMSUM", f32(1, 5, 6), axis(1), reverse=True),
    "exclusive running sum": op("CUMSUM", f32(1, 5, 6), axis(2), exclusive=True),
    "running sum down rows": op("CUMSUM", ROWS, axis(0)),
    "running sum over a batch of 1": op("CUMSUM", IMAGE, axis(0)),
    "steep leaky ReLU": op("LEAKY_RELU", IMAGE, alpha=2.0),
    "negative leaky ReLU": op("LEAKY_RELU", IMAGE, alpha=-0.5),
    "softmax of a vector": op("SOFTMAX", f32(6)),
    "whole power": op("POW", ROWS, np.float32(4)),
    "computed power": graph(lambda b, x, y: b.op("tfl.POW", x, b.op("tfl.ABS", b.op("tfl.FLOOR", y))), ROWS, ROWS),
    "power of 2": op("POW", np.float32(2), f32(1, 8)),
    "padding at rank 3": op("PAD", f32(4, 2, 3), MARGINS[1:]),
    "padding a batch of 1": op("PAD", IMAGE, MARGINS[[1, 0, 0, 0]]),
    "mirroring at rank 3": op("MIRROR_PAD", f32(4, 2, 3), MARGINS[1:], mode="REFLECT"),
    "padding integers": op("PAD", i32(1, 2, 2, 3), MARGINS),
    "padding with infinity": op("PADV2", IMAGE, MARGINS, np.float32(-np.inf)),
    "reversing 5 channels": op("REVERSE_V2", f32(1, 2, 2, 5), ints(3)),
    "pointwise multiplier": op(
        "DEPTHWISE_CONV_2D", IMAGE, weights(1, 1, 1, 8), weights(8), depth_multiplier=2, **UNIT_STRIDES
    ),
    "maximum of one": graph(lambda b, x, y: b.op("tfl.REDUCE_MAX", b.op("tfl.ADD", x, y), [1]), f32(9, 1), f32(9, 1)),
    "padding before a max pool": padded("MAX_POOL_2D"),
    "padding before an average pool": padded("AVERAGE_POOL_2D"),
    "a value as padding before a layer": graph(
        lambda b, x: convolution(b, b.op("tfl.PADV2", x, MARGINS, np.float32(2)))
    ),
    "position among two": op("ARG_MAX", f32(3, 4, 2), axis(2), output_type="int32"),
    **{
        f"position among {count} negative numbers": graph(
            lambda b, x: b.op("tfl.ARG_MAX", b.op("tfl.SUB", x, 100), axis(2), output_type="int32"), f32(3, 4, count)
        )
        for count in (3, 5, 10)
    },
    "negative start": graph(
        lambda b, x, y, at: b.op("tfl.DYNAMIC_UPDATE_SLICE", x, y, b.op("tfl.MINIMUM", at, -1)),
        IMAGE,
        f32(1, 2, 2, 2),
        i32(4),
    ),
    "position among one": op("ARG_MAX", f32(3, 4, 1), axis(2), output_type="int32"),
    "one-hot of rank 3": op("ONE_HOT", i32(4, 2, 3), axis(5), np.float32(2), np.float32(-1), axis=-1),
    "update of rows": op("DYNAMIC_UPDATE_SLICE", ROWS, f32(2, 7), i32(2)),
    "narrowing cast": graph(lambda b, x: b.op("tfl.CAST", b.op("tfl.MUL", x, 50), out_data_type="uint8"), i32(3, 8)),
}

# Left on the CPU, or fatal.
REFUSED = {
    "one tensor twice": graph(lambda b, x: b.op("tfl.MAXIMUM", x, x)),
    "a matrix with itself": graph(lambda b, x: b.op("tfl.BATCH_MATMUL", x, x, adj_y=True)),
    "scalar with a matrix": op("SUB", ROWS, f32()),
    "scalar result": op("RESHAPE", f32(1), ints()),
    "broadcast choice": op("SELECT_V2", boolean(3, 8), weights(8), ROWS),
    "one boolean": op("LOGICAL_OR", boolean(3, 8), np.array(False)),
    "constant on the left": op("BATCH_MATMUL", weights(5, 3), f32(2, 3, 4)),
    "broadcast batch": op("BATCH_MATMUL", f32(2, 3, 4, 5), f32(2, 1, 5, 6)),
    "computed bias": op("CONV_2D", IMAGE, weights(5, 2, 2, 4), f32(5), **UNIT_STRIDES),
    "fused transposed convolution": transposed(4, 4, 2, fused_activation_function="RELU"),
    "packed matrix": graph(lambda b, x: b.op("tfl.FULLY_CONNECTED", x, packed(b, BYTES, i8(scale=0.02)), None), ROWS),
    "scalar index": op("GATHER", ROWS, axis(1), axis=0),
    "table of rank 3": graph(lambda b, x: b.op("tfl.EMBEDDING_LOOKUP", b.op("tfl.ABS", x), weights(9, 2, 3)), i32(5)),
    "constant update": op("DYNAMIC_UPDATE_SLICE", f32(1, 8), weights(1, 2), i32(2)),
    "shrinking slice": op("STRIDED_SLICE", ROWS, ints(1, 0), ints(2, 8), ints(1, 1), shrink_axis_mask=1),
    "backward slice": op("STRIDED_SLICE", ROWS, ints(0, 7), ints(3, 0), ints(1, -2)),
    "padding a matrix": op("PAD", ROWS, MARGINS[2:]),
    "symmetric padding": op("MIRROR_PAD", IMAGE, MARGINS, mode="SYMMETRIC"),
    "softmax with a temperature": op("SOFTMAX", ROWS, beta=0.5),
    "one slope": op("PRELU", IMAGE, weights(1)),
    "top of 9": op("TOPK_V2", f32(2, 9), axis(3)),
    "splitting integers": op("SPLIT", axis(1), i32(3, 8), num_splits=2),
    "an idle quantized part": graph(lambda b, x: b.emit("tfl.SPLIT", axis(1), x, num_splits=2)[1], WHOLE),
    "float16 table": graph(lambda b, x: looked_up(b, x, packed(b, weights(5, 8), "float16")), i32(6)),
    "three terms": op("ADD_N", ROWS, ROWS, ROWS),
    "response normalization": op("LOCAL_RESPONSE_NORMALIZATION", IMAGE, radius=1, bias=1.0, alpha=0.5, beta=0.75),
}
