"""Random models that need no TensorFlow: every kind of op, at every rank, with shared and constant operands."""

import math
import random

import numpy as np

from surgery.errors import SurgeryError
from surgery.ir import Type
from surgery.testing import build_model

STEPS = []
_MOST_ELEMENTS = 1500
_ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


class Maker:
    """Grows a pool of tensors. Floats in `exact` hold multiples of 1/4, so they round and compare stably."""

    def __init__(self, b, rng, inputs, max_rank):
        self.b, self.rng, self.max_rank = b, rng, max_rank
        self.pool, self.exact = list(inputs), set(inputs)

    def grow(self, count, steps):
        for _ in range(50 * count):
            x = self.rng.choice(self.pool[-2:] if self.rng.random() < 0.65 else self.pool)
            made = self.attempt(self.rng.choice(steps), x)
            self.pool += made
            if not (count := count - bool(made)):
                break

    def attempt(self, function, x):
        """Many draws make no sense, such as an axis of a scalar."""
        try:
            results = function(self, x)
        except (SurgeryError, ValueError, IndexError):
            return []
        results = results if isinstance(results, list) else [results]
        return [y for y in results if y and y.const is None and y not in self.pool and self.fits(y)]

    def fits(self, y):
        return y.type.is_static and y.rank <= self.max_rank and 0 < y.type.size <= _MOST_ELEMENTS

    def op(self, name, *operands, **attrs):
        return self.b.op(name if "." in name else f"tf.{name}", *operands, **attrs)

    def pick(self, words):
        return self.rng.choice(words.split())

    def flip(self, chance=0.5):
        return self.rng.random() < chance

    def numbers(self, shape, dtype="float32"):
        return draw(self.rng, Type(dtype, tuple(shape)))

    def axis(self, x):
        return self.rng.randrange(x.rank) - x.rank * self.flip(0.2)

    def is_exact(self, x):
        return x.dtype != "float32" or x in self.exact or x.const is not None

    def keeping(self, y, *sources):
        if all(map(self.is_exact, sources)):
            self.exact.update(y if isinstance(y, list) else [y])
        return y

    def like(self, x):
        """A tensor of the same type: computed, or constant."""
        if self.flip(0.3):
            return self.b.const(self.numbers(x.shape, x.dtype))
        return self.rng.choice([other for other in self.pool if other.type == x.type] or [x])

    def partner(self, x):
        """Something that broadcasts with `x`."""
        if self.flip(0.55):
            return self.rng.choice([y for y in self.pool if y.dtype == x.dtype and broadcasts(x, y)] or [x])
        trailing = (1, *x.shape)[self.rng.randint(x.rank > 3 or self.flip(0.9), x.rank + 1) :]
        sizes = [size if self.flip(0.7) else 1 if size > 1 else 3 for size in trailing]
        return self.b.const(self.numbers(sizes, x.dtype))

    def floats(self, x):
        return x if x.dtype == "float32" else self.keeping(self.b.cast(x, "float32"))

    def bounded(self, x):
        return self.floats(x) if self.is_exact(x) else self.op("Tanh", x)

    def positive(self, x):
        return self.op("Add", self.op("Abs", x), 1)

    def activation(self):
        return {"fused_activation_function": self.rng.choice(_ACTIVATIONS)}


def broadcasts(x, y):
    return all(1 in pair or pair[0] == pair[1] for pair in zip(x.shape[::-1], y.shape[::-1]))


def draw(rng, type):
    whole = np.random.default_rng(rng.getrandbits(32)).integers(-8, 9, type.shape)
    return np.asarray({"float32": whole / 4, "bool": whole > 0}.get(type.dtype, whole), type.dtype)


