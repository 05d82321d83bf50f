"""The checks for OpenCV's TensorFlow importer.

It keeps images channels-first and all else as TensorFlow does, and tells the two apart not by rank but by a mark that
it hands from node to node. It also merges some neighbours without looking at who else reads them.
"""

from __future__ import annotations

from ..ir import INPUT, Node, Value
from .checks.registry import check

# The ops whose `data_format` makes OpenCV mark their result as an image.
IMAGE_LAYERS = ("tf.Conv2D", "tf.DepthwiseConv2dNative", "tf.Conv2DBackpropInput", "tf.MaxPool", "tf.AvgPool")
_CONVOLUTIONS = IMAGE_LAYERS[:2]


@check("takes a constant only as one number, or one for each channel of a matrix or an image, and not as a dividend")
def opencv_constant_operand(node: Node) -> bool:
    x, y = node.inputs
    if x.const is not None and node.op in ("tf.Sub", "tf.RealDiv"):
        return True
    x, y = (y, x) if x.const is not None else (x, y)
    if y.const is None:
        return False
    is_per_channel = x.rank in (2, 4) and y.const.shape[-1:] == (y.const.size,)
    return x.shape != node.output.shape or not (y.const.size == 1 or is_per_channel)


@check("broadcasts only one number for each channel of an image")
def opencv_broadcast(node: Node) -> bool:
    x, y = node.inputs
    if x.const is not None or y.const is not None or x.shape == y.shape:
        return False
    scales_channels = x.shape is not None and len(x.shape) == 4 and y.shape == (x.shape[0], 1, 1, x.shape[3])
    return not (scales_channels and node.op == "tf.Mul")


@check("lays a vector out as a row or as a column, and fails if its operand and its result differ in that")
def opencv_function(node: Node) -> bool:
    return node.output.rank == 1


@check("reduces only the height and width of an image")
def opencv_reduction(node: Node) -> bool:
    return node.inputs[1].ints() != [1, 2]


@check("takes images, and matrices along axis 0 or -1")
def opencv_concatenation(node: Node) -> bool:
    if node.output.rank == 4:
        return node.get("axis") == -4
    return node.output.rank != 2 or node.get("axis") not in (0, -1)


@check("mirrors only the height and width of an image")
def opencv_mirror(node: Node) -> bool:
    margins = node.inputs[1].const
    return margins is not None and bool(margins[[0, -1]].any())


@check("makes no layer of an op on constants alone")
def opencv_data(node: Node) -> bool:
    return node.op != "tf.Identity" and bool(node.inputs) and all(value.const is not None for value in node.inputs)


@check("reorders the elements of a result that is one row of an image")
def opencv_reshape(node: Node) -> bool:
    sizes = node.inputs[1].ints() or []
    return len(sizes) == 4 and set(sizes[:2]) <= {1, -1} and sizes[3] != 1 and sizes[1:3] != [1, 1]


@check("cannot transpose an image")
def opencv_transpose(node: Node) -> bool:
    return node.output.rank in (4, None)


@check("takes only bounds that are not negative, and a stride of 1")
def opencv_strided_slice(node: Node) -> bool:
    begin, end, strides = (value.const for value in node.inputs[1:])
    if begin is None or end is None or strides is None or node.output.shape is None:
        return True
    open_starts = [start for axis, start in enumerate(begin) if node["begin_mask"] >> axis & 1]
    return any(open_starts) or min(*begin, *end) < 0 or any(strides != 1)


@check("takes bounds that are single numbers")
def opencv_clip(node: Node) -> bool:
    return any(value.type.size != 1 for value in node.inputs[1:])


@check("pools only over height and width")
def opencv_pool(node: Node) -> bool:
    return any(node[name][axis] != 1 for name in ("ksize", "strides") for axis in (0, 3))


def is_unmarked_image(value: Value) -> bool:
    """Whether OpenCV may not know that a value is an image. An input is marked by the layers that read it."""
    if value.rank != 4 or value.node.op not in ("tf.Reshape", INPUT):
        return False
    return value.node.op != INPUT or not any(user.op in IMAGE_LAYERS for user, _ in value.uses)


def unmarked_operands(node: Node) -> list[Value]:
    return [] if node.op in IMAGE_LAYERS else [value for value in node.inputs if is_unmarked_image(value)]


