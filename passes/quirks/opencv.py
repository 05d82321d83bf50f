"""The forms that OpenCV's TensorFlow importer reads correctly: matrices and images, with their layout made plain."""

from __future__ import annotations

import shlex

import numpy as np

from surgery.ext import (
    INPUT,
    Context,
    Decline,
    Graph,
    Model,
    Node,
    Phase,
    Quirk,
    RuleBuilder,
    Value,
    graph_pass,
    normalize_axes,
    opencv,
    product,
    replace,
    rule,
)

from ..decompose.views import around, reshape, shape_of, take
from ..order import Finish, Tier
from ..simplify.duplicates import merge_duplicates

_ARITHMETIC = ("tf.Add", "tf.Sub", "tf.Mul", "tf.RealDiv")
_ONE_PIXEL = {"ksize": (1, 1, 1, 1), "strides": (1, 1, 1, 1), "padding": "VALID", "data_format": "NHWC"}


def _is_refused(node: Node, b: RuleBuilder) -> bool:
    """These forms are no better for any other target, so naming the pass does not force them."""
    return b.target.dialect == "tf" and b.target.objection(node) is not None


@rule("as-matrix-or-image", "tf.Mean", "tf.Sum", "tf.Max", priority=Tier.PREPARATION)
def reduce_image(node: Node, b: RuleBuilder) -> Value | None:
    """Reshape an op's data to a matrix or an image, for an importer that knows no other."""
    if not _is_refused(node, b):
        return None
    x = node.inputs[0]
    axes = normalize_axes(np.ravel(node["axis"]).tolist(), x.static_rank())
    if not axes or axes[-1] - axes[0] >= len(axes):
        return None
    before, size, after = around(shape_of(x), axes[0], axes[-1])
    return reshape(b, b.op(node.op, reshape(b, x, (before, size, 1, after)), [1, 2]), shape_of(node.output))


@rule("as-matrix-or-image", "tf.ConcatV2", priority=Tier.PREPARATION)
def join_matrices(node: Node, b: RuleBuilder) -> Value | None:
    """Reshape an op's data to a matrix or an image, for an importer that knows no other."""
    if not _is_refused(node, b):
        return None
    axis = node["axis"] % node.output.static_rank()
    parts = [reshape(b, x, (product(shape_of(x)[:axis]), product(shape_of(x)[axis:]))) for x in node.inputs[:-1]]
    return reshape(b, b.op(node.op, *parts, -1), shape_of(node.output))


@rule("as-matrix-or-image", *_ARITHMETIC, priority=Tier.PREPARATION)
def compute_on_matrix(node: Node, b: RuleBuilder) -> Value | None:
    """Reshape an op's data to a matrix or an image, for an importer that knows no other."""
    if not _is_refused(node, b) or any(x.const is None and x.shape != node.output.shape for x in node.inputs):
        return None
    shape = shape_of(node.output)
    constants = [x.const for x in node.inputs if x.const is not None]
    # The columns are the axes from the first along which a constant varies.
    width = max([const.ndim - axis for const in constants for axis, size in enumerate(const.shape) if size > 1] or [0])
    rows, columns = shape[: len(shape) - width], shape[len(shape) - width :]

    if None in columns:
        return None

    def flat(x: Value) -> Value:
        if x.const is None:
            return reshape(b, x, (product(rows), product(columns)))
        varying = x.const.reshape(x.const.shape[x.const.ndim - width :])
        b.reserve([size or 1 for size in columns])
        return b.const(np.broadcast_to(varying, [size or 1 for size in columns]).reshape(-1))

    return reshape(b, b.op(node.op, *map(flat, node.inputs)), shape)


