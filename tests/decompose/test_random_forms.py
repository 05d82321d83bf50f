"""Ops with random sizes and attributes, on targets that have next to nothing."""

import numpy as np
import pytest
from decompose.checking import assert_runs
from decompose.repairing import HANDFUL, variant

from surgery.ops.windows import window_count
from surgery.testing import f32, one_op, weights

SEEDS = range(4)


def sizes(rng, count, low=1, high=5):
    return rng.integers(low, high + 1, count).tolist()


def tensor(rng, low=1):
    return f32(*sizes(rng, rng.integers(1, 5), low))


def strided_slice(rng):
    x = tensor(rng, 2)
    ends = [sorted(rng.choice(size, 2).tolist()) for size in x.shape]
    steps = rng.choice([1, 1, 2, 3, -1, -2], x.rank).tolist()
    begin = [low if step > 0 else high - size for (low, high), step, size in zip(ends, steps, x.shape)]
    end = [high + 1 if step > 0 else low - 1 - size for (low, high), step, size in zip(ends, steps, x.shape)]
    shrunk = sum(1 << axis for axis in range(1, x.rank) if steps[axis] == 1 and rng.random() < 0.3)
    return one_op(
        "tf.StridedSlice", x, begin, end, steps, end_mask=int(rng.integers(1 << x.rank)), shrink_axis_mask=shrunk
    )


def gather(rng):
    x = tensor(rng)
    axis = int(rng.integers(x.rank))
    return one_op("tf.GatherV2", x, np.repeat(sizes(rng, rng.integers(1, 7), 0, x.shape[axis] - 1), 2).tolist(), axis)


def transpose(rng):
    x = tensor(rng)
    return one_op("tf.Transpose", x, rng.permutation(x.rank).tolist())


def pad(rng):
    x = tensor(rng, 3)
    margins = rng.integers(0, 3, (x.rank, 2)).tolist()
    return (
        one_op("tf.MirrorPad", x, margins, mode="REFLECT")
        if rng.random() < 0.5
        else one_op("tf.PadV2", x, margins, 2.0)
    )


def reduce(rng):
    x = tensor(rng)
    axes = rng.permutation(x.rank)[: rng.integers(1, x.rank + 1)].tolist()
    return one_op(f"tf.{rng.choice(['Sum', 'Mean', 'Max', 'Min', 'Prod'])}", x, axes, keep_dims=True)


def window(rng):
    return {"strides": [1, *sizes(rng, 2, 1, 3), 1], "padding": str(rng.choice(["SAME", "VALID"]))}


def pool(rng):
    op = f"tf.{rng.choice(['AvgPool', 'MaxPool'])}"
    return one_op(op, f32(2, *sizes(rng, 2, 4, 7), 2), ksize=[1, *sizes(rng, 2, 1, 4), 1], **window(rng))


def convolution(rng):
    op, dilations = f"tf.{rng.choice(['Conv2D', 'DepthwiseConv2dNative'])}", [1, *sizes(rng, 2, 1, 2), 1]
    return one_op(
        op, f32(2, *sizes(rng, 2, 5, 7), 2), weights(*sizes(rng, 2, 1, 3), 2, 2), dilations=dilations, **window(rng)
    )


def transposed_convolution(rng):
    attrs, result, kernel = window(rng), sizes(rng, 2, 6, 11), sizes(rng, 2, 1, 6)
    given = [window_count(*axis, 1, attrs["padding"]) for axis in zip(result, kernel, attrs["strides"][1:])]
    return one_op("tf.Conv2DBackpropInput", [2, *result, 2], weights(*kernel, 2, 3), f32(2, *given, 3), **attrs)


def resize(rng):
    op = f"tf.{rng.choice(['ResizeBilinear', 'ResizeNearestNeighbor'])}"
    flags = [{}, {"align_corners": True}, {"half_pixel_centers": True}][rng.integers(3)]
    return one_op(op, f32(1, *sizes(rng, 2), 2), sizes(rng, 2, 1, 9), **flags)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", ["nnapi-1.0", "handful"])
@pytest.mark.parametrize(
    "draw", [strided_slice, gather, transpose, pad, reduce, pool, convolution, transposed_convolution, resize]
)
def test_random_form_keeps_its_numbers(draw, target, seed):
    model = draw(np.random.default_rng(seed))
    chosen = variant("tflite-micro", "ops", HANDFUL) if target == "handful" else target
    assert_runs(model, chosen, [weights(*value.shape) for value in model.graph.inputs])