def may_pass_for_image(value: Value) -> bool:
    """Whether OpenCV may mark as an image what is not one, as it does with much that comes before or after a layer."""
    producer = value.node
    if producer.op == "tf.BiasAdd":
        producer = producer.inputs[0].node
    if value.rank in (0, 4) or producer.op in ("tf.MatMul", "tf.Transpose"):
        return False
    return not (value.rank == 2 and producer.op in ("tf.Reshape", "tf.Squeeze", "tf.Mean", "tf.Sum", "tf.Max"))


def swallows_padding(node: Node) -> bool:
    """Whether a convolution would be merged with the Pad before it, to the wrong effect."""
    x = node.inputs[0]
    if node.op not in _CONVOLUTIONS or x.node.op != "tf.Pad":
        return False
    margins = x.node.inputs[1].const
    return node["padding"] != "VALID" or x.sole_user is None or margins is None or bool(margins[[0, 3]].any())


def misses_reordering(node: Node) -> bool:
    """Whether a Reshape makes an image of other data. OpenCV moves the channels first only if it was one before."""
    shape = node.output.shape or ()
    return node.op == "tf.Reshape" and len(shape) == 4 != node.inputs[0].rank and shape[1:] != (1, 1, 1)


def takes_bias(host: Node, op: str = "tf.Add") -> bool:
    """Whether OpenCV merges an addition into a node that it follows."""
    if op == "tf.BiasAdd":
        return host.op in ("tf.MatMul", *IMAGE_LAYERS[:3])
    is_scaling = host.op in ("tf.Mul", "tf.RealDiv") and _vector(host) is not None
    return op in ("tf.Add", "tf.AddV2") and (host.op == "tf.MatMul" or is_scaling)


def _vector(node: Node) -> Value | None:
    """The operand that is a constant of several numbers."""
    return next((value for value in node.inputs if value.const is not None and value.const.size > 1), None)


def is_merged(node: Node) -> bool:
    """Whether OpenCV takes an addition for the bias of the op before it. The result then has that op's name."""
    return any(takes_bias(value.node, node.op) for value in node.inputs)


def is_bad_addition(node: Node) -> bool:
    """Whether an addition is merged although it is no bias, or adds a vector alone, which works for one row only."""
    if node.op not in ("tf.Add", "tf.AddV2", "tf.BiasAdd", "tf.Sub"):
        return False
    x, y = node.inputs
    if is_merged(node):
        return y.const is None or x.shape is None or y.shape != x.shape[-1:] or x.sole_user is None
    marks_matrix = node.op == "tf.BiasAdd" and x.rank != 4
    return marks_matrix or (_vector(node) is not None and (node.output.shape or [None])[0] != 1)


def bare_inputs(node: Node) -> list[Value]:
    """The graph inputs that a node cannot read directly.

    OpenCV fails to work out the shapes of a product of two tensors. It has the operands of a concatenation computed
    in their places in the result, and nothing computes an input.
    """
    is_product = node.op in ("tf.Mul", "tf.RealDiv") and all(value.const is None for value in node.inputs)
    if not is_product and node.op != "tf.ConcatV2":
        return []
    return [value for value in node.inputs if value.node.op == INPUT]


def is_inner_output(node: Node) -> bool:
    """Whether an output is read further. OpenCV may fuse the reader into it, or overwrite it."""
    return node.output.is_output and bool(node.output.uses)


def loses_name(node: Node) -> bool:
    """Whether an output could not be asked for by its name."""
    is_one_of_several = node.graph is not None and len(node.graph.outputs) > 1
    is_dropped = node.op == "tf.Identity" and is_one_of_several
    return node.output.is_output and (is_dropped or is_merged(node) or is_unmarked_image(node.output))


@check("would take an image for other data, or the reverse", final=True)
def opencv_layout(node: Node) -> bool:
    is_misread = node.op == "tf.Reshape" and (may_pass_for_image(node.inputs[0]) or misses_reordering(node))
    return is_misread or bool(unmarked_operands(node) or bare_inputs(node))


@check("cannot multiply or divide two tensors when only some inputs have fixed sizes", final=True)
def opencv_known_inputs(node: Node) -> bool:
    """It works out their shapes while importing, from those inputs whose shapes it has noted."""
    if node.graph is None or any(value.const is not None for value in node.inputs):
        return False
    shapes = [value.shape or (None,) for value in node.graph.inputs]
    return len({None in shape[len(shape) == 4 :] for shape in shapes}) > 1


@check("would be merged wrongly with its neighbour", final=True)
def opencv_merging(node: Node) -> bool:
    return bool(node.inputs) and (
        swallows_padding(node) or is_bad_addition(node) or loses_name(node) or is_inner_output(node)
    )
