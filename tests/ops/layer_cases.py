"""Layers and cells."""

from itertools import product

import numpy as np
from ops.op_case import by_channels_last, by_old_graph, case, floats, ints, run_raw_op

IMAGE = floats(2, 7, 8, 4)
VOLUME = floats(2, 5, 4, 6, 2)
PADDINGS = [{"padding": "SAME"}, {"padding": "VALID"}]
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]}
FIRST = {"data_format": "NCHW", "reference": by_channels_last}
EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 4)], "abc,cde->abde": [(2, 3, 4), (4, 2, 5)],
    "aecd,abcd->acbe": [(2, 3, 4, 5), (2, 6, 4, 5)],
    "abcd,cde->abe": [(2, 3, 4, 5), (4, 5, 2)], "...i,ij->...j": [(2, 3, 4), (4, 5)],
    "i,j->ji": [(2,), (3,)],
    "...ij,...jk->...ik": [(2, 1, 3, 4), (5, 4, 2)], "bi,bi->b": [(2, 3), (2, 3)], "i,i->": [(3,), (3,)],
    "ab,ab->ab": [(2, 3), (2, 3)], "abx,bcy->ca": [(2, 3, 2), (3, 4, 2)], "ijk->kj": [(2, 3, 4)], "ii->": [(3, 3)],
    "iji,j->i": [(3, 2, 3), (2,)], "a...b->b...": [(2, 3, 4, 5)], ",i->i": [(), (3,)], "Ab,bA->A": [(2, 3), (3, 2)],
}  # fmt: skip


def _by_grouped_gradient(op, operands, attrs):
    """TensorFlow's CPU kernel transposes one group at a time only."""
    shape, weights, x = operands
    groups = shape[-1] // weights.shape[-2]
    one = np.int32([*shape[:-1], weights.shape[-2]])
    pairs = zip(np.split(weights, groups, -1), np.split(x, groups, -1))
    return np.concatenate([run_raw_op(op, [one, *pair], attrs) for pair in pairs], -1)


def _by_spread_filter(op, operands, attrs):
    """Nor does it take dilations, which are the same as zeros between the filter's taps."""
    shape, weights, x = operands
    _, down, across, _ = attrs["dilations"]
    spread = np.zeros(
        ((weights.shape[0] - 1) * down + 1, (weights.shape[1] - 1) * across + 1, *weights.shape[2:]), x.dtype
    )
    spread[::down, ::across] = weights
    return run_raw_op(op, [shape, spread, x], {**attrs, "dilations": [1] * 4})