@rule("as-matrix-or-image", "tf.*", priority=Tier.PREPARATION)
def apply_to_row(node: Node, b: RuleBuilder) -> Value | None:
    """Reshape an op's data to a matrix or an image, for an importer that knows no other."""
    if not (node.spec and node.spec.elementwise and node.output.rank == 1 and b.target.has(node.op)):
        return None
    x, *others = node.inputs
    if any(other.rank for other in others) or not _is_refused(node, b):
        return None
    return reshape(b, b.op(node.op, reshape(b, x, (1, *shape_of(x))), *others, **node.attrs), shape_of(x))


@rule("as-matrix-or-image", *_ARITHMETIC, priority=Tier.PREPARATION - 1)
def broadcast_over_image(node: Node, b: RuleBuilder) -> Value | None:
    """Reshape an op's data to a matrix or an image, for an importer that knows no other."""
    if not _is_refused(node, b) or any(value.const is not None for value in node.inputs):
        return None
    shape = shape_of(node.output)
    is_reversed = node.inputs[0].shape != shape
    full, small = node.inputs[::-1] if is_reversed else node.inputs
    sizes = (1,) * (len(shape) - small.static_rank()) + shape_of(small)
    axes = [axis for axis, (own, whole) in enumerate(zip(sizes, shape)) if own != whole]
    if full.shape != shape or not axes or any(size != 1 for size in sizes[axes[0] : axes[-1] + 1]):
        return None
    before, size, after = around(shape, axes[0], axes[-1])
    view = shape if len(shape) == 4 and sizes == (shape[0], 1, 1, shape[3]) else (before, size, 1, after)
    image, pixel = reshape(b, full, view), reshape(b, small, (view[0], 1, 1, view[3]))
    if node.op == "tf.Mul":
        return reshape(b, b.op(node.op, image, pixel), shape)
    if None in view[1:3]:
        return None
    operands = [image, b.op("tf.ResizeNearestNeighbor", pixel, list(view[1:3]))]
    return reshape(b, b.op(node.op, *(operands[::-1] if is_reversed else operands)), shape)


@rule("opencv-layout", "tf.Transpose", priority=Tier.PREPARATION)
def transpose_in_five_axes(node: Node, b: RuleBuilder) -> Value | None:
    """Add the steps that keep OpenCV from mistaking a tensor's layout, or from merging ops wrongly."""
    x = node.inputs[0]
    if not _is_refused(node, b) or x.rank != 4:
        return None
    moved = b.op(node.op, reshape(b, x, (*shape_of(x), 1)), [*(axis % 4 for axis in node.inputs[1].constant()), 4])
    return reshape(b, moved, shape_of(node.output))


@rule("opencv-layout", "tf.Reshape", priority=Tier.PREPARATION)
def row_from_two(node: Node, b: RuleBuilder) -> Value | None:
    """Add the steps that keep OpenCV from mistaking a tensor's layout, or from merging ops wrongly."""
    if not _is_refused(node, b) or node.output.rank != 4:
        return None
    if shape_of(node.output)[1] != 1:  # OpenCV takes a height of -1 for 1
        return b.reshape(node.inputs[0], node.output.static_shape())
    batch, _, width, depth = shape_of(node.output)
    row = reshape(b, node.inputs[0], (batch, product((width, depth))))
    return take(b, reshape(b, b.op("tf.ConcatV2", row, row, -1), (batch, 2, width, depth)), 1, range(1))


@graph_pass("opencv-layout", Phase.FINISH, priority=Finish.OPENCV_LAYOUT)
def mark_layouts(model: Model, context: Context) -> None:
    """Add the steps that keep OpenCV from mistaking a tensor's layout, or from merging ops wrongly."""
    if context.target.dialect != "tf":
        return
    for graph in model.graphs:
        if Quirk.CHANNELS_FIRST_PORTS in context.target.quirks:
            _refuse_scalars_in_images(graph)
            _give_outputs_layers(graph, context)
        for node in graph.ordered():
            if _is_refused_at_last(node, context) and opencv.is_inner_output(node):
                _tap(graph, graph.outputs.index(node.output), context)
            if _is_refused_at_last(node, context):
                _separate(node, context)
    if "opencv-layout" in context.changes:
        merge_duplicates.function(model, context)


