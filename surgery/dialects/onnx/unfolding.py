"""The ops that put the elements of windows back in their places."""

from __future__ import annotations

import math

import numpy as np

from ...ir import Builder, Node, Value
from .building import as_index, element, product, reshaped, size_of, sizes_of, zeros
from .declare import define
from .quantized import in_float, options


@define("Col2Im", "x image_shape:index block_shape:index")
def _col_to_im(node: Node, b: Builder) -> Value:
    """A transposed convolution, in which each channel stands for one place of the block."""
    x, block = node.inputs[0], node["block_shape"]
    count, places = len(block), math.prod(block)
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = np.reshape(node.get("pads") or [0] * 2 * count, (2, count))
    spans = (np.array(block) - 1) * dilations + 1
    steps, unreached = np.divmod(node["image_shape"] + pads.sum(0) - spans, strides)
    b.reserve([places, places], x.dtype)
    weights = b.const(np.eye(places).reshape(places, 1, *block), x.dtype)
    blocks = b.op("tf.Reshape", x, [-1, places, *(steps + 1).tolist()])
    (planes,) = in_float(b, "ConvTranspose", blocks, weights, output_padding=unreached.tolist(), **options(node))
    return reshaped(b, planes, [size_of(b, x, 0), b.op("tf.FloorDiv", size_of(b, x, 1), places), *node["image_shape"]])


@define("MaxUnpool", "x positions:index shape:index")
def _max_unpool(node: Node, b: Builder) -> Value:
    """The positions count through the whole result, across the batch and the channels."""
    (x, positions), sizes, count = node.inputs[:2], sizes_of(b, node.inputs[0]), len(node["kernel_shape"])
    if shape := node.operand("shape"):
        sizes = [element(b, as_index(b, shape), axis) for axis in range(count + 2)]
    else:
        strides, pads = node.get("strides") or [1] * count, node.get("pads") or [0] * 2 * count
        for axis, (kernel, stride) in enumerate(zip(node["kernel_shape"], strides)):
            overhang = kernel - stride - pads[axis] - pads[axis + count]
            sizes[axis + 2] = b.op("tf.Add", b.op("tf.Mul", sizes[axis + 2], stride), overhang)
    positions, blank = b.op("tf.Reshape", as_index(b, positions), [-1, 1]), zeros(b, [product(b, sizes)], x.dtype)
    return reshaped(b, b.op("tf.TensorScatterUpdate", blank, positions, b.op("tf.Reshape", x, [-1])), sizes)