def convolutions():
    for padding in [*PADDINGS, EXPLICIT]:
        for strides, window in (([1, 1, 1, 1], (3, 2)), ([1, 2, 3, 1], (2, 3)), ([1, 2, 2, 1], (1, 1))):
            yield case("Conv2D", IMAGE, floats(*window, 4, 3), strides=strides, **padding)
            size = {"SAME": 0, "VALID": 1 - np.array(window), "EXPLICIT": [4, 2] - np.array(window)}[padding["padding"]]
            x = floats(2, *-(-(np.array([7, 8]) + size) // strides[1:3]), 3)
            yield case("Conv2DBackpropInput", IMAGE.shape, floats(*window, 4, 3), x, strides=strides, **padding)
        yield case("Conv2D", IMAGE, floats(3, 2, 4, 3), strides=[1] * 4, dilations=[1, 2, 3, 1], **padding)
        yield case("Conv2D", IMAGE, floats(3, 3, 2, 6), strides=[1, 2, 1, 1], **padding)
        for multiplier, stride in ((1, 1), (3, 2)):
            weights = floats(3, 2, 4, multiplier)
            yield case("DepthwiseConv2dNative", IMAGE, weights, strides=[1, stride, stride, 1], **padding)
    same = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    yield from (case("Conv2D", IMAGE.astype(t), floats(3, 3, 4, 2, dtype=t), **same) for t in ("float16", "float64"))
    yield case("Conv2D", floats(0, 5, 5, 4), floats(3, 3, 4, 2), **same)
    yield case("Conv2D", floats(1, 2, 1, 4), floats(5, 5, 4, 2), **same)
    yield case("Conv2DBackpropInput", [7, 8], floats(3, 3, 2, 4), floats(2, 4, 4, 4), **same)
    yield case(
        "Conv2DBackpropInput",
        [1, 7, 8, 4],
        floats(3, 3, 2, 6),
        floats(1, 4, 4, 6),
        **same,
        reference=_by_grouped_gradient,
    )
    yield case(
        "Conv2DBackpropInput",
        [2, 7, 8, 3],
        floats(3, 2, 3, 4),
        IMAGE,
        strides=[1] * 4,
        dilations=[1, 2, 3, 1],
        padding="SAME",
        reference=_by_spread_filter,
    )
    # One image: given two this small, TensorFlow's fused kernel repeats the first one's result.
    mirrored = {"mode": "REFLECT", "strides": [1, 2, 1, 1], "padding": "VALID"}
    pads = [[0, 0], [1, 2], [2, 0], [0, 0]]
    yield case("FusedPadConv2D", IMAGE[:1], pads, floats(3, 3, 4, 2), **mirrored)
    yield case(
        "FusedResizeAndPadConv2D", IMAGE[:1], [9, 5], pads, floats(3, 3, 4, 2), resize_align_corners=True, **mirrored
    )
    first = {"strides": [1, 1, 2, 2], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 1, 0, 0, 1], **FIRST}
    yield from (case(op, IMAGE, floats(3, 2, 7, 2), **first) for op in ("Conv2D", "DepthwiseConv2dNative"))
    yield case("Conv2DBackpropInput", IMAGE.shape, floats(3, 2, 7, 2), floats(2, 2, 4, 2), **first)
    for padding in PADDINGS:
        yield case("Conv3D", VOLUME, floats(2, 3, 3, 2, 3), strides=[1, 2, 1, 2, 1], **padding)
        x = floats(2, *{"SAME": (3, 4, 3), "VALID": (2, 2, 2)}[padding["padding"]], 3)
        yield case("Conv3DBackpropInputV2", VOLUME.shape, floats(2, 3, 3, 2, 3), x, strides=[1, 2, 1, 2, 1], **padding)
        for strides, rates in (([1, 2, 1, 1], [1] * 4), ([1, 1, 2, 1], [1, 2, 3, 1])):
            yield case("Dilation2D", IMAGE, floats(3, 2, 4), strides=strides, rates=rates, **padding)
            yield case("ExtractImagePatches", IMAGE, ksizes=[1, 3, 2, 1], strides=strides, rates=rates, **padding)


def pools():
    for padding, kind in product(PADDINGS, ("Max", "Avg")):
        for window, strides in (([1, 3, 2, 1], [1, 2, 3, 1]), ([1, 7, 8, 1], [1] * 4), ([1, 1, 1, 1], [1, 2, 2, 1])):
            yield case(f"{kind}Pool", IMAGE, ksize=window, strides=strides, **padding)
        yield case(f"{kind}Pool", IMAGE, ksize=[1, 1, 3, 2], strides=[1, 1, 2, 1], **padding, **FIRST)
        yield case(f"{kind}Pool3D", VOLUME, ksize=[1, 2, 3, 3, 1], strides=[1, 2, 1, 2, 1], **padding)
    yield case("MaxPool", IMAGE - 3, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], **EXPLICIT)
    yield case("MaxPool", IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
    yield case(
        "MaxPool", ints(1, 5, 5, 2, high=0, dtype="int8"), ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME"
    )
    for padding, counts_batch in product(PADDINGS, (False, True)):
        tied, settings = -np.abs(IMAGE).round(), {"include_batch_in_index": counts_batch, **padding}
        yield case("MaxPoolWithArgmax", tied, ksize=[1, 3, 2, 1], strides=[1, 2, 3, 1], **settings)
        yield case("MaxPoolWithArgmax", IMAGE, ksize=[1, 4, 3, 1], strides=[1, 1, 1, 1], **settings)
    yield case("MaxPoolV2", IMAGE, [1, 3, 2, 1], [1, 2, 2, 1], padding="SAME")


def images():
    modes = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    for op, mode in product(("ResizeBilinear", "ResizeNearestNeighbor"), modes):
        yield from (case(op, IMAGE, size, **mode) for size in ([14, 16], [3, 5], [1, 15], [13, 82]))
        yield case(op, ints(1, 3, 3, 2, low=0, high=256, dtype="uint8"), [5, 4], **mode)
    boxes = np.float32([[0, 0, 1, 1], [0.13, 0.21, 0.77, 1.3], [0.9, 0.8, -0.2, 0.1]])
    for method, size in product(("bilinear", "nearest"), ([4, 3], [1, 2])):
        yield case("CropAndResize", IMAGE, boxes, [0, 1, 1], size, method=method, extrapolation_value=7.0)
    candidates = floats(30, 4, low=0, high=1), floats(30, low=0, high=1)
    yield case("NonMaxSuppression", *candidates, 40, iou_threshold=0.2)
    yield case("NonMaxSuppressionV2", *candidates, 5, 0.2)
    yield case("NonMaxSuppressionV3", *candidates, 20, 0.2, 0.4)
    for padded in (False, True):
        yield case("NonMaxSuppressionV4", *candidates, 20, 0.2, 0.4, pad_to_max_output_size=padded)
        yield from (
            case("NonMaxSuppressionV5", *candidates, 20, 0.2, 0.3, sigma, pad_to_max_output_size=padded)
            for sigma in (0.0, 0.5)
        )


def matrices():
    for left, right in product((False, True), repeat=2):
        x, y = floats(2, 1, *(3, 4)[:: -1 if left else 1]), floats(5, *(4, 2)[:: -1 if right else 1])
        yield case("MatMul", x[0, 0], y[0], transpose_a=left, transpose_b=right)
        yield case("BatchMatMulV2", x, y, adj_x=left, adj_y=right)
        yield case("BatchMatMul", x[:, 0], y[:2], adj_x=left, adj_y=right)
    yield case("MatMul", ints(2, 3), ints(3, 4))
    yield case("MatMul", floats(2, 0), floats(0, 4))
    yield case("BatchMatMulV3", floats(2, 3, 4), floats(4, 2), Tout="float32")
    yield case("BatchMatMulV3", *[ints(2, 3, 3, low=50, high=99, dtype="int8")] * 2, Tout="int32")
    for equation, shapes in EQUATIONS.items():
        yield case("Einsum", *[floats(*shape) for shape in shapes], equation=equation)


def _without_reserved(op, operands, attrs):
    """What the reserved results hold is the kernel's own business."""
    return run_raw_op(op, operands, attrs)[:3]


def normalizations():
    def fused(op, x, channels, **attrs):
        statistics = floats(channels), floats(channels, low=0.1)
        return case(op, x, floats(channels), floats(channels), *statistics, reference=_without_reserved, **attrs)

    for version, training in product(("", "V2", "V3"), (False, True)):
        yield fused(f"FusedBatchNorm{version}", IMAGE, 4, is_training=training)
        yield fused(f"FusedBatchNorm{version}", IMAGE, 7, is_training=training, data_format="NCHW", epsilon=0.1)
    yield fused("FusedBatchNormV3", IMAGE, 4, exponential_avg_factor=0.25)
    yield fused("FusedBatchNormV3", VOLUME, 5, is_training=False, data_format="NCDHW")
    yield from (fused("FusedBatchNormV3", IMAGE.astype("float16"), 4, is_training=mode) for mode in (False, True))
    for scaled in (False, True):
        operands = IMAGE, floats(4), floats(4, low=0.1), floats(4), floats(4)
        attrs = {"variance_epsilon": 0.01, "scale_after_normalization": scaled}
        yield case("BatchNormWithGlobalNormalization", *operands, **attrs, reference=by_old_graph)
    yield case("LRN", IMAGE)
    yield case("LRN", floats(1, 2, 2, 9), depth_radius=2, bias=2.0, alpha=0.3, beta=0.75)


def _with_blank_tail(op, operands, attrs):
    """Past the length TensorFlow zeroes cs and h, and leaves the other results uninitialized."""
    results = [np.array(result) for result in run_raw_op(op, operands, attrs)]
    for number in (0, 2, 3, 4, 5):
        results[number][operands[0] :] = 0
    return results


def cells():
    rest = floats(2, 3), floats(2, 3), floats(7, 12), floats(3), floats(3), floats(3), floats(12)
    for attrs in ({}, {"use_peephole": True, "cell_clip": 0.5}, {"cell_clip": -1.0}):
        yield case("LSTMBlockCell", floats(2, 4), *rest, **attrs)
        for op, length in product(("BlockLSTM", "BlockLSTMV2"), (5, 3)):
            yield case(op, np.int64(length), floats(5, 2, 4), *rest, **attrs, reference=_with_blank_tail)
    yield case("LSTMBlockCell", floats(2, 4), *rest, forget_bias=0.0)
    yield case("GRUBlockCell", floats(2, 4), floats(2, 3), floats(7, 6), floats(7, 3), floats(6), floats(3))
