"""One or more models for each builtin that has a definition."""

import numpy as np
from tflite_dialect.making import State, bias_for, builtin, lstm, lstm_weights, quantized

from surgery.testing import boolean, f32, i8, i16, i32, i64, u8, weights

X, IMAGE = f32(2, 3, 4), f32(2, 7, 6, 4)
Q = i8(2, 3, 4, scale=0.05, zero_point=-7)
QIMAGE = i8(1, 7, 6, 4, scale=0.02, zero_point=5)
RELU, RELU6, RELU1 = ({"fused_activation_function": name} for name in ("RELU", "RELU6", "RELU_N1_TO_1"))
POOL = {"filter_height": 3, "filter_width": 2, "stride_h": 2, "stride_w": 1}
NEED_POSITIVE = ("tfl.LOG", "tfl.SQRT", "tfl.RSQRT", "tfl.POW", "tfl.DIV", "tfl.FLOOR_DIV", "tfl.FLOOR_MOD")


def ints(*values):
    return np.array(values, np.int32)


def exact_cases():
    """Floats must agree closely, and everything else exactly."""
    for op in ["ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "LOG", "LOGISTIC", "NEG", "RELU", "RELU6", "ROUND", "RSQRT",
               "SIGN", "SIN", "SQRT", "SQUARE", "TANH", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", "GELU", "SOFTMAX",
               "LOG_SOFTMAX", "L2_NORMALIZATION", "ZEROS_LIKE", "MATRIX_DIAG"]:  # fmt: skip
        yield builtin(op, X)
    for op in ["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE",
               "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]:  # fmt: skip
        yield builtin(op, X, f32(3, 1))
        yield builtin(op, i32(3, 4), i32(4))
    for op in ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"]:
        yield builtin(op, X, [0, -1], keep_dims=True)
        yield builtin(op, i32(3, 4), 1)
    for op in ["SUM", "PROD", "MAX", "MIN"]:
        yield builtin(f"UNSORTED_SEGMENT_{op}", f32(4, 3), [1, 0, 1, 2], 3)
    for op in ["MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"]:
        yield builtin(op, IMAGE, padding="SAME", **POOL)
        yield builtin(op, f32(None, 7, 6, 4), padding="VALID", **POOL, **RELU1)
    for op in ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]:
        for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            yield builtin(op, IMAGE, [9, 4], **flags)
    yield from (
        builtin("DIV", i32(3, 4), ints(3, -2, 5, -4)),
        builtin("ADD", X, X, **RELU6),
        builtin("SUB", X, 0.5, **RELU1),
        builtin("ATAN2", X, X),
        builtin("ADD_N", X, X, X),
        builtin("BITWISE_XOR", i32(5), i32(5)),
        builtin("RIGHT_SHIFT", i32(5), 2),
        builtin("LOGICAL_NOT", boolean(5)),
        builtin("LOGICAL_AND", boolean(2, 5), boolean(5)),
        builtin("LOGICAL_OR", boolean(2, 5), boolean(5)),
        builtin("REDUCE_ANY", boolean(5, 2), [1]),
        builtin("REDUCE_ALL", boolean(5, 2), [1]),
        builtin("LEAKY_RELU", X, alpha=0.3),
        builtin("PRELU", X, weights(1, 4)),
        builtin("GELU", X, approximate=True),
        builtin("SOFTMAX", X, beta=0.4),
        builtin("LOCAL_RESPONSE_NORMALIZATION", IMAGE, radius=1, bias=1.5, alpha=0.3, beta=0.75),
        builtin("CUMSUM", X, -2, exclusive=True, reverse=True),
        builtin("RANGE", i32(), np.array(20, np.int32), np.array(3, np.int32)),
        builtin("SCATTER_ND", [[1], [3], [1]], f32(3, 2), [5, 2]),
        builtin("SEGMENT_SUM", f32(4, 3), [0, 0, 1, 2]),
        builtin("MATRIX_SET_DIAG", f32(2, 3, 3), f32(2, 3)),
        builtin("SPARSE_TO_DENSE", ints(1, 3), ints(5), f32(2), np.array(0.5, np.float32)),
        builtin("FAKE_QUANT", X, min=-1.1, max=2.3, num_bits=6),
        builtin("UNIQUE", i32(30)),
        builtin(
            "CONV_3D_TRANSPOSE",
            [1, 4, 3, 5, 3],
            weights(2, 3, 2, 3, 2),
            f32(1, 2, 3, 3, 2),
            weights(3),
            stride_d=2,
            stride_w=2,
        ),
        builtin("WHERE", boolean(3, 4)),
        builtin("CAST", X, types=[i32(2, 3, 4)]),
        builtin("CAST", Q, types=[X]),
        builtin("BITCAST", X, types=[i32(2, 3, 4)]),
        builtin("SHAPE", f32(None, 2), types=[i64(2)]),
        builtin("RANK", X),
        builtin("BROADCAST_ARGS", ints(2, 1), ints(3)),
        builtin("ARG_MAX", X, 1, types=[i32(2, 4)]),
        builtin("ARG_MIN", Q, -1),
        builtin("TOPK_V2", X, 2),
        builtin("RESHAPE", f32(None, 3, 4), [-1, 6]),
        builtin("RESHAPE", X, new_shape=(4, 6)),
        builtin("RESHAPE", Q, [24]),
        builtin("BROADCAST_TO", f32(3, 1), [2, 3, 4]),
        builtin("EXPAND_DIMS", X, -1),
        builtin("SQUEEZE", f32(1, 3, 1), squeeze_dims=(-1,)),
        builtin("REVERSE_V2", X, [1]),
        builtin("TRANSPOSE", Q, [2, 0, 1]),
        builtin("TILE", X, [1, 2, 2]),
        builtin("FILL", [2, 3], f32()),
        builtin("PACK", X, X, axis=-1),
        builtin("UNPACK", X, axis=1),
        builtin("SPLIT", -1, X, num_splits=2),
        builtin("SPLIT_V", X, [1, -1], 2, num_splits=2),
        builtin("CONCATENATION", X, f32(2, 1, 4), axis=-2),
        builtin("SLICE", X, [0, 1, 1], [-1, 2, 2]),
        builtin("STRIDED_SLICE", X, [0, -1, 3], [0, 0, 0], [1, 1, -2], end_mask=5, shrink_axis_mask=2),
        builtin("STRIDED_SLICE", X, [0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2),
        builtin("STRIDED_SLICE", X, [0, 1, 1], [2, 2, 2], [1, 1, 1], offset=True),
        builtin("DYNAMIC_UPDATE_SLICE", X, f32(1, 2, 2), [1, 5, 1]),
        builtin("PAD", Q, [[0, 0], [1, 2], [0, 1]]),
        builtin("PADV2", X, [[1, 0], [1, 2], [0, 1]], 2.5),
        builtin("MIRROR_PAD", X, [[0, 0], [1, 2], [0, 1]], mode="SYMMETRIC"),
        builtin("GATHER", X, [[2, 0], [1, 1]], axis=2, batch_dims=1),
        builtin("GATHER_ND", X, [[1, 2], [0, 0]]),
        builtin("EMBEDDING_LOOKUP", [2, 0, 2], f32(3, 4)),
        builtin("ONE_HOT", i32(5), 4, np.array(2, np.float32), np.array(-1, np.float32), axis=0),
        builtin("SELECT", boolean(2), X, X),
        builtin("SELECT_V2", boolean(4), X, f32(3, 1)),
        builtin("REVERSE_SEQUENCE", X, [2, 3], seq_dim=1, batch_dim=0),
        builtin("SPACE_TO_DEPTH", f32(1, 4, 6, 2), block_size=2),
        builtin("DEPTH_TO_SPACE", IMAGE, block_size=2),
        builtin("SPACE_TO_BATCH_ND", QIMAGE, [2, 3], [[1, 0], [1, 2]]),
        builtin("BATCH_TO_SPACE_ND", IMAGE, [2, 1], [[1, 0], [0, 2]]),
        builtin("DEQUANTIZE", Q),
        builtin("QUANTIZE", X, types=[Q]),
        builtin("QUANTIZE", Q, types=[u8(2, 3, 4, scale=0.05, zero_point=121)]),
        builtin("CONV_2D", IMAGE, weights(5, 3, 2, 4), weights(5), stride_h=2, **RELU),
        builtin("CONV_2D", f32(None, 7, 6, 4), weights(6, 2, 2, 2), weights(6), padding="VALID", dilation_w_factor=3),
        builtin("DEPTHWISE_CONV_2D", IMAGE, weights(1, 3, 2, 8), weights(8), depth_multiplier=2, dilation_h_factor=2),
        builtin("CONV_3D", f32(1, 4, 5, 4, 2), weights(2, 3, 2, 2, 3), weights(3), stride_d=2, **RELU),
        builtin("TRANSPOSE_CONV", [2, 14, 6, 3], weights(3, 3, 2, 4), IMAGE, weights(3), stride_h=2, **RELU),
        builtin("TRANSPOSE_CONV", [2, 9, 13, 3], weights(3, 3, 2, 4), IMAGE, stride_w=2, padding="VALID"),
        builtin("FULLY_CONNECTED", X, weights(5, 12), weights(5), **RELU6),
        builtin("FULLY_CONNECTED", f32(None, None, 4), weights(5, 4), None, keep_num_dims=True),
        builtin("FULLY_CONNECTED", f32(2, 4), f32(3, 4)),
        builtin("BATCH_MATMUL", X, f32(1, 5, 3), adj_x=True, adj_y=True),
    )
    yield from recurrent_cases()


def recurrent_cases():
    tanh = {"fused_activation_function": "TANH"}
    rnn = [weights(5, 3), weights(5, 5), weights(5)]
    other = [weights(4, 3), weights(4, 4), weights(4)]
    both = [*lstm_weights(3, 4), *lstm_weights(3, 4, cifg=True, peephole=True, seed=1), *[State(2, 4)] * 4]
    plain = [*lstm_weights(3, 4), *lstm_weights(3, 4, seed=1), *[State(2, 4)] * 4]
    extra = [weights(4, 3, seed=500 + n) for n in range(8)]
    yield from (
        lstm(f32(2, 7, 3), 2),
        lstm(f32(3, 2, 3), 2, operands=20, options={"time_major": True, "cell_clip": 0.3}),
        lstm(f32(2, 6, 3), 2, cifg=True, peephole=True, units=3, options={"proj_clip": 0.4}),
        lstm(f32(2, 5, 3), 2, norm=True, peephole=True, options=RELU),
        lstm(f32(2, 3), 2, op="LSTM", norm=True, cifg=True, units=2),
        builtin("BIDIRECTIONAL_SEQUENCE_LSTM", f32(6, 2, 3), *both, *[None] * 9, **tanh),
        builtin("BIDIRECTIONAL_SEQUENCE_LSTM", f32(2, 3, 3), *plain, f32(2, 3, 3), *extra, time_major=False, **tanh),
        builtin("BIDIRECTIONAL_SEQUENCE_LSTM", f32(3, 2, 3), *both, *[None] * 9, merge_outputs=True, **tanh),
        builtin("BIDIRECTIONAL_SEQUENCE_LSTM", f32(3, 2, 3), *plain, f32(3, 2, 3), *[None] * 8, **tanh),
        builtin("RNN", f32(2, 3), *rnn, State(2, 5), **RELU),
        builtin("UNIDIRECTIONAL_SEQUENCE_RNN", f32(2, 6, 3), *rnn, State(2, 5), **tanh),
        builtin(
            "BIDIRECTIONAL_SEQUENCE_RNN", f32(2, 5, 3), *rnn, State(2, 5), *other, State(2, 4), *[None] * 3,
            merge_outputs=True, **tanh,
        ),
        builtin("SVDF", f32(2, 3), weights(6, 3), weights(6, 4), weights(3), State(2, 24), rank=2, **RELU),
    )  # fmt: skip


def int8_lstm():
    x, hidden = i8(1, 6, 3, scale=1 / 64, zero_point=3), i8(1, 4, scale=1 / 128, zero_point=-2)
    given = lstm_weights(3, 4, pack=quantized)
    given[11:15] = [bias_for(x, taps, 4) for taps in given[:4]]
    states = State(type=hidden), State(type=i16(1, 4, scale=2**-12))
    return builtin(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", x, *given, *states, *[None] * 4, types=[hidden.with_shape((1, 6, 4))],
        fused_activation_function="TANH", intermediates=(*[f32(0)] * 4, hidden.with_shape((0,))),
    )  # fmt: skip


def rounding_cases():
    """Hybrid and integer kernels round on the way, so they agree with float only to a few steps."""
    result = Q._replace(quant=Q.quant._replace(scale=(0.125,), zero_point=(3,)))
    taps, depthwise = quantized(weights(5, 3, 2, 4), axis=0), quantized(weights(1, 3, 2, 4), axis=3)
    legacy, type = quantized(weights(5, 12))
    yield from (
        builtin("ADD", Q, i8(4, scale=0.02), types=[result], **RELU),
        builtin("TANH", Q, types=[i8(2, 3, 4, scale=1 / 128)]),
        builtin("MEAN", Q, [1], types=[result.with_shape((2, 4))]),
        builtin("GREATER", Q, i8(4, scale=0.0213), types=[boolean(2, 3, 4)]),
        builtin("CONCATENATION", u8(2, scale=0.1), u8(3, scale=0.05, zero_point=9), types=[u8(5, scale=0.1)]),
        builtin("CONV_2D", QIMAGE, taps, bias_for(QIMAGE, taps, 5), types=[result.with_shape((1, 7, 6, 5))]),
        builtin("DEPTHWISE_CONV_2D", QIMAGE, depthwise, bias_for(QIMAGE, depthwise, 4), depth_multiplier=1,
                types=[result.with_shape((1, 7, 6, 4))]),
        builtin("CONV_2D", IMAGE, taps, weights(5)),
        builtin("FULLY_CONNECTED", X, quantized(weights(5, 12), axis=0), weights(5), asymmetric_quantize_inputs=True),
        builtin("FULLY_CONNECTED", X, (legacy.view(np.uint8), type._replace(dtype="uint8")), weights(5)),
        builtin("BATCH_MATMUL", X, quantized(weights(4, 5))),
        lstm(f32(2, 6, 3), 2, pack=quantized, peephole=True),
        int8_lstm(),
    )  # fmt: skip
