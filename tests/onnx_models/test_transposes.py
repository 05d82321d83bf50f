"""Transposes cancel, and the numbers stay."""

import random

import numpy as np
import pytest
from onnx_models.making import assert_raises_exactly, noise, parsed
from support import assert_close, evaluate, run_in

import surgery
from surgery.rewrite import Context, pipeline
from surgery.rewrite.passes import installed_passes
from surgery.targets import format_target
from surgery.testing import build_model, f32, op_counts

NETWORK = """
g (float[{sizes}] x) => (float[?, 5] y) {{
  a = Conv<pads = [1, 1, 1, 1]>(x, first)
  normal = BatchNormalization(a, scale, offset, offset, scale)
  active = PRelu(normal, slope)
  left, right = Split<axis = 1>(active)
  padded = Pad<mode = "reflect">(left, pads)
  b = Conv(padded, second)
  pooled = GlobalAveragePool(right)
  gate = Sigmoid(pooled)
  gated = Mul(b, gate)
  both = Concat<axis = 1>(gated, right)
  sum = Add(both, active)
  swished = HardSwish(sum)
  small = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(swished)
  large = Resize(small, , twice)
  shares = Softmax<axis = 1>(large)
  cropped = Slice(shares, one, five, two)
  c = Conv(cropped, third)
  features = ReduceMean<axes = [2, 3], keepdims = 0>(c)
  y = Softmax(features)
}}
"""
FLATTENING = """
g (float[n, 3, h, 4] x) => (float[?, ?, 4] y) {
  shape = Shape(x)
  batch = Gather(shape, zero)
  height = Gather(shape, two)
  rows = Mul(height, three)
  sizes = Concat<axis = 0>(batch, rows, four)
  y = Reshape(x, sizes)
}
"""


def network(sizes):
    return parsed(
        NETWORK.format(sizes=sizes),
        first=noise(4, 3, 3, 3), second=noise(2, 2, 3, 3), third=noise(5, 4, 1, 1), scale=noise(4) ** 2 + 1,
        offset=noise(4, seed=3), slope=noise(4, 1, 1), pads=[0, 0, 1, 1] * 2, twice=np.float32([1, 1, 2, 2]),
        one=[1], two=[2], five=[5],
    )  # fmt: skip


@pytest.mark.parametrize("sizes", ["2, 3, 6, 8", "n, 3, h, w"])
def test_only_the_input_is_transposed(sizes):
    assert op_counts(assert_raises_exactly(network(sizes), [noise(2, 3, 6, 8)]))["tf.Transpose"] == 1


@pytest.mark.parametrize(("target", "runtime"), [("tflite", "litert"), ("tflite-micro", "tflite-micro")])
def test_network_runs_as_tflite_with_its_own_layout(target, runtime):
    original, inputs = network("1, 3, 6, 8"), [noise(1, 3, 6, 8)]
    repaired = surgery.fix(original, target=target, verify="off")
    assert [repaired.ops_after[op] for op in ("TRANSPOSE", "PRELU", "HARD_SWISH")] == [1, 1, 1]
    assert_close(run_in(runtime, repaired.to_bytes(), inputs), run_in("onnxruntime", original, inputs))


def test_channel_shuffle_needs_no_transpose():
    text = """g (float[n, 6, 3, 3] x) => (float[n, 2] y) {
      a = Conv(x, first)
      groups = Reshape(a, apart)
      swapped = Transpose<perm = [0, 2, 1, 3, 4]>(groups)
      shuffled = Reshape(swapped, together)
      b = Conv<group = 2>(shuffled, second)
      y = Flatten(b)
    }"""
    weights = {"first": noise(6, 6, 1, 1), "second": noise(2, 3, 3, 3)}
    model = parsed(text, apart=[-1, 2, 3, 3, 3], together=[-1, 6, 3, 3], **weights)
    assert copying_transposes(assert_raises_exactly(model, [noise(2, 6, 3, 3)])) == 1


def test_arithmetic_on_sizes_is_int32():
    model = assert_raises_exactly(parsed(FLATTENING, zero=[0], two=[2], three=[3], four=[4]), [noise(2, 3, 5, 4)])
    assert "int64" not in {value.dtype for node in model.walk() for value in node.outputs}


def test_arithmetic_on_data_stays_int64():
    text = "g (int32[2] x) => (int64[2] y) { wide = Cast<to = 7>(x) \n y = Mul(wide, wide) }"
    assert_raises_exactly(parsed(text), [np.int32([1 << 20, -(1 << 30)])])


def random_graph(seed):
    """Every size is 4 or 1, so that any two values broadcast, and a wrong axis changes numbers rather than shapes."""
    rng = random.Random(seed)

    def grow(b, x, y):
        axis, order = rng.randrange(-3, 3), rng.choice([[1, 2, 0], [2, 0, 1], [0, 2, 1]])
        cut = [rng.randrange(2) for _ in range(3)]
        padded = b.op("tf.Pad", x, [[2 * amount, 0] for amount in cut])
        return rng.choice(
            [
                *[b.op("tf.Transpose", x, order)] * 6,
                b.op("tf.Tanh", x),
                b.op("tf.Sub", x, y),
                b.op("tf.Mul", x, noise(*rng.choice([(4,), (4, 1), (4, 4, 4)]))),
                b.op("tf.Add", x, b.op("tf.Sum", y, [axis])),
                b.op("tf.Max", x, [axis], keep_dims=True),
                b.op("tf.Softmax", x),
                b.op("tf.Cumsum", x, axis),
                b.emit("tf.Split", axis, b.op("tf.ConcatV2", x, b.op("tf.Neg", x), axis), num_split=2)[1],
                b.op(
                    "tf.StridedSlice",
                    padded,
                    cut,
                    [-1] * 3,
                    [1] * 3,
                    end_mask=sum(1 << i for i in range(3) if not cut[i]),
                ),
            ]
        )

    def body(b, *values):
        values = list(values)
        for _ in range(14):
            values.append(grow(b, rng.choice(values[-2:]), rng.choice(values)))
        return [values[-1], rng.choice(values[2:-1])]

    return build_model([f32(4, 4, 4), f32(4, 1, 4)], body, format="pb")


def copying_transposes(model):
    nodes = [node for node in model.walk() if node.op == "tf.Transpose"]
    orders = [[axis for axis in node["perm"] if node.inputs[0].shape[axis] != 1] for node in nodes]
    return sum(order != sorted(order) for order in orders)


def test_random_graphs_keep_their_numbers_and_never_gain_transposes():
    passes = [item for item in installed_passes() if item.name == "cancel-transposes"]
    inputs, saved = [noise(4, 4, 4), noise(4, 1, 4)], []
    for seed in range(150):
        model = random_graph(seed)
        wanted, before = evaluate(model, inputs), copying_transposes(model)
        assert pipeline.repair(Context(model, format_target("pb"), passes)) == []
        assert_close(evaluate(model, inputs), wanted)
        saved.append(before - copying_transposes(model))
    assert min(saved) >= 0
    assert sum(saved) > len(saved)