@step(4)
def unary(m, x):
    x = m.floats(x)
    plain = "Relu Relu6 Elu Softplus Sigmoid Tanh Abs Neg Erf tfl.HARD_SWISH tfl.RELU_N1_TO_1 tfl.RELU_0_TO_1"
    return m.rng.choice([
        lambda: m.op(m.pick(plain), x),
        lambda: m.op(m.pick(plain), x),
        lambda: m.op(m.pick("Exp Sin Cos Square Atan"), m.bounded(x)),
        lambda: m.op(m.pick("Sqrt Rsqrt Log Reciprocal"), m.positive(x)),
        lambda: m.op("LeakyRelu", x, alpha=m.rng.choice([0.2, 2.0, -0.5, 0.0, 1.0])),
        lambda: m.op("tfl.GELU", x, approximate=m.flip()),
        lambda: m.op("Pow", m.bounded(x), m.rng.choice([2.0, 3.0, 1.0, 0.0])),
        lambda: m.op("tfl.PRELU", x, m.numbers([n if m.flip(0.8) else 1 for n in x.shape[m.rng.randrange(x.rank) :]])),
    ])()  # fmt: skip


@step(7)
def binary(m, x):
    first, second = m.rng.sample([x, m.partner(x)], 2)
    if x.dtype == "bool":
        return m.op(m.pick("LogicalAnd LogicalOr Equal NotEqual"), first, second)
    if x.dtype == "int32" and m.flip(0.3):
        return m.op(m.pick("FloorDiv FloorMod TruncateDiv"), first, m.positive(second))
    if x.dtype == "int32" or m.flip():
        return m.keeping(m.op(m.pick("Add Sub Maximum Minimum"), first, second), first, second)
    return m.rng.choice([
        lambda: m.op(m.pick("tfl.ADD tfl.SUB tfl.MUL"), first, second, **m.activation()),
        lambda: m.op(m.pick("Mul Mul SquaredDifference"), first, second),
        lambda: m.op("tfl.DIV", first, m.positive(second), **m.activation()),
        lambda: m.op("Pow", m.positive(m.bounded(first)), m.bounded(second)),
        lambda: m.op("AddN", x, *[m.like(x) for _ in range(m.rng.randint(1, 2))]),
    ])()  # fmt: skip


@step(4)
def discontinuous(m, x):
    other = m.partner(x)
    if x.dtype == "bool":
        y = m.rng.choice([y for y in m.pool if broadcasts(x, y)])
        z = m.partner(y)
        return m.rng.choice([
            lambda: m.keeping(m.op("SelectV2", x, *m.rng.sample([y, z], 2)), y, z),
            lambda: m.op("LogicalNot", x),
            lambda: m.keeping(m.b.cast(x, m.pick("float32 int32"))),
        ])()  # fmt: skip
    if not (m.is_exact(x) and m.is_exact(other)):
        return None
    compared = m.op(m.pick("Less LessEqual Greater GreaterEqual Equal NotEqual"), *m.rng.sample([x, other], 2))
    return m.keeping(m.rng.choice([
        lambda: compared,
        lambda: m.op("SelectV2", compared, *m.rng.sample([x, other], 2)),
        lambda: m.op("SelectV2", m.numbers(other.shape, "bool"), x, other),
        lambda: m.op(m.pick("Floor Ceil Round Sign"), m.floats(x)),
        lambda: m.op(m.pick("FloorMod FloorDiv"), x, m.rng.choice([2, -4])),
        lambda: m.b.cast(x, m.pick("float32 int32 bool")),
        lambda: m.op(m.pick("ArgMax ArgMin"), x, m.axis(x), output_type="int32"),
        lambda: m.b.emit("tf.TopKV2", x, m.rng.randint(1, x.shape[-1])),
        lambda: m.op("OneHot", m.b.cast(x, "int32"), 4, *np.float32([1.5, -1]), axis=m.rng.randint(-1, x.rank)),
    ])())  # fmt: skip


