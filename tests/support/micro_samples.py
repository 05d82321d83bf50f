"""One-op models in the forms that some release of TFLite Micro, or some chip's kernels, refuse or get wrong."""

import numpy as np
from tflite_dialect.making import builtin, lstm, quantized

from surgery.ir import Quant, Type
from surgery.testing import boolean, f32, i8, i16, i32, u8, weights

ACTIVATION = "fused_activation_function"
PLAIN_TYPES = {"f32": f32, "i8": i8, "u8": u8, "i16": i16, "i32": i32, "bool": boolean}


def data(kind, *shape, scale=1 / 32, zero_point=5):
    """A float, int8 or int16 tensor of the same range."""
    if kind == "f32":
        return f32(*shape)
    return i8(*shape, scale=scale, zero_point=zero_point) if kind == "int8" else i16(*shape, scale=scale / 256)


def layer(op, kind, shape, taps, result, axis=0, bias=True, packing=None, **options):
    """`axis` is that of the scales, or None for one scale. `bias` may name its type."""
    x, real = data(kind, *shape), weights(*taps)
    stored, offsets = real, weights(result[-1])
    if kind != "f32":
        stored = quantized(real, axis=axis, **(packing or {}))
        scales = (np.float32(x.quant.scale[0]) * np.array(stored[1].quant.scale, np.float32)).tolist()
        quant = Quant(tuple(scales), (0,) * len(scales))
        dtype = bias if isinstance(bias, str) else "int32" if kind == "int8" else "int64"
        offsets = np.round(offsets / scales).astype(dtype), Type(dtype, offsets.shape, quant)
    operands = [list(result), stored, x] if op == "TRANSPOSE_CONV" else [x, stored]
    operands += [offsets] if bias else [None] if op == "FULLY_CONNECTED" else []
    return builtin(op, *operands, types=[data(kind, *result, scale=1 / 8, zero_point=-9)], **options)


def layers():
    image, same = (1, 6, 5, 4), {"padding": "SAME"}
    shapes = {
        "FULLY_CONNECTED": ((2, 8), (5, 8), (2, 5), 0, {}),
        "FULLY_CONNECTED/rank 3": ((2, 3, 8), (5, 8), (2, 3, 5), 0, {"keep_num_dims": True}),
        "FULLY_CONNECTED/rank 5": ((2, 1, 2, 3, 8), (5, 8), (2, 1, 2, 3, 5), 0, {"keep_num_dims": True}),
        "FULLY_CONNECTED/rank 1": ((8,), (5, 8), (5,), 0, {"keep_num_dims": True}),
        "FULLY_CONNECTED/flattening": ((2, 3, 4), (5, 12), (2, 5), 0, {}),
        "CONV_2D": (image, (3, 3, 2, 4), (1, 6, 5, 3), 0, same),
        "CONV_2D/batch": ((2, 6, 5, 4), (3, 3, 2, 4), (2, 3, 5, 3), 0, {**same, "stride_h": 2}),
        "CONV_2D/1x1": ((3, 1, 1, 8), (5, 1, 1, 8), (3, 1, 1, 5), 0, {"padding": "VALID"}),
        "CONV_2D/1x1 strided": (image, (5, 1, 1, 4), (1, 3, 3, 5), 0, {**same, "stride_h": 2, "stride_w": 2}),
        "CONV_2D/row": ((1, 1, 8, 4), (3, 1, 3, 4), (1, 1, 8, 3), 0, same),
        "CONV_2D/dilated": (image, (3, 3, 2, 4), (1, 6, 5, 3), 0, {**same, "dilation_h_factor": 2}),
        "CONV_2D/grouped": (image, (6, 3, 2, 2), (1, 6, 5, 6), 0, same),
        "DEPTHWISE_CONV_2D": (image, (1, 3, 3, 4), (1, 6, 5, 4), 3, {**same, "depth_multiplier": 1}),
        "DEPTHWISE_CONV_2D/doubling": ((2, 6, 5, 4), (1, 3, 2, 8), (2, 6, 5, 8), 3, {**same, "depth_multiplier": 2}),
        "DEPTHWISE_CONV_2D/dilated": (
            image, (1, 3, 3, 4), (1, 6, 5, 4), 3, {**same, "depth_multiplier": 1, "dilation_w_factor": 2},
        ),
        "TRANSPOSE_CONV": (image, (3, 3, 2, 4), (1, 12, 5, 3), 0, {**same, "stride_h": 2}),
        "TRANSPOSE_CONV/valid": (image, (3, 3, 2, 4), (1, 8, 10, 3), 0, {"padding": "VALID", "stride_w": 2}),
    }  # fmt: skip
    for name, (*sizes, axis, options) in shapes.items():
        op = name.partition("/")[0]
        variants = {"": {}, "no bias": {"bias": False}, "relu": {ACTIVATION: "RELU"}} if name == op else {"": {}}
        for kind in ("f32", "int8", "int16"):
            own = dict(variants)
            if name == op and kind == "int8":
                own |= {"int4": {"packing": {"dtype": "int4"}}, "zero point": {"packing": {"zero_point": 3}}}
            if name == op and kind == "int16":
                own["int32 bias"] = {"bias": "int32"}
            for variant, more in own.items():
                for scales in {"one scale": None, "per channel": axis}.items() if kind != "f32" else [("", None)]:
                    yield f"{name} {kind} {scales[0]} {variant}", layer(op, kind, *sizes, scales[1], **options, **more)


