"""The faster forms give the original's numbers with XNNPACK on, whose numbers verification does not compare."""

from functools import partial

import pytest
from ai_edge_litert.interpreter import Interpreter
from support import assert_close

import surgery
from surgery.runtimes import Evaluator
from surgery.testing import build_model, f32, weights


def conv(b, x, count, size=1, seed=0, stride=1, padding="SAME"):
    filters = weights(size, size, x.shape[3], count, seed=seed) / size
    y = b.op("tf.Conv2D", x, filters, strides=[1, stride, stride, 1], padding=padding)
    return b.op("tf.BiasAdd", y, weights(count, seed=seed + 1))


def after_a_layer(body, shape=(2, 6, 5, 4)):
    return build_model({"x": f32(*shape)}, lambda b, x: body(b, conv(b, x, shape[3])))


def in_xnnpack(data, x):
    """The results, and whether XNNPACK computed them all from the input in one part."""
    interpreter = Interpreter(model_content=data, num_threads=1)
    (port,) = interpreter.get_input_details()
    interpreter.resize_tensor_input(port["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(port["index"], x)
    interpreter.invoke()
    outputs = [output["index"] for output in interpreter.get_output_details()]
    parts = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    is_whole = len(parts) == 1 and port["index"] in parts[0]["inputs"] and set(outputs) == set(parts[0]["outputs"])
    return [interpreter.get_tensor(index) for index in outputs], is_whole


def sped_up(model, whole=True):
    """The ops of the converted model, once its results have been compared."""
    x = weights(*[size or 3 for size in model.graph.inputs[0].shape], seed=9)
    wanted = Evaluator(model).run([x])
    result = surgery.fix(model, target="tflite", verify="off")
    results, is_whole = in_xnnpack(result.to_bytes(), x)
    assert_close(results, wanted)
    assert is_whole == whole
    return result.ops_after


def max_pool(b, x, size, stride=1, padding="SAME"):
    return b.op("tf.MaxPool", x, ksize=[1, size, size, 1], strides=[1, stride, stride, 1], padding=padding)


def strided(b, x, begin, end, steps=None, **masks):
    return b.op("tf.StridedSlice", x, begin, end, steps or [1] * len(begin), **masks)


def variants(b, x, count):
    return [b.op("tf.Add", x, float(number)) for number in range(count)]


def unpack(b, x, axis):
    return b.emit("tf.Unpack", x, axis=axis, num=x.shape[axis])


def mirror(b, x, margins, mode):
    return b.op("tf.MirrorPad", x, [[0, 0], *margins, [0, 0]], mode=mode)


HANDED_BACK = {
    "expand": lambda b, x: b.op("tf.ExpandDims", x, 2),
    "squeeze": lambda b, x: b.op("tf.Squeeze", b.op("tf.Mean", x, [1], keep_dims=True), squeeze_dims=[1]),
    "last row": lambda b, x: strided(b, x, [0, -1], [0, 0], begin_mask=1, end_mask=1, shrink_axis_mask=2),
    "ellipsis": lambda b, x: strided(b, x, [0, 1, 0], [0, -1, 0], ellipsis_mask=1, new_axis_mask=4),
    "uneven split": lambda b, x: b.emit("tf.SplitV", x, [1, -1, 2], -3, num_split=3),
    "wide split": lambda b, x: b.emit("tf.Split", b.const(1), x, num_split=6),
    **{f"unpack {axis}": partial(unpack, axis=axis) for axis in (1, 2, -1)},
    **{f"pack {axis}": lambda b, x, axis=axis: b.op("tf.Pack", *variants(b, x, 3), axis=axis) for axis in (0, 2, -1)},
    "wide concatenation": lambda b, x: b.op("tf.ConcatV2", *variants(b, x, 27), -1),
    "reflect": partial(mirror, margins=[[1, 2], [0, 1]], mode="REFLECT"),
    "symmetric": partial(mirror, margins=[[2, 0], [1, 2]], mode="SYMMETRIC"),
    "doubling": lambda b, x: b.op("tf.ResizeNearestNeighbor", x, [12, 10]),
    "centred doubling": lambda b, x: b.op("tf.ResizeNearestNeighbor", x, [12, 10], half_pixel_centers=True),
    "subsampling": lambda b, x: max_pool(b, x, 1, 2),
    "normalization": lambda b, x: b.op("tf.LRN", x, depth_radius=2, bias=2.0, alpha=0.3, beta=0.75),
}  # fmt: skip


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("name", HANDED_BACK)
def test_xnnpack_takes_the_whole_model(name, batch):
    sped_up(after_a_layer(HANDED_BACK[name], (batch, 6, 5, 4)))


LEFT_ALONE = {
    "STRIDED_SLICE": lambda b, x: strided(b, x, [1, 0], [2, 6], [1, 2], shrink_axis_mask=1),
    "RESIZE_NEAREST_NEIGHBOR": lambda b, x: b.op("tf.ResizeNearestNeighbor", x, [12, 10], align_corners=True),
    "LOCAL_RESPONSE_NORMALIZATION": lambda b, x: b.op("tf.LRN", x, depth_radius=2, bias=0.0, alpha=0.3, beta=0.75),
}


@pytest.mark.parametrize("op", LEFT_ALONE)
def test_an_op_with_no_faster_form_stays(op):
    assert sped_up(after_a_layer(LEFT_ALONE[op]), whole=False)[op] == 1


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
def test_a_wide_mirror_is_reversed(mode):
    ops = sped_up(after_a_layer(partial(mirror, margins=[[5, 3], [1, 4]], mode=mode)), whole=False)
    assert "MIRROR_PAD" not in ops


@pytest.mark.parametrize(("rectified", "margin", "whole"), [(True, 1, True), (False, 1, False), (True, 3, False)])
def test_a_max_pool_is_padded_with_zeros_only_where_they_cannot_win(rectified, margin, whole):
    def body(b, x):
        paddings = [[0, 0], [margin, 1], [1, 0], [0, 0]]
        return max_pool(b, b.op("tf.PadV2", b.op("tf.Relu", x) if rectified else x, paddings, -9.0), 3, 2, "VALID")

    assert ("PADV2" not in sped_up(after_a_layer(body), whole)) == whole


def test_a_pad_that_no_convolution_absorbs_fills_rows():
    model = after_a_layer(lambda b, x: b.op("tf.Pad", x, [[0, 0], [1, 0], [2, 3], [0, 0]]), (None, 20, 20, 3))
    assert sped_up(model) == {"CONV_2D": 1, "PAD": 1, "RESHAPE": 2}


def test_a_large_max_pool_is_separated():
    assert sped_up(after_a_layer(lambda b, x: max_pool(b, x, 6), (1, 9, 8, 3)))["MAX_POOL_2D"] == 2


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(
    ("size", "kernel", "strides"),
    [
        ((8, 6), (2, 2), (2, 2)),
        ((9, 8), (3, 3), (2, 2)),
        ((8, 7), (4, 5), (2, 2)),
        ((19, 17), (8, 8), (3, 3)),
        ((7, 7), (1, 2), (3, 3)),
        ((5, 6), (3, 2), (1, 1)),
        ((23, 1), (7, 1), (4, 1)),
        ((3, 22), (2, 9), (1, 2)),
    ],
    ids=str,
)
def test_a_transposed_convolution_becomes_a_plain_one(size, kernel, strides, padding):
    def body(b, x):
        options = {"strides": [1, *strides, 1], "padding": padding}
        small = b.op("tf.Conv2D", x, weights(*kernel, 3, 4), **options)
        large = b.op("tf.Conv2DBackpropInput", [2, *size, 3], weights(*kernel, 3, 4, seed=1), small, **options)
        return b.op("tf.Relu", b.op("tf.BiasAdd", large, weights(3)))

    assert "TRANSPOSE_CONV" not in sped_up(build_model([f32(2, *size, 3)], body))


def test_large_filters_gain_no_zeros():
    def body(b, x):
        options = {"strides": [1, 2, 2, 1], "padding": "SAME"}
        return b.op("tf.Conv2DBackpropInput", [1, 4, 4, 64], weights(3, 3, 64, 64), x, **options)

    assert sped_up(build_model([f32(1, 2, 2, 64)], body)) == {"TRANSPOSE_CONV": 1}


@pytest.mark.parametrize(
    ("counts", "strides", "left"), [((4, 2, 10), (1, 1, 1), 1), ((4, 2, 10), (1, 2, 1), 2), ((32, 64), (1, 1), 2)]
)
def test_narrow_siblings_are_merged(counts, strides, left):
    def body(b, x):
        return [b.op("tf.Relu", conv(b, x, count, 3, count, stride)) for count, stride in zip(counts, strides)]

    assert sped_up(build_model([f32(None, 5, 5, 16)], body))["CONV_2D"] == left


@pytest.mark.parametrize("resize", ["tf.ResizeNearestNeighbor", "tf.ResizeBilinear"])
@pytest.mark.parametrize("beside", [0, 1, 2])
def test_a_pointwise_convolution_runs_before_the_resize(resize, beside):
    def body(b, x):
        parts = [conv(b, x, 3, seed=seed) for seed in range(beside)]
        parts.insert(beside // 2, b.op(resize, conv(b, x, 40, stride=2), [6, 4], half_pixel_centers=True))
        return b.op("tf.Relu", conv(b, b.op("tf.ConcatV2", *parts, 3), 5))

    model = build_model([f32(1, 6, 4, 2)], body)
    sped_up(model)
    graph = surgery.fix(model, target="tflite", verify="off").model.graph
    enlarges_all = any(node.output.shape == (1, 6, 4, 40) for node in graph.nodes)
    assert enlarges_all == (resize == "tf.ResizeBilinear" and not beside)  # ReLU does not commute with that


@pytest.mark.parametrize("shape", [(None, 5, 4, 2), (20, 1, 1, 2)])
def test_a_softmax_of_two_classes_is_a_sigmoid(shape):
    model = after_a_layer(lambda b, x: b.op("tf.Softmax", b.op("tf.Mul", x, 30.0)), shape)
    assert "SOFTMAX" not in sped_up(model)


@pytest.mark.parametrize(
    ("begin", "size", "left"),
    [([0, 0, 0, 4], [-1, -1, -1, 4], 0), ([0, 0, 0, 3], [-1, -1, -1, 4], 1), ([0, 1, 0, 4], [-1] * 4, 1)],
)
def test_a_slice_of_a_concatenation_is_its_part(begin, size, left):
    def body(b, x):
        return b.op("tf.Tanh", b.op("tf.Slice", b.op("tf.ConcatV2", *variants(b, x, 2), 3), begin, size))

    assert sped_up(after_a_layer(body)).get("SLICE", 0) == left


def test_a_concatenation_is_reused():
    def body(b, x):
        parts = variants(b, x, 7)
        return [b.op("tf.ConcatV2", *parts[1:6], 3), b.op("tf.ConcatV2", *parts, 3)]

    assert sped_up(after_a_layer(body))["CONCATENATION"] == 2


def test_spelt_out_layers_are_composed():
    def body(b, x):
        batched = b.op("tf.SpaceToBatchND", x, [2, 2], [[2, 2], [2, 3]])
        filtered = b.op("tf.Conv2D", batched, weights(3, 3, 4, 4), strides=[1] * 4, padding="VALID")
        y = b.op("tf.BatchToSpaceND", filtered, [2, 2], [[0, 0], [0, 1]])
        y = b.op("tf.Maximum", y, b.op("tf.Mul", y, 0.1))
        return b.op("tf.Mul", b.op("tf.Mul", y, b.op("tf.Relu6", b.op("tf.Add", y, 3.0))), 1 / 6)

    assert sped_up(after_a_layer(body)) == {"CONV_2D": 2, "LEAKY_RELU": 1, "HARD_SWISH": 1}


@pytest.mark.parametrize("target", ["tflite-2.11", "tflite-micro", "litert-gpu", "nnapi-1.3"])
def test_other_runtimes_keep_their_ops(target):
    result = surgery.fix(after_a_layer(HANDED_BACK["doubling"], (1, 6, 5, 4)), target=target, verify="off")
    assert result.ops_after == {"CONV_2D": 1, "RESIZE_NEAREST_NEIGHBOR": 1}


def test_a_target_that_lacks_the_faster_form_keeps_the_op(tmp_path):
    (tmp_path / "few.toml").write_text('extends = "tflite"\nops = "CONV_2D RESIZE_NEAREST_NEIGHBOR"')
    result = surgery.fix(after_a_layer(HANDED_BACK["doubling"]), target=tmp_path / "few.toml", verify="off")
    assert result.ops_after == {"CONV_2D": 1, "RESIZE_NEAREST_NEIGHBOR": 1}


def test_a_tflite_is_only_changed_on_request():
    model = after_a_layer(HANDED_BACK["doubling"])
    data = surgery.fix(model, target="tflite-2.11", verify="off").to_bytes()
    assert surgery.fix(data, target="tflite", verify="off").ops_after == {"CONV_2D": 1, "RESIZE_NEAREST_NEIGHBOR": 1}
    result = surgery.fix(data, passes="speed-up", verify="require")
    assert in_xnnpack(result.to_bytes(), weights(2, 6, 5, 4))[1]
