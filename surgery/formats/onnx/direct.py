"""The ops that tf2onnx lacks, or converts wrongly in some of their forms, spelt in ONNX's ops or in safer ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dialects.onnx.building import clamped, element, joined, moved, size_of
from ...dialects.onnx.names import CAPTURES, OPSET, SUBGRAPHS
from ...dialects.onnx.protos import code_of
from ...errors import Decline
from ...ir import FLOATS, Builder, Node, Quant, Type, Value, build_graph
from ...ops.sizes import Size
from ...ops.slicing import strided_index
from ...ops.windows import channels_last, in_data_format, is_channels_first, spatial_windows, window_pads

_END = np.iinfo(np.int64).max


class OnnxBuilder(Builder):
    def __init__(self, opset: int) -> None:
        super().__init__()
        self._opset = opset

    def native(self, op_type: str, operands: Sequence[Value], *types: Type, **attrs: Any) -> Node:
        self.nodes.append(Node(f"onnx.{op_type}", operands, types, {OPSET: self._opset, **attrs}))
        return self.nodes[-1]


Spelling = Callable[[Node, OnnxBuilder], Value | Sequence[Value] | None]
SPELLINGS: dict[str, Spelling] = {}


def _spells(*ops: str) -> Callable[[Spelling], Spelling]:
    """The function returns None for the forms that tf2onnx can be trusted with."""

    def register(function: Spelling) -> Spelling:
        SPELLINGS.update(dict.fromkeys(ops, function))
        return function

    return register


@_spells("while")
def _loop(node: Node, b: OnnxBuilder) -> list[Value]:
    """ONNX tests before the first iteration and at the end of each. Values that never change are captured."""
    condition, body = node.graphs
    fixed = [slot for slot, value in enumerate(body.inputs) if body.outputs[slot] is value]
    carried = [slot for slot in range(len(body.inputs)) if slot not in fixed]
    slots = carried + fixed

    def test(b: Builder, values: Sequence[Value]) -> Value:
        return b.reshape(b.inline(condition, values)[0], [])

    def iteration(b: Builder, count: Value, going: Value, *values: Value) -> list[Value]:
        results = b.inline(body, [values[slots.index(slot)] for slot in range(len(slots))])
        return [test(b, results), *(results[slot] for slot in carried)]

    types = [node.outputs[slot].type for slot in slots]
    operands = [b.absent(), test(b, node.inputs), *(node.inputs[slot] for slot in slots)]
    loop = b.native("Loop", operands, *types[: len(carried)], **{SUBGRAPHS: ("body",), CAPTURES: len(fixed)})
    loop.graphs = (build_graph([Type("int64", ()), Type("bool", ()), *types], iteration, f"{node.name}/body"),)
    results = dict(zip(carried, loop.outputs))
    return [results.get(slot, value) for slot, value in enumerate(node.inputs)]


def _zero_points(quant: Quant) -> tuple[int, ...]:
    return quant.zero_point if len(quant.zero_point) == len(quant.scale) else (0,) * len(quant.scale)


def _linear(b: OnnxBuilder, op_type: str, x: Value, stored: Type, result: Type) -> Value:
    quant = stored.quant
    assert quant is not None
    shape, attrs = ((-1,), {"axis": quant.axis}) if quant.per_channel else ((), {})
    zero_point = _zero_points(quant)
    scale = b.const(np.reshape(quant.scale, shape), "float32")
    return b.native(op_type, [x, scale, b.const(np.reshape(zero_point, shape), stored.dtype)], result, **attrs).output


@_spells("tfl.QUANTIZE", "tfl.DEQUANTIZE")
def _quantization(node: Node, b: OnnxBuilder) -> Value:
    (x,), wanted = node.inputs, node.output.type
    real = Type("float32", x.shape)
    if x.type.quant and x.const is not None and x.dtype == "int8":
        # ONNX Runtime's kernels for signed weights saturate on processors without VNNI. Those for unsigned ones do not.
        quant = x.type.quant._replace(zero_point=tuple(point + 128 for point in _zero_points(x.type.quant)))
        x = b.const(x.const.astype(np.int16) + 128, Type("uint8", x.shape, quant))
    if x.type.quant:
        x = _linear(b, "DequantizeLinear", x, x.type, real)
    elif x.dtype != real.dtype:
        x = b.native("Cast", [x], real, to=code_of(real.dtype)).output
    return _linear(b, "QuantizeLinear", x, wanted, wanted) if wanted.quant else b.cast(x, wanted.dtype)


@_spells("tf.Pad", "tf.PadV2")
def _pad_integers(node: Node, b: OnnxBuilder) -> Value | None:
    """Quantized data is padded with its zero point, and tf2onnx mistypes the value to pad narrow integers with."""
    x, paddings, *fill = node.inputs
    if x.dtype not in ("int8", "uint8"):
        return None
    fill = fill or [b.const(x.type.quant.zero_point[0] if x.type.quant else 0, x.dtype)]
    pads = b.cast(b.reshape(b.op("tf.Transpose", paddings, [1, 0]), [-1]), "int64")
    return b.native("Pad", [x, pads, *fill], node.output.type).output


@_spells("tf.SelectV2", "tf.Select")
def _select(node: Node, b: OnnxBuilder) -> Value:
    """tf2onnx multiplies by the condition, which lets a NaN through from the side that is not chosen."""
    condition, *sides = node.inputs
    if node.op == "tf.Select" and condition.static_rank() == 1:
        condition = b.reshape(condition, [-1] + [1] * (sides[0].static_rank() - 1))
    dtype = "int32" if node.output.dtype in ("bool", "int8", "int16", "uint16") else node.output.dtype
    chosen = b.native("Where", [condition, *(b.cast(side, dtype) for side in sides)], Type(dtype, node.output.shape))
    return b.cast(chosen.output, node.output.dtype)


@_spells("tf.Sum", "tf.Mean", "tf.Prod", "tf.Max", "tf.Min", "tf.All", "tf.Any")
def _reduction_of_no_axes(node: Node, b: OnnxBuilder) -> Value | None:
    return node.inputs[0] if node.inputs[1].type.size == 0 else None


@_spells("tf.Transpose")
def _transpose(node: Node, b: OnnxBuilder) -> Value | None:
    order = node["perm"]
    return b.op(node.op, node.inputs[0], [axis % len(order) for axis in order]) if min(order, default=0) < 0 else None


@_spells("tf.StridedSlice")
def _strided_slice(node: Node, b: OnnxBuilder) -> Value:
    """tf2onnx misreads several combinations of masks."""
    x, begin, end, strides = node.inputs
    # With each bound replaced by its position, the subscripts say which bounds belong to which axis.
    positions = b.const(np.arange(strides.constant().size))
    subscripts = strided_index(node.clone([x, positions, positions, strides]))
    axes = [subscript for subscript in subscripts if subscript is not None]

    def bound(bounds: Value, position: int | None, otherwise: int) -> Value:
        if position is None:
            return b.const([otherwise], "int64")
        return b.cast(b.op("tf.GatherV2", bounds, [position], 0), "int64")

    runs = {axis: run for axis, run in enumerate(axes) if isinstance(run, slice) and run != slice(None, None, 1)}
    if runs:
        starts = joined(b, [bound(begin, run.start, 0 if run.step > 0 else -1) for run in runs.values()], 0)
        ends = joined(b, [bound(end, run.stop, _END if run.step > 0 else -_END) for run in runs.values()], 0)
        steps = b.const([run.step for run in runs.values()], "int64")
        sizes = iter(node.output.shape or ())
        kept = [next(sizes, None) if not isinstance(item, int) else None for item in subscripts]
        left: list[Size] = [size for size, item in zip(kept, subscripts) if item is not None]
        x = b.native("Slice", [x, starts, ends, b.const(list(runs), "int64"), steps], x.type.with_shape(left)).output
    for axis, position in reversed(list(enumerate(axes))):
        if isinstance(position, int):  # ONNX's Gather counts a negative index from the end
            shape = [size for other, size in enumerate(x.shape or ()) if other != axis]
            index = b.reshape(bound(begin, position, 0), [])
            x = b.native("Gather", [x, index], x.type.with_shape(shape), axis=axis).output
    for axis, subscript in enumerate(item for item in subscripts if not isinstance(item, int)):
        x = b.op("tf.ExpandDims", x, axis) if subscript is None else x
    return x


@_spells("tf.XlaDynamicUpdateSlice")
def _update_slice(node: Node, b: OnnxBuilder) -> Value:
    """ScatterND, over the leading axes up to the last one on which the update may be the smaller."""
    x, update, starts = node.inputs
    sizes = zip(x.shape or (), update.shape or (None,) * x.static_rank())
    depth = max([axis + 1 for axis, (whole, part) in enumerate(sizes) if whole is None or whole != part], default=0)
    if depth == 0:
        return update
    lengths = [size_of(b, update, axis) for axis in range(depth)]
    coordinates = []
    for axis, length in enumerate(lengths):
        last = b.op("tf.Sub", size_of(b, x, axis), length)
        start = clamped(b, b.cast(element(b, starts, axis), "int32"), 0, last)
        run = b.reshape(b.op("tf.Add", b.op("tf.Range", 0, length, 1), start), [-1] + [1] * (depth - axis - 1))
        coordinates.append(b.op("tf.BroadcastTo", run, b.vector(lengths)) if depth > 1 else run)
    indices = b.cast(b.op("tf.Pack", *coordinates, axis=depth), "int64")
    return b.native("ScatterND", [x, indices, update], x.type).output


@_spells("tf.Conv2D", "tf.Conv3D", "tf.DepthwiseConv2dNative", "tf.MaxPool", "tf.AvgPool")
def _same_padding_of_open_sizes(node: Node, b: OnnxBuilder) -> list[Value] | None:
    """ONNX Runtime's own SAME fails for dilated windows, and for those that are smaller than their stride."""
    x = node.inputs[0]
    if node["padding"] != "SAME" or (x.shape and None not in channels_last(node, x.shape)[1:-1]):
        return None
    try:
        pads = [(0, 0), *window_pads(node), (0, 0)]
    except Decline:
        return None
    if np.any(pads) and "Pool" in node.op:
        return None
    x = b.op("tf.Pad", x, list(in_data_format(node, pads))) if np.any(pads) else x
    return b.like(node, node.op, x, *node.inputs[1:], **{**node.attrs, "padding": "VALID"})