@step(4)
def reduce(m, x):
    axes, keep = sorted({m.axis(x) % x.rank for _ in range(m.rng.randint(1, 3))}), m.flip()
    if x.dtype != "float32":
        return m.op(m.pick("All Any" if x.dtype == "bool" else "Sum Max Min"), x, axes, keep_dims=keep)
    return m.rng.choice([
        lambda: m.op(m.pick("Mean Sum"), x, axes, keep_dims=keep),
        lambda: m.keeping(m.op(m.pick("Max Min"), x, axes, keep_dims=keep), x),
        lambda: m.op("Prod", m.bounded(x), axes[:1], keep_dims=keep),
        lambda: m.op(m.pick("Softmax LogSoftmax tfl.L2_NORMALIZATION"), m.positive(x)),
        lambda: m.op("tfl.SOFTMAX", x, beta=m.rng.choice([1.0, 0.5])),
        lambda: m.op("Cumsum", x, m.axis(x), exclusive=m.flip(0.3), reverse=m.flip(0.3)),
    ])()  # fmt: skip


@step(4)
def reshape(m, x):
    sizes, left = [], x.type.size
    for _ in range(m.rng.randint(0, m.max_rank - 1)):
        sizes.append(m.rng.choice([n for n in (1, 2, 2, 3, 3, 4, 5) if left % n == 0]))
        left //= sizes[-1]
    return m.keeping(m.b.reshape(x, m.rng.sample([*sizes, left], len(sizes) + 1)), x)


@step(9)
def move(m, x):
    rng, axis, other = m.rng, m.axis(x), m.like(x)
    size, start = x.shape[axis], rng.randrange(x.shape[axis])
    starts = [rng.randrange(n) * m.flip() for n in x.shape]
    margins = [[rng.randint(0, min(2, n - 1)) * m.flip() for _ in range(2)] for n in x.shape]
    masks = {name: rng.getrandbits(x.rank) * m.flip(0.4) for name in ("begin_mask", "end_mask", "shrink_axis_mask")}
    steps = [1 if masks["shrink_axis_mask"] else rng.choice([1, 1, 2, 3, -1]) for _ in x.shape]
    ends = [-n - 1 if by < 0 else n + m.flip(0.1) for n, by in zip(x.shape, steps)]
    return m.keeping(rng.choice([
        lambda: m.b.transpose(x, rng.sample(range(x.rank), x.rank)),
        lambda: m.b.transpose(x, rng.sample(range(x.rank), x.rank)),
        lambda: m.op("ExpandDims", x, rng.randint(0, x.rank)),
        lambda: m.op("ConcatV2", *rng.sample([x, other, x], rng.randint(2, 3)), axis),
        lambda: m.op("Pack", *rng.sample([x, other], 2), axis=rng.randint(0, x.rank)),
        lambda: m.b.emit("tf.Unpack", x, axis=axis, num=size)[:4],
        lambda: m.b.emit("tf.Split", m.b.const(axis), x, num_split=rng.choice([n for n in (1, 2, 3) if size % n == 0])),
        lambda: m.b.emit("tf.SplitV", x, [start, size - start], axis, num_split=2),
        lambda: m.op("Slice", x, starts, [rng.choice([-1, rng.randint(1, n - at)]) for n, at in zip(x.shape, starts)]),
        lambda: m.op("StridedSlice", x, starts, ends, steps, **masks),
        lambda: m.op("GatherV2", x, rng.choice([start, [start, 0, start], [[0, start]] * 2]), axis),
        lambda: m.op("GatherNd", x, [starts[:2], [0, 0][: x.rank]]),
        lambda: m.op("Tile", x, [rng.choice([1, 1, 2, 3]) for _ in x.shape]),
        lambda: m.op("BroadcastTo", x, [2] * m.flip() + [n if n > 1 else rng.randint(1, 3) for n in x.shape]),
        lambda: m.op("ReverseV2", x, sorted({axis % x.rank, m.axis(x) % x.rank})),
        lambda: m.op("Pad", x, [[before + m.flip(0.1), after] for before, after in margins]),
        lambda: m.op("PadV2", x, margins, m.numbers((), x.dtype)),
        lambda: m.op("MirrorPad", x, margins, mode=m.pick("REFLECT SYMMETRIC")),
    ])(), x, other)  # fmt: skip


