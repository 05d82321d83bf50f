"""Random TensorFlow graphs: ops, shapes, dtypes, broadcasting, shared operands, tables, conditions, loops and state."""

import random
from dataclasses import dataclass

import numpy as np
import tensorflow.compat.v1 as tf

STEPS = []
RUNS = 2


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


@dataclass
class Sample:
    """`model` is a GraphDef or a .meta's path. `runs` are consecutive; `resized` has another batch, if it is open."""

    model: object
    outputs: list
    runs: list
    resized: tuple | None


class Maker:
    """Grows a pool of float tensors. Those in `exact` hold multiples of 1/4, so they round and compare stably."""

    def __init__(self, rng, pool, exact=(), depth=0):
        self.rng, self.pool, self.depth = rng, list(pool), depth
        self.exact = list(exact)

    def grow(self, count):
        for _ in range(count):
            x = self.rng.choice(self.pool[-3:] if self.rng.random() < 0.7 else self.pool)
            result = self.rng.choice(STEPS)(self, x)
            if result is not None and result.shape.rank <= 5 and 0 < np.prod([n or 3 for n in sizes(result)]) <= 3000:
                self.pool.append(result)
        return self.pool[-1]

    def numbers(self, *shape):
        return np.float32(np.random.default_rng(self.rng.getrandbits(32)).integers(-8, 9, shape) / 4)

    def partner(self, x):
        """Something that broadcasts into `x`: another tensor, or a constant."""
        alike = [other for other in self.pool if sizes(other) == sizes(x)]
        if self.rng.random() < 0.5:
            return self.rng.choice(alike or [x])
        trailing = sizes(x)[self.rng.randint(0, x.shape.rank) :]
        return tf.constant(self.numbers(*[size if size and self.rng.random() < 0.7 else 1 for size in trailing]))

    def axis(self, x):
        """An axis of known size, counted from either end; None if there is none."""
        axes = [axis for axis, size in enumerate(sizes(x)) if size]
        return self.rng.choice(axes) - self.rng.choice([0, x.shape.rank]) if axes else None

    def moved(self, x, result):
        if any(x is other for other in self.exact):
            self.exact.append(result)
        return result

    def same_shape(self, x, *others):
        """A random function of `x` with the same shape, for a branch or a loop's body."""
        inner = Maker(self.rng, [*others, x], depth=self.depth + 1)
        inner.grow(self.rng.randint(1, 3))
        return tf.tanh([value for value in inner.pool if sizes(value) == sizes(x)][-1] + 0.25)


def sizes(x):
    return x.shape.as_list()


def positive(x):
    return tf.square(x) + 0.5


@step(4)
def unary(m, x):
    bounded = tf.tanh(x) * 0.9
    return m.rng.choice([
        tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.softsign, tf.nn.leaky_relu, tf.sigmoid,
        tf.tanh, tf.abs, tf.negative, tf.erf, tf.erfc, tf.atan, tf.asinh, tf.identity, tf.stop_gradient,
        lambda x: tf.clip_by_value(x, -0.5, 1.5), lambda x: tf.minimum(tf.nn.relu(x), 1.25),
        lambda x: m.rng.choice([tf.sqrt, tf.rsqrt, tf.log, tf.log1p, tf.reciprocal])(positive(x)),
        lambda x: m.rng.choice([tf.exp, tf.expm1, tf.sin, tf.cos, tf.tan, tf.sinh, tf.cosh])(bounded),
        lambda x: m.rng.choice([tf.asin, tf.acos, tf.atanh])(bounded),
        lambda x: tf.pow(positive(bounded), m.rng.choice([2.0, 3.0, 0.5, -1.0, 1.5])),
        lambda x: tf.cast(tf.cast(x, tf.float64) * 0.5, tf.float32), lambda x: x + tf.ones_like(x),
    ])(x)  # fmt: skip


@step(5)
def binary(m, x):
    function = m.rng.choice([
        tf.add, tf.subtract, tf.maximum, tf.minimum, lambda a, b: tf.tanh(a) * b, lambda a, b: a / positive(b),
        lambda a, b: tf.squared_difference(tf.tanh(a), tf.tanh(b)),
    ])  # fmt: skip
    return function(*m.rng.sample([x, m.partner(x)], 2))