@_spells("tf.Conv2DBackpropInput", "tf.Conv3DBackpropInputV2")
def _transposed_convolution(node: Node, b: OnnxBuilder) -> Value:
    """tf2onnx takes all padding for SAME, and has no groups."""
    sizes, weights, x = node.inputs
    *kernel, depth, _ = weights.static_shape()
    windows, count = spatial_windows(node, kernel), len(kernel)
    x = x if is_channels_first(node) else moved(b, x, -1, 1)
    batch, *_, channels = channels_last(node, node.output.shape or (None,) * (count + 2))
    wanted = [element(b, sizes, i) for i in range(sizes.static_shape()[0])]
    wanted = [b.cast(size, "int32") for size in (wanted if len(wanted) == count else channels_last(node, wanted)[1:-1])]
    before, surplus = [], []
    for axis, (window, taps, size) in enumerate(zip(windows, kernel, wanted), 2):
        overhang = (taps - 1) * window.dilation + 1 - window.stride
        full = b.op("tf.Add", b.op("tf.Mul", size_of(b, x, axis), window.stride), overhang)
        surplus.append(b.op("tf.Sub", full, size))
        half = b.op("tf.TruncateDiv", b.op("tf.Maximum", surplus[-1], 0), 2)
        before.append(half if window.padding == "SAME" else b.const(window.pads(None)[0]))

    def layer(crops: Sequence[int], extras: Sequence[int], spatial: Sequence[Size]) -> Value:
        return b.native(
            "ConvTranspose", [x, b.op("tf.Transpose", weights, [count + 1, count, *range(count)])],
            Type(x.dtype, (batch, channels, *spatial)), group=(channels or depth) // depth, pads=crops,
            output_padding=extras, strides=[w.stride for w in windows], dilations=[w.dilation for w in windows],
        ).output  # fmt: skip

    if all(value.const is not None for value in surplus):
        starts = [value.constant().item() for value in before]
        ends = [value.constant().item() - start for value, start in zip(surplus, starts)]
        crops, extras = starts + [max(end, 0) for end in ends], [max(-end, 0) for end in ends]
        result = layer(crops, extras, [size.constant().item() for size in wanted])
    else:
        result = layer([0] * 2 * count, [window.stride - 1 for window in windows], [None] * count)
        result = b.op("tf.Slice", result, b.vector([0, 0, *before]), b.vector([-1, -1, *wanted]))
    return result if is_channels_first(node) else moved(b, result, 1, -1)


