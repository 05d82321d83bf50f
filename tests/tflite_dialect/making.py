"""Small .tflite models, and inputs for them."""

import numpy as np

from surgery.ir import Model, Quant, Type, build_graph
from surgery.testing import f32, weights


def quantized(real, dtype="int8", axis=None, zero_point=0):
    """Weights as an `(array, type)` operand, with one scale or one per index of `axis`."""
    others = None if axis is None else tuple(other for other in range(real.ndim) if other != axis)
    steps = {"int4": 7, "int16": 32767}.get(dtype, 127)
    scales = (np.abs(real).max(others).reshape(-1) / np.float32(steps)).tolist()
    quant = Quant(tuple(scales), (zero_point,) * len(scales), axis or 0)
    return quant.quantize(real, dtype), Type(dtype, real.shape, quant)


def bias_for(x, taps, count):
    scales = (np.float32(x.quant.scale[0]) * np.array(taps[1].quant.scale, np.float32)).tolist()
    quant = Quant(tuple(scales), (0,) * len(scales))
    return quant.quantize(weights(count), "int32"), Type("int32", (count,), quant)


class State:
    """Stands for a variable tensor among the operands."""

    def __init__(self, *shape, type=None):
        self.type = type or f32(*shape)


def operand(b, item):
    if isinstance(item, State):
        return b.emit("tfl.VARIABLE_TENSOR", types=[item.type], name=f"state_{len(b.nodes)}")[0]
    return b.const(*item) if isinstance(item, tuple) else item


def builtin(op, /, *operands, **attrs):
    """As `one_op`, for a builtin whose operands may also be `quantized` weights or `State`."""

    def body(b, *inputs):
        remaining = iter(inputs)
        values = [next(remaining) if isinstance(item, Type) else operand(b, item) for item in operands]
        return b.emit(op if "." in op else f"tfl.{op}", *values, **attrs)

    return Model("tflite", [build_graph([item for item in operands if isinstance(item, Type)], body, "main")])


def inputs_for(model, seed=0, positive=False):
    rng = np.random.default_rng(seed)

    def sample(type):
        shape = [3 if size is None else size for size in type.shape]
        if type.dtype == "bool":
            return np.asarray(rng.random(shape) > 0.5)
        if type.dtype.startswith("float"):
            values = np.asarray(rng.standard_normal(shape) * 2, type.dtype)
            return np.abs(values) + values.dtype.type(0.1) if positive else values
        bounds = np.iinfo(type.dtype)
        low, high = (bounds.min, bounds.max) if bounds.bits <= 16 else (1, 9) if positive else (-9, 9)
        return np.asarray(rng.integers(low, high, shape, endpoint=True), type.dtype)

    return [sample(value.type) for value in model.graph.inputs]


def lstm_weights(depth, cells, cifg=False, peephole=False, units=None, seed=0, pack=lambda real: real):
    """The 17 operands that every LSTM op lists."""

    def gates(make, skip_first=cifg, count=4):
        return [None if skip_first and gate == 0 else make(seed * 10 + gate) for gate in range(count)]

    return [
        *gates(lambda n: pack(weights(cells, depth, seed=n))),
        *gates(lambda n: pack(weights(cells, units or cells, seed=n + 100))),
        *(gates(lambda n: pack(weights(cells, seed=n + 200)), count=3) if peephole else [None] * 3),
        *gates(lambda n: weights(cells, seed=n + 300)),
        *([pack(weights(units, cells, seed=seed)), weights(units, seed=seed)] if units else [None] * 2),
    ]


def lstm(x, batch, cells=4, norm=False, operands=24, op="UNIDIRECTIONAL_SEQUENCE_LSTM", options=None, **form):
    norms = [weights(cells, seed=400 + n) + 1 if norm and (n or not form.get("cifg")) else None for n in range(4)]
    states = State(batch, form.get("units") or cells), State(batch, cells)
    given = [x, *lstm_weights(x.shape[-1], cells, **form), *states, *norms][:operands]
    return builtin(op, *given, **{"fused_activation_function": "TANH", **(options or {})})


def only(tmp_path, ops, base="tflite"):
    path = tmp_path / "mine.toml"
    path.write_text(f'extends = "{base}"\nops = "{ops}"\n')
    return path


def weight_types(model):
    return {
        value.dtype
        for node in model.walk()
        for value in node.inputs
        if (value.rank or 0) > 1 and value.const is not None
    }