@step(2)
def recombine(m, x):
    """The parts of a split, some of them changed, meet again."""
    axis = m.axis(x)
    count = m.rng.choice([n for n in (2, 3, 4) if x.shape[axis] % n == 0])
    if m.flip(0.7) or count < x.shape[axis]:
        parts = m.b.emit("tf.Split", m.b.const(axis), x, num_split=count)
    else:
        parts = m.b.emit("tf.Unpack", x, axis=axis, num=count)
    parts = [m.floats(part) for part in m.rng.sample(parts, m.rng.randint(2, count))]
    for place in m.rng.choices(range(len(parts)), k=m.rng.randint(0, 3)):
        parts[place] = m.op(m.pick("Tanh Neg Relu"), parts[place])
    return m.rng.choice([
        lambda: m.op("ConcatV2", *parts, m.axis(parts[0])),
        lambda: m.op("Pack", *parts, axis=m.rng.randint(0, parts[0].rank)),
        lambda: m.op(m.pick("Add Mul Sub Maximum"), *parts[:2]),
        lambda: m.op("Add", m.op("Mul", *parts[:2]), parts[-1]),
    ])()  # fmt: skip


@step(2)
def look_up(m, x):
    """With positions that are computed."""
    if x.dtype == "bool" or not m.is_exact(x):
        return None
    table = m.rng.choice(m.pool) if m.flip() else m.b.const(m.numbers([5, 3, 2][: m.rng.randint(1, 3)]))
    axis = m.rng.randrange(table.rank)
    positions = m.op("FloorMod", m.b.cast(x, "int32"), table.shape[axis])
    if m.flip(0.2) and table.const is None:
        corner = m.op("Mul", m.op("Slice", m.b.reshape(positions, [-1]), [0], [1]), np.eye(table.rank, dtype="i")[axis])
        patch = m.numbers([1 if at == axis else n for at, n in enumerate(table.shape)], table.dtype)
        return m.keeping(m.op("XlaDynamicUpdateSlice", table, patch, corner), table)
    return m.keeping(m.op("GatherV2", table, positions, axis), table)


@step(4)
def product(m, x):
    x, width, flags = m.bounded(x), m.rng.randint(1, 6), {"adj_x": m.flip(0.3), "adj_y": m.flip(0.3)}
    if m.flip():
        depth = x.shape[-1] if m.flip(0.8) else math.prod(x.shape[-2:])
        weights, bias = m.numbers([width, depth]) / 2, m.numbers([width]) if m.flip() else None
        keeps = m.flip() and depth == x.shape[-1]
        if m.flip(0.15):
            weights = m.b.as_rows(m.bounded(m.like(x)), depth)
            bias = None if bias is None else m.numbers(weights.shape[:1])
        return m.op("tfl.FULLY_CONNECTED", x, weights, bias, keep_num_dims=keeps, **m.activation())
    if m.flip(0.4):
        return m.op("BatchMatMulV2", x, m.bounded(m.like(x)), adj_x=flags["adj_x"], adj_y=not flags["adj_x"])
    batch = [n if m.flip(0.7) else 1 for n in x.shape[m.rng.randint(0, x.rank - 2) : -2]]
    depth = x.shape[-2 if flags["adj_x"] else -1]
    y = m.b.const(m.numbers([*batch, *([width, depth] if flags["adj_y"] else [depth, width])]) / 2)
    if m.flip(0.3):
        y = m.op("Mul", y, m.op("Max", x, list(range(x.rank))))
    if m.flip(0.3):
        return m.op("BatchMatMulV2", y, x, adj_x=not flags["adj_y"], adj_y=not flags["adj_x"])
    return m.op("tfl.BATCH_MATMUL", x, y, **flags)