@step(3)
def discontinuous(m, _):
    if not m.exact:
        return None
    x = m.rng.choice(m.exact)
    axis, edge = m.axis(x), m.rng.choice([-0.5, 0.0, 0.75])
    compare = m.rng.choice([tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.equal, tf.not_equal])
    integers = tf.cast(x * 4, m.rng.choice([tf.int32, tf.int64]))
    choices = [
        lambda: m.rng.choice([tf.floor, tf.ceil, tf.round, tf.sign])(x),
        lambda: tf.where_v2(compare(x, edge), m.partner(x), x),
        lambda: tf.where(compare(x, edge), -x, x),
        lambda: m.rng.choice([tf.logical_and, tf.logical_or])(compare(x, edge), tf.logical_not(x > 1)),
        lambda: m.rng.choice([tf.floormod, tf.floordiv, tf.truncatediv, tf.maximum, tf.multiply])(integers, 3),
        lambda: m.rng.choice([tf.floormod, tf.div_no_nan])(x, m.rng.choice([0.75, -1.25])),
        lambda: tf.gather(m.numbers(9, 3), tf.abs(tf.clip_by_value(integers, -8, 8))),
    ]
    if axis is not None:
        choices += [
            lambda: m.rng.choice([tf.argmax, tf.argmin])(x, axis),
            lambda: tf.one_hot(tf.argmax(x, axis), sizes(x)[axis]),
            lambda: m.rng.choice([tf.reduce_any, tf.reduce_all])(compare(x, edge), axis),
        ]
    return tf.cast(m.rng.choice(choices)(), tf.float32)


@step(3)
def reduce(m, x):
    if (axis := m.axis(x)) is None:
        return None
    axes, keep = sorted({axis % x.shape.rank, m.axis(x) % x.shape.rank}), m.rng.random() < 0.5
    return m.rng.choice([
        lambda: m.rng.choice([tf.reduce_mean, tf.reduce_max, tf.reduce_min])(x, axes, keep),
        lambda: m.rng.choice([tf.reduce_sum, tf.reduce_prod])(tf.tanh(x), axis, keep),
        lambda: m.rng.choice([tf.nn.softmax, tf.nn.log_softmax])(x, axis),
        lambda: tf.nn.l2_normalize(positive(x), axis),
        lambda: tf.cumsum(tf.tanh(x), axis, exclusive=keep, reverse=m.rng.random() < 0.5),
    ])()  # fmt: skip


@step(7)
def move(m, x):
    rng, rank, shape = m.rng, x.shape.rank, sizes(x)
    if (axis := m.axis(x)) is None:
        return m.moved(x, tf.expand_dims(x, -1))
    size, first = shape[axis], int(shape[0] is None)

    def along(value, others):
        return [value if position == axis % rank else others for position in range(rank)]

    start = rng.randrange(size)
    cut = rng.choice([start, slice(start, None), slice(None, start + 1), slice(None, None, rng.choice([2, -1]))])
    return m.moved(x, rng.choice([
        lambda: tf.transpose(x, [*range(first), *rng.sample(range(first, rank), rank - first)]),
        lambda: tf.reshape(x, [tf.shape(x)[0], int(np.prod(shape[1:]))]),
        lambda: tf.expand_dims(x, rng.randint(first, rank)),
        lambda: tf.concat([x, tf.reverse(x, [axis]), x][: rng.randint(2, 3)], axis),
        lambda: tf.stack([x, -x], rng.randint(first, rank)),
        lambda: rng.choice(tf.unstack(x, axis=axis)),
        lambda: rng.choice(tf.split(x, size, axis)),
        lambda: tf.split(x, [start, -1], axis)[1],
        lambda: x[tuple(along(cut, slice(None)))],
        lambda: x[..., None, -1] if shape[-1] else x,
        lambda: tf.slice(x, along(start, 0), along(rng.randint(1, size - start), -1)),
        lambda: tf.gather(x, rng.choice([start, [start, 0, start]]), axis=axis % rank),
        lambda: tf.tile(x, along(2, 1)),
        lambda: tf.roll(x, rng.randint(-3, 3), axis),
        lambda: tf.pad(x, along([rng.randint(0, 2), 1], [0, 0]), constant_values=rng.choice([0, 1.5])),
        lambda: tf.pad(x, along([min(1, size - 1), 0], [0, 0]), rng.choice(["REFLECT", "SYMMETRIC"])),
    ])())  # fmt: skip