@_spells("tf.ResizeBilinear")
def _resize_integers(node: Node, b: OnnxBuilder) -> Value | None:
    x, size = node.inputs
    return None if x.dtype == node.output.dtype else b.op(node.op, b.cast(x, node.output.dtype), size, **node.attrs)


@_spells("tf.ResizeNearestNeighbor")
def _resize_nearest(node: Node, b: OnnxBuilder) -> Value | None:
    """ONNX Runtime divides where TensorFlow multiplies, and so picks other pixels unless the factor is whole."""
    x, size = node.inputs
    pairs = [(size_of(b, x, axis), element(b, size, axis - 1)) for axis in (1, 2)]
    remainders = [b.op("tf.FloorMod", new, old).const for old, new in pairs]
    if not node["align_corners"] and all(remainder == 0 for remainder in remainders):
        return None
    for axis, (old, new) in enumerate(pairs, 1):
        x = b.op("tf.GatherV2", x, _nearest_sources(node, b, old, new), axis)
    return x


def _nearest_sources(node: Node, b: Builder, old: Value, new: Value) -> Value:
    corner = int(node["align_corners"])
    lengths = b.op("tf.Sub", old, corner), b.op("tf.Maximum", b.op("tf.Sub", new, corner), 1)
    steps = b.op("tf.Add", b.cast(b.op("tf.Range", 0, new, 1), "float32"), 0.5 * node["half_pixel_centers"])
    places = b.op("tf.Mul", steps, b.op("tf.RealDiv", *[b.cast(length, "float32") for length in lengths]))
    return b.op("tf.Minimum", b.cast(b.op("tf.Add", places, 0.5 * corner), "int32"), b.op("tf.Sub", old, 1))


@_spells("tf.Square", "tf.SquaredDifference", "tf.Mul")
def _square(node: Node, b: OnnxBuilder) -> Value | None:
    """When tf2onnx moves a transpose past `x * x` it forgets the shapes, and later reshapes to the wrong one."""
    if node.output.dtype not in FLOATS or (node.op == "tf.Mul" and node.inputs[0] is not node.inputs[1]):
        return None
    return b.op("tf.Pow", b.op("tf.Sub", *node.inputs) if node.op == "tf.SquaredDifference" else node.inputs[0], 2)