def _is_refused_at_last(node: Node, context: Context) -> bool:
    return bool(context.target.objection(node, final=True)) and not context.target.objection(node)


def _refuse_scalars_in_images(graph: Graph) -> None:
    """OpenCV takes an input for an image if it leads to one. A Transpose stops that, but a scalar cannot have one."""
    before_images = graph.ancestors(node for node in graph.nodes if node.outputs and node.output.rank == 4)
    for value in graph.inputs:
        if value.rank == 0 and value.node in before_images:
            shape = shlex.quote(f"{value.label}=1")
            raise Decline(f"OpenCV would take the scalar '{value.label}' for an image; give it --shape {shape}")


def _give_outputs_layers(graph: Graph, context: Context) -> None:
    """OpenCV finds an output by the name of its layer, and makes no layer of an Identity or an input."""
    outputs = list(graph.outputs)
    for position, (value, name) in enumerate(zip(outputs, graph.output_names)):
        if value.const is not None:
            raise Decline(f"the output '{name}' is a constant, which OpenCV cannot give; leave it out with --outputs")
        if value.node.op == INPUT or outputs.count(value) > 1:
            _tap(graph, position, context)


def _tap(graph: Graph, position: int, context: Context) -> None:
    """Make an output of a copy that nothing else reads, and that no other copy can be merged with."""
    b, value = RuleBuilder(context), graph.outputs[position]
    if value.rank == 1:
        copy = b.op("tf.Transpose", value, [0])
    else:
        copy = b.op("tf.LeakyRelu", _as_image(b, value) if opencv.is_unmarked_image(value) else value, alpha=1.0)
    for node in b.nodes:
        node.name = f"{value.node.name}/{node.op.removeprefix('tf.')}"
    b.add_to(graph)
    graph.set_outputs([copy if at == position else old for at, old in enumerate(graph.outputs)], graph.output_names)
    context.record(added=b.nodes)


def _as_image(b: RuleBuilder, x: Value) -> Value:
    """Pooling single pixels changes nothing, and marks a tensor as an image."""
    return b.op("tf.MaxPool", x, **_ONE_PIXEL)


def _separate(node: Node, context: Context) -> None:
    b = RuleBuilder(context)
    images = opencv.unmarked_operands(node) + (list(node.inputs[:1]) if opencv.swallows_padding(node) else [])
    operands = [_as_image(b, x) if x in images else x for x in node.inputs]
    operands = [b.op("tf.Mul", x, 1) if x in opencv.bare_inputs(node) else x for x in operands]
    if node.op == "tf.Reshape" and opencv.may_pass_for_image(node.inputs[0]):
        operands[0] = b.op("tf.Transpose", operands[0], list(range(operands[0].static_rank())))  # unmarks it
    if opencv.misses_reordering(node):
        operands[0] = _as_image(b, b.op("tf.Reshape", operands[0], [-1, 1, 1, 1]))
    if opencv.is_bad_addition(node):
        result = _add(node, b, *operands)
    else:
        (result,) = b.like(node, node.op, *operands, **node.attrs)
    if node.output.is_output and opencv.is_unmarked_image(result):
        result = _as_image(b, result)
    elif node.output.is_output and opencv.is_merged(result.node):
        result = b.op("tf.Mul", result, 1)
    replace(node, b, result)


def _add(node: Node, b: RuleBuilder, x: Value, y: Value) -> Value:
    """A multiplication by 1 keeps an addition from being merged. A vector becomes the bias of one by ones."""
    x, y = (y, x) if x.const is not None else (x, y)
    if y.const is None or y.const.size == 1:
        return b.op("tf.Add", *[b.op("tf.Mul", term, 1) if opencv.takes_bias(term.node) else term for term in (x, y)])
    bias = y.const.reshape(-1)
    return b.op("tf.Add", b.op("tf.Mul", x, np.ones_like(bias)), -bias if node.op == "tf.Sub" else bias)
