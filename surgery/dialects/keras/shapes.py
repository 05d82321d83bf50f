"""The layers that rearrange, pad, crop or resize."""

from __future__ import annotations

from typing import Any

from ...errors import Decline
from ...ir import Builder, Value
from ..onnx.building import moved, product, reshaped, size_of, sizes_of, sliced
from .convolution import channels_last, in_ranks
from .describe import Call, Mask, layer


@layer("Reshape")
def _reshape(call: Call) -> Value:
    b, (x,), wanted = call.b, call.inputs, list(call["target_shape"])
    batch, *sizes = sizes_of(b, x)
    rest = b.op("tf.FloorDiv", product(b, sizes), product(b, [b.const(size) for size in wanted if size != -1]))
    return reshaped(b, x, [batch, *(rest if size == -1 else size for size in wanted)])


@layer("Flatten")
def _flatten(call: Call) -> Value:
    b, (x,) = call.b, call.inputs
    x = moved(b, x, 1, -1) if call.get("data_format") == "channels_first" and x.static_rank() > 2 else x
    batch, *sizes = sizes_of(b, x)
    return reshaped(b, x, [batch, product(b, sizes)])


@layer("Permute")
def _permute(call: Call) -> Value:
    return call.b.transpose(call.inputs[0], [0, *call["dims"]])


@layer("RepeatVector")
def _repeat_vector(call: Call) -> Value:
    return call.b.op("tf.Tile", call.b.op("tf.ExpandDims", call.inputs[0], 1), [1, call["n"], 1])


def _margins(call: Call, option: str) -> list[list[int]]:
    count = call.x.static_rank() - 2
    given: list[Any] = [call[option]] if count == 1 else call.each(option, count)
    return [list(pair) if isinstance(pair, list) else [pair, pair] for pair in given]


@layer(in_ranks("ZeroPadding#"))
def _zero_padding(call: Call) -> Value:
    return channels_last(call, lambda x: call.b.op("tf.Pad", x, [[0, 0], *_margins(call, "padding"), [0, 0]]))


@layer(in_ranks("Cropping#"))
def _cropping(call: Call) -> Value:
    runs = {axis: slice(before, -after or None) for axis, (before, after) in enumerate(_margins(call, "cropping"), 1)}
    return channels_last(call, lambda x: sliced(call.b, x, runs))


def resized(b: Builder, x: Value, size: Any, method: str, half_pixel_centers: bool = True) -> Value:
    if method not in ("nearest", "bilinear"):
        raise Decline(f"resizing by '{method}' is not understood")
    op = "tf.ResizeBilinear" if method == "bilinear" else "tf.ResizeNearestNeighbor"
    return b.op(op, x, size, half_pixel_centers=half_pixel_centers)


def _repeated(b: Builder, x: Value, axis: int, times: int) -> Value:
    """As an image whose width is the axis, so that no rank grows."""
    sizes = sizes_of(b, x)
    longer = b.op("tf.Mul", sizes[axis], times)
    image = reshaped(b, x, [product(b, sizes[:axis]), 1, sizes[axis], product(b, sizes[axis + 1 :])])
    wider = resized(b, image, b.vector([1, longer]), "nearest")
    return reshaped(b, wider, [*sizes[:axis], longer, *sizes[axis + 1 :]])


@layer(in_ranks("UpSampling#"))
def _up_sampling(call: Call) -> Value:
    b, factors = call.b, call.each("size", call.x.static_rank() - 2)
    method = call.get("interpolation", "nearest")
    if method != "nearest" and call.scope.release < (2, 4):
        raise Decline("this release's result depends on the TensorFlow that ran it, which the file does not name")

    def enlarged(x: Value) -> Value:
        if len(factors) == 2:
            sizes = [b.op("tf.Mul", size_of(b, x, axis), factor) for axis, factor in enumerate(factors, 1)]
            return resized(b, x, b.vector(sizes), method)
        for axis, factor in enumerate(factors, 1):
            x = _repeated(b, x, axis, factor) if factor > 1 else x
        return x

    return channels_last(call, enlarged)


@layer("Resizing", mask=Mask.UNCERTAIN, ignores="fill_mode fill_value")
def _resizing(call: Call) -> Value:
    size = [call["height"], call["width"]]
    return channels_last(call, lambda x: resized(call.b, x, size, call.get("interpolation", "bilinear")))


@layer("CenterCrop", mask=Mask.UNCERTAIN)
def _center_crop(call: Call) -> Value:
    def cropped(x: Value) -> Value:
        runs = {}
        for axis, wanted in enumerate((call["height"], call["width"]), 1):
            size = (x.shape or ())[axis]
            if size is None or size < wanted:
                raise Decline("it is understood only for images of a fixed size that are large enough to crop")
            runs[axis] = slice((size - wanted) // 2, (size - wanted) // 2 + wanted)
        return sliced(call.b, x, runs)

    return channels_last(call, cropped)