@step(7)
def image(m, x):
    rng, x = m.rng, m.bounded(x)
    batch, height, width, depth = x.shape
    padding, out = m.pick("SAME VALID"), rng.randint(1, 5)
    window = [rng.randint(1, 5 if padding == "SAME" else min(3, n)) for n in (height, width)]
    slide = {"padding": padding, "stride_h": rng.randint(1, 3), "stride_w": rng.randint(1, 3)}
    spread = {f"dilation_{side}_factor": rng.choice([1, 1, 2]) if padding == "SAME" else 1 for side in "hw"}
    layer, times = slide | spread | m.activation(), rng.randint(1, 2)
    groups = rng.choice([n for n in (1, 1, 1, 2, depth) if depth % n == 0])
    strides = zip((height, width), (slide["stride_h"], slide["stride_w"]), window)
    larger = [(n - 1) * by + rng.randint(1, by) + (padding == "VALID") * (size - 1) for n, by, size in strides]
    corners = rng.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])

    pool = {"filter_height": window[0], "filter_width": window[1], **slide, **m.activation()}

    def convolution(x):
        weights = m.numbers([out * groups, *window, depth // groups]) / 4
        return m.op("tfl.CONV_2D", x, weights, m.numbers([out * groups]), **layer)

    def depthwise(x):
        weights, bias = m.numbers([1, *window, depth * times]) / 4, m.numbers([depth * times])
        return m.op("tfl.DEPTHWISE_CONV_2D", x, weights, bias, depth_multiplier=times, **layer)

    def transposed(x):
        weights, bias = m.numbers([out, *window, depth]) / 4, [m.numbers([out])] * m.flip()
        return m.op("tfl.TRANSPOSE_CONV", [batch, *larger, out], weights, x, *bias, **slide, **m.activation())

    if m.flip(0.25):
        x = m.op("PadV2", x, [[0, 0], [0, 1], [2, 1], [0, 0]], rng.choice([0.0, -1.5]))
    return rng.choice([
        lambda: convolution(x),
        lambda: convolution(x),
        lambda: depthwise(x),
        lambda: transposed(x) if x.shape[1] == height else None,
        lambda: m.op(m.pick("tfl.MAX_POOL_2D tfl.AVERAGE_POOL_2D"), x, **pool),
        lambda: m.op("ResizeBilinear", x, [rng.randint(1, 9), rng.randint(1, 9)], **corners),
        lambda: m.op("ResizeNearestNeighbor", x, [rng.randint(1, 9), rng.randint(1, 9)], **corners),
        lambda: m.op("LRN", x, depth_radius=1, bias=1.0, alpha=0.5, beta=0.75),
        lambda: m.op("DepthToSpace", m.op("Tile", x, [1, 1, 1, 4]) if depth % 4 else x, block_size=2),
        lambda: m.op("SpaceToDepth", m.op("Tile", x, [1, 2, 2, 1]), block_size=2),
    ])()  # fmt: skip


def random_model(seed, length=None, max_rank=6, steps=STEPS):
    """A model whose ports have a rank of at most 4, and inputs for it."""
    rng = random.Random(seed)
    sizes = (1, 2, 3, 4, 4, 5, 6, 8)
    shape = [rng.choice([1, 1, 2, 3]), *(rng.choice(sizes) for _ in range(rng.choice([0, 1, 2, 3, 3])))]
    shapes = [shape, [n if rng.random() < 0.8 else 1 for n in shape[rng.randrange(len(shape)) * rng.randint(0, 1) :]]]
    dtype = rng.choice(["float32"] * 6 + ["int32"])
    types = [Type(dtype, tuple(own)) for own in shapes[: rng.randint(1, 2)]]

    def body(b, *inputs):
        m = Maker(b, rng, inputs, max_rank)
        m.grow(length or rng.randint(2, 6), steps)
        chosen = dict.fromkeys([m.pool[-1], *rng.sample(m.pool, rng.choice([0, 0, 1]))])
        return [y if y.rank <= 4 else b.as_rows(y, y.shape[-1]) for y in chosen]

    return build_model(types, body, "tflite"), [draw(rng, type) for type in types]
