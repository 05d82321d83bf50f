"""LSTMs spelt in many ways. Each is built from the same few weights."""

import numpy as np

from surgery.testing import build_model, f32, weights

STEPS, DEPTH, UNITS = 7, 3, 5


def gates_of(b, x, h, spelling, seed):
    """The four sums, in the order in which `spelling` computes them."""
    depth, units = x.shape[-1], h.shape[-1]
    w, u, bias = weights(depth, 4 * units, seed=seed), weights(units, 4 * units, seed=seed + 1), weights(4 * units)
    if spelling == "separate":
        parts = zip(*[np.split(array, 4, -1) for array in (w, u, bias)])
        return [
            b.op("tf.Add", b.op("tf.BiasAdd", b.op("tf.MatMul", x, w), bias), b.op("tf.MatMul", h, u))
            for w, u, bias in parts
        ]
    if spelling == "joined":
        total = b.op("tf.BiasAdd", b.op("tf.MatMul", b.op("tf.ConcatV2", h, x, 1), np.concatenate([u, w])), bias)
    elif spelling == "weights first":
        products = [b.op("tf.MatMul", m, v, transpose_a=True, transpose_b=True) for m, v in ((w, x), (u, h))]
        total = b.op("tf.Sub", b.transpose(b.op("tf.AddN", *products), [1, 0]), bias)
    else:
        total = b.op("tf.Add", b.op("tf.MatMul", x, w), b.op("tf.Add", bias, b.op("tf.MatMul", h, u)))
    if spelling == "interleaved":
        return b.emit("tf.Unpack", b.reshape(b.op("tf.Mul", total, 0.75), [-1, units, 4]), axis=2)
    return b.emit("tf.Split", 1, total, num_split=4)


def cell(
    spelling="split", order="ifgo", seed=0, forget_bias=0.0, clip=0.0, coupled=False, gate="tf.Sigmoid", peep=False
):
    """A function of a builder, the input and both states, which gives the next states."""

    def step(b, x, h, c):
        sums = dict(zip(order, gates_of(b, x, h, spelling, seed)))
        admit = b.op(gate, b.op("tf.Add", sums["i"], b.op("tf.Mul", c, 0.5)) if peep else sums["i"])
        keep = b.op("tf.Sub", 1.0, admit) if coupled else b.op(gate, b.op("tf.Add", sums["f"], forget_bias))
        c = b.op("tf.Add", b.op("tf.Mul", b.op("tf.Tanh", sums["g"]), admit), b.op("tf.Mul", keep, c))
        c = b.op("tf.ClipByValue", c, -clip, clip) if clip else c
        return b.op("tf.Mul", b.op("tf.Tanh", c), b.op(gate, sums["o"])), c

    return step


def run(b, xs, steps, looped=True, backward=False, start=0.0, units=UNITS):
    """Stacked cells along the first axis of `xs`. Gives the last cell's outputs, and its last two states."""
    length, batch, _ = xs.shape
    states = [b.const(np.full((batch, units), start, np.float32))] * (2 * len(steps))

    def advance(b, x, states):
        new = []
        for step, h, c in zip(steps, states[::2], states[1::2]):
            x, c = step(b, x, h, c)
            new += [x, c]
        return new

    if not looped:
        outputs, rows = {}, b.emit("tf.Unpack", xs)
        for time in range(length)[:: -1 if backward else 1]:
            states = advance(b, rows[time], states)
            outputs[time] = states[-2]
        return b.op("tf.Pack", *[outputs[time] for time in range(length)]), *states[-2:]

    def body(b, done, xs, table, *states):
        time = b.op("tf.Sub", length - 1, done) if backward else done
        states = advance(b, b.op("tf.GatherV2", xs, time, 0), states)
        table = b.op("tf.XlaDynamicUpdateSlice", table, b.op("tf.ExpandDims", states[-2], 0), b.vector([time, 0, 0]))
        return b.op("tf.Add", done, 1), xs, table, *states

    table = b.const(np.zeros((length, batch, units), np.float32))
    results = b.loop([b.const(0), xs, table, *states], lambda b, done, *rest: b.op("tf.Less", done, length), body)
    return results[2], *results[-2:]


def sequence_model(body, batch=1, length=STEPS):
    """`body(b, xs)` gets the input with time first."""
    return build_model({"x": f32(batch, length, DEPTH)}, lambda b, x: body(b, b.transpose(x, [1, 0, 2])))


def resolver(folder, methods):
    path = folder / "sketch.ino"
    calls = "".join(f"  resolver.Add{method}();\n" for method in methods.split())
    path.write_text(f"tflite::MicroMutableOpResolver<20> resolver;\nvoid setup() {{\n{calls}}}\n")
    return path