def arithmetic():
    pairs = {"equal": ((2, 3), (2, 3)), "both ways": ((2, 1, 4), (3, 1)), "scalar first": ((), (2, 3))}
    pairs |= {f"rank {rank}": ((2, 1, 3, 1, 2, 1, 2)[:rank], (1, 2, 1, 2, 1, 3, 1)[:rank]) for rank in (5, 6, 7)}
    for name, shapes in pairs.items():
        result = np.broadcast_shapes(*shapes)
        for kind in ("f32", "int8", "int16", "i32"):
            x, y = (i32(*s) if kind == "i32" else data(kind, *s, scale=1 / 32 / n) for n, s in enumerate(shapes, 1))
            types = [i32(*result) if kind == "i32" else data(kind, *result, scale=1 / 8, zero_point=-9)]
            for op in ("ADD", "SUB", "MUL"):
                yield f"{op} {kind} {name}", builtin(op, x, y, types=types)
                if len(result) < 5:
                    yield f"{op} {kind} {name} relu6", builtin(op, x, y, types=types, **{ACTIVATION: "RELU6"})
            yield f"SQUARED_DIFFERENCE {kind} {name}", builtin("SQUARED_DIFFERENCE", x, y, types=types)
            yield f"MAXIMUM {kind} {name}", builtin("MAXIMUM", x, x.with_shape(shapes[1]), types=[x.with_shape(result)])
        x, y = (f32(*shape) for shape in shapes)
        for op in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "LESS", "EQUAL"):
            yield f"{op} {name}", builtin(op, x, y)
        yield f"LOGICAL_OR {name}", builtin("LOGICAL_OR", *(boolean(*shape) for shape in shapes))
        yield f"SELECT_V2 {name}", builtin("SELECT_V2", boolean(*shapes[0]), y, x)
    yield "SELECT_V2 one element", builtin("SELECT_V2", boolean(), f32(1, 1), f32(1))


def conversions():
    for source, make in PLAIN_TYPES.items():
        for result in PLAIN_TYPES.keys() - {source}:
            if source != "f32" or result in ("i32", "bool"):  # out of range, a float's cast is undefined
                yield f"CAST {source} to {result}", builtin("CAST", make(40), types=[PLAIN_TYPES[result](40)])
    kinds = {kind: data(kind, 40) for kind in ("f32", "int8", "int16")}
    kinds |= {"uint8": u8(40, scale=1 / 32, zero_point=133), "int32": Type("int32", (40,), Quant((1 / 64,), (0,)))}
    for source, x in kinds.items():
        for result, y in kinds.items():
            if source != "f32" or result != "f32":
                op = "DEQUANTIZE" if result == "f32" else "QUANTIZE"
                yield f"{op} {source} to {result}", builtin(op, x, types=[y])


def reductions():
    for op in ("MEAN", "SUM", "REDUCE_MAX"):
        for kind in ("f32", "int8", "int16"):
            for axes in ([1, 2], [-1], [0, 2], [1], [0, 1, 2, 3], [2, 1]):
                for keeps in (False, True):
                    x = data(kind, 2, 3, 5, 4)
                    shape = np.zeros(x.shape).sum(tuple(axes), keepdims=keeps).shape
                    for name, y in {"": x, "rescaled": data(kind, scale=1 / 8, zero_point=-9)}.items():
                        if not (name and kind == "f32"):
                            model = builtin(op, x, axes, keep_dims=keeps, types=[y.with_shape(shape)])
                            yield f"{op} {kind} {axes} {keeps} {name}", model
    for shape in ((1, 1, 1, 8), (2, 3, 40), (8,)):
        probabilities = [i8(*shape, scale=1 / 256, zero_point=-128)]
        yield f"SOFTMAX int8 {list(shape)}", builtin("SOFTMAX", data("int8", *shape), beta=1.0, types=probabilities)
    window = {"padding": "SAME", "stride_w": 2, "stride_h": 1, "filter_width": 3, "filter_height": 2}
    for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        for kind in ("f32", "int8", "int16"):
            for batch in (1, 2):
                x = data(kind, batch, 5, 6, 3)
                types = [x.with_shape((batch, 5, 3, 3))]
                yield f"{op} {kind} batch {batch}", builtin(op, x, types=types, **window, **{ACTIVATION: "RELU"})


def lstms():
    for batch in (1, 2):
        yield f"LSTM batch {batch}", lstm(f32(batch, 5, 3), batch)
        yield f"LSTM batch {batch} time major", lstm(f32(5, batch, 3), batch, options={"time_major": True})
        yield f"LSTM batch {batch} clipped", lstm(f32(batch, 5, 3), batch, options={"cell_clip": 0.3})


def samples():
    """Each model, with a name."""
    for family in (layers, arithmetic, conversions, reductions, lstms):
        for name, model in family():
            yield " ".join(name.split()), model