@step(3)
def dense(m, x):
    if x.shape.rank < 2 or sizes(x)[-1] is None:
        return None
    width, x = m.rng.randint(1, 6), tf.tanh(x)
    kernel = m.numbers(sizes(x)[-1], width) / 2
    y = m.rng.choice([
        lambda: tf.matmul(x, kernel), lambda: tf.matmul(x, kernel.T.copy(), transpose_b=True),
        lambda: tf.einsum("...i,ij->...j", x, tf.constant(kernel)),
        lambda: tf.matmul(x, x, transpose_b=True) if sizes(x)[-2] else tf.matmul(x, kernel),
    ])()  # fmt: skip
    return normalized(m, y)


def normalized(m, y):
    """A layer's result, with some of a bias and a batch norm. The layer itself may be used again."""
    channels = sizes(y)[-1]
    m.pool.append(y)
    if m.rng.random() < 0.6:
        y = tf.nn.bias_add(y, m.numbers(channels))
    scale, offset, mean, variance = (*(m.numbers(channels) for _ in range(3)), m.numbers(channels) ** 2 + 0.5)
    if y.shape.rank == 4 and m.rng.random() < 0.4:
        return tf.nn.fused_batch_norm(y, scale, offset, mean, variance, is_training=False)[0]
    return tf.nn.batch_normalization(y, mean, variance, offset, scale, 1e-3) if m.rng.random() < 0.4 else y


@step(5)
def image(m, x):
    if x.shape.rank != 4 or None in sizes(x)[1:]:
        return None
    rng, (_, height, width, channels), x = m.rng, sizes(x), tf.tanh(x)
    window, padding = [rng.randint(1, min(3, height)), rng.randint(1, min(3, width))], rng.choice(["SAME", "VALID"])
    strides = [1, *[rng.randint(1, 2)] * 2, 1]
    resize = rng.choice([tf.image.resize_bilinear, tf.image.resize_nearest_neighbor])
    corners = rng.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    doubled = tf.stack([tf.shape(x)[0], 2 * height, 2 * width, 2])
    y = rng.choice([
        lambda: tf.nn.conv2d(x, m.numbers(*window, channels, rng.randint(1, 4)) / 4, strides, padding),
        lambda: tf.nn.atrous_conv2d(x, m.numbers(*window, channels, 2) / 4, 2, "SAME"),
        lambda: tf.nn.depthwise_conv2d(x, m.numbers(*window, channels, rng.randint(1, 2)) / 2, strides, padding),
        lambda: tf.ensure_shape(
            tf.nn.conv2d_transpose(x, m.numbers(*window, 2, channels) / 4, doubled, [1, 2, 2, 1]),
            [sizes(x)[0], 2 * height, 2 * width, 2],
        ),
        lambda: rng.choice([tf.nn.max_pool, tf.nn.avg_pool])(x, [1, *window, 1], strides, padding),
        lambda: resize(x, [rng.randint(1, 7), rng.randint(1, 7)], **corners),
        lambda: tf.nn.lrn(x, 1, 1.0, 0.5, 0.75),
        lambda: tf.depth_to_space(tf.tile(x, [1, 1, 1, 4]), 2),
        lambda: tf.extract_image_patches(x, [1, *window, 1], strides, [1, 1, 1, 1], padding),
    ])()  # fmt: skip
    return normalized(m, y)


def as_ids(m, count, *shape):
    """Whole numbers below `count` that follow the data if they can."""
    fixed = [x for x in m.exact if x.shape.is_fully_defined()]
    if not fixed or m.rng.random() < 0.25:
        return tf.constant(np.int32(m.numbers(*shape) * 4) % count)
    flat = tf.reshape(m.rng.choice(fixed), [-1])
    picked = tf.gather(flat, np.arange(np.prod(shape)).reshape(shape) % sizes(flat)[0])
    return tf.cast(tf.minimum(tf.abs(picked) * 4, count - 1), tf.int32)


@step(1)
def by_index(m, x):
    if not x.shape.rank or not x.shape.is_fully_defined():
        return None
    rng, (rows, *row), x, count = m.rng, sizes(x), tf.tanh(x), m.rng.randint(1, 4)
    in_order = np.sort(np.int32(m.numbers(rows) * 4) % count)
    unsorted = [tf.unsorted_segment_sum, tf.unsorted_segment_prod, tf.unsorted_segment_max, tf.unsorted_segment_min]
    scatters = [tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub, tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min]
    sparse = [tf.sparse_segment_sum, tf.sparse_segment_mean, tf.sparse_segment_sqrt_n]
    y = rng.choice([
        lambda: tf.clip_by_value(rng.choice(unsorted)(x, as_ids(m, count, rows), count), -9, 9),
        lambda: rng.choice([tf.segment_sum, tf.segment_mean, tf.segment_prod, tf.segment_max])(x, in_order),
        lambda: rng.choice(sparse)(x, as_ids(m, rows, rows), in_order),
        lambda: rng.choice(scatters)(x, as_ids(m, rows, rows, 1), x[::-1] * 0.5),
        lambda: tf.tensor_scatter_nd_update(x, as_ids(m, rows, 1, 1), -x[:1]),
        lambda: tf.scatter_nd(as_ids(m, count, rows, 1), x, [count, *row]),
    ])()  # fmt: skip
    y.set_shape([sizes(y)[0] or in_order[-1] + 1, *row])
    return y


@step(1)
def spectrum(m, x):
    if not x.shape.rank or not sizes(x)[-1]:
        return None
    rng, x, length = m.rng, tf.tanh(x), m.rng.choice([2, 4, 6, 7, 8, 16, 40])
    if x.shape.rank > 1 and sizes(x)[-2] and rng.random() < 0.25:
        lengths = [rng.choice([2, 3, 4]), length]
        z, inverse = tf.signal.rfft2d(x, lengths), lambda z: tf.signal.irfft2d(z, lengths)
    elif rng.random() < 0.7:
        z, inverse = tf.signal.rfft(x, [length]), lambda z: tf.signal.irfft(z, [length])
    else:
        z, inverse = tf.signal.fft(tf.complex(x, x * x)), lambda z: tf.real(tf.signal.ifft(z))
    return rng.choice([
        tf.abs, tf.real, inverse, lambda z: tf.imag(tf.conj(z) + z * z), lambda z: inverse(z * tf.conj(z)),
        lambda z: tf.angle(z / 4 + 40), lambda z: tf.real(z / (tf.conj(z) + 160)),
    ])(z) / 4  # fmt: skip


@step(2)
def stepped(m, _):
    """Tables, rounding and positions, which only exact values keep stable."""
    if not m.exact:
        return None
    rng, x = m.rng, m.rng.choice(m.exact)

    def look_up():
        spacing = rng.choice([1, 1, 50])
        keys = np.array(rng.sample(range(-30, 30), rng.choice([3, 20, 45])), rng.choice(["int32", "int64"])) * spacing
        with tf.init_scope():
            contents = tf.lookup.KeyValueTensorInitializer(keys, m.numbers(len(keys)))
            table = tf.lookup.StaticHashTable(contents, rng.choice([0.0, -1.5]))
        return table.lookup(tf.cast(tf.cast(x * (4 * spacing), tf.int32), keys.dtype))

    def positions():
        window, strides = ([1, *(rng.randint(1, min(most, n)) for n in sizes(x)[1:3]), 1] for most in (3, 2))
        counts_batch, padding = rng.random() < 0.5, rng.choice(["SAME", "VALID"])
        best, at = tf.nn.max_pool_with_argmax(x, window, strides, padding, include_batch_in_index=counts_batch)
        return best + tf.cast(at, tf.float32) / 16

    choices = [
        look_up,
        lambda: tf.fake_quant_with_min_max_args(x, -1.1, 1.63, rng.choice([4, 8]), rng.random() < 0.5),
        lambda: tf.fake_quant_with_min_max_vars(x, 0.0, 1.3),
    ]
    return rng.choice(choices + [positions] * 3 * (x.shape.rank == 4 and None not in sizes(x)[1:]))()


@step(1)
def detect(m, x):
    if x.shape.rank != 4 or not x.shape.is_fully_defined():
        return None
    rng, corners = m.rng, np.abs(m.numbers(6, 2)) / 4.3 + 0.013
    boxes = np.hstack([corners, corners + np.abs(m.numbers(6, 2)) / 3.1 + 0.11])
    if rng.random() < 0.6:
        return tf.image.crop_and_resize(tf.tanh(x), boxes, as_ids(m, sizes(x)[0], 6), [rng.randint(1, 3), 2])
    # No two scores tie, so the order is the same in every runtime.
    scores = tf.cast(as_ids(m, 9, 6), tf.float32) + np.arange(6) / 8
    limits = {"max_output_size": 4, "iou_threshold": 0.37, "score_threshold": 1.3, "pad_to_max_output_size": True}
    picked, count = tf.raw_ops.NonMaxSuppressionV4(boxes=boxes, scores=scores, **limits)
    return tf.gather(boxes, picked) * tf.cast(tf.range(4) < count, tf.float32)[:, None]


@step(2)
def condition(m, x):
    if m.depth > 1:
        return None
    live = tf.reduce_max(m.rng.choice(m.exact)) > 1.6 if m.exact else None
    flag = live if live is not None and m.rng.random() < 0.7 else tf.constant(m.rng.random() < 0.5)
    other = m.rng.choice(m.pool)
    return tf.cond(flag, lambda: m.same_shape(x, other), lambda: m.rng.choice([m.same_shape, tf.identity])(x))


@step(2)
def counted_loop(m, x):
    if m.depth > 1:
        return None
    trips, other = m.rng.randint(0, 4), m.rng.choice(m.pool)
    if m.exact and m.rng.random() < 0.4:
        trips = tf.minimum(trips, tf.cast(tf.reshape(m.rng.choice(m.exact), [-1])[0] * 2, tf.int32))
    return tf.while_loop(lambda i, _: i < trips, lambda i, y: (i + 1, m.same_shape(y, other)), (0, x))[1]


@step(2)
def scan(m, x):
    if m.depth > 1 or (axis := m.axis(x)) is None or x.shape.rank < 2 or sizes(x)[axis] > 6:
        return None
    order = [axis % x.shape.rank, *(other for other in range(x.shape.rank) if other != axis % x.shape.rank)]
    rows = tf.transpose(x, order)
    if m.rng.random() < 0.3:
        stacked = tf.map_fn(m.same_shape, rows)
    else:
        start = tf.zeros_like(rows[0])
        stacked = tf.scan(lambda state, row: m.same_shape(state + row), rows, start, reverse=m.rng.random() < 0.3)
    return tf.transpose(tf.ensure_shape(stacked, rows.shape), np.argsort(order))


def with_state(m, x):
    variable = tf.Variable(m.numbers(*sizes(x)), use_resource=True, name="memory")
    before = variable.read_value() + 0.0
    with tf.control_dependencies([before]):
        update = variable.assign(tf.tanh(before + x), read_value=False)
    with tf.control_dependencies([update]):
        return before - variable.read_value() * m.rng.choice([0.0, 0.5])


def make_sample(seed, folder):
    rng = random.Random(seed)
    (tf.enable_control_flow_v2 if rng.random() < 0.5 else tf.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph, tf.Session(config=_ONE_THREAD) as session:
            return _build(rng, graph, session, folder)
    finally:
        tf.enable_control_flow_v2()


_ONE_THREAD = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
_ONE_THREAD.graph_options.rewrite_options.disable_meta_optimizer = True


def _build(rng, graph, session, folder):
    batch = rng.choice([None, None, 1, 1, 2])
    shapes = [
        [batch, *(rng.randint(1, 5) for _ in range(rng.choice([0, 1, 2, 3, 3])))] for _ in range(rng.randint(1, 2))
    ]
    inputs = [tf.placeholder(tf.float32, shape, f"x{index}") for index, shape in enumerate(shapes)]
    m = Maker(rng, inputs, inputs)
    results = [m.grow(rng.randint(1, 4)) for _ in range(rng.randint(1, 2))]
    has_state = results[-1].shape.is_fully_defined() and rng.random() < 0.15
    if has_state:
        results[-1] = with_state(m, results[-1])
    outputs = [tf.identity(result, f"y{index}").op.name for index, result in enumerate(results)]
    session.run(tf.tables_initializer())
    model = graph.as_graph_def()
    if has_state:
        session.run(tf.global_variables_initializer())
        model = tf.train.Saver().save(session, str(folder / "model")) + ".meta"

    def run(rows):
        feeds = {f"x{index}": m.numbers(shape[0] or rows, *shape[1:]) for index, shape in enumerate(shapes)}
        return feeds, session.run([f"{name}:0" for name in outputs], {f"{k}:0": v for k, v in feeds.items()})

    return Sample(model, outputs, [run(1) for _ in range(RUNS)], run(3) if batch is None and not has_state else None)
