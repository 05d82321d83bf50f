"""Builds the builtins that XNNPACK takes, and puts them in a node's place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from surgery.ext import CONST, Context, Decline, Node, Quirk, RuleBuilder, Shape, Slicing, Value, replace

from ..decompose.forms import ACTIVATION

NAME = "speed-up"

Rewrite = Callable[[Node, RuleBuilder], Value | list[Value] | None]


def wants_speed(context: Context) -> bool:
    """A .tflite keeps the forms that its author chose, unless the user asks. Integers would round differently."""
    if context.target.dialect != "tfl" or context.options.quantize not in (None, "float16"):
        return False
    is_converted = context.cleanup and context.model.format != "tflite"
    return NAME in context.requested or (is_converted and Quirk.XNNPACK in context.target.quirks)


def is_float(node: Node) -> bool:
    """Whether each result is a float32 tensor of known rank that has elements."""
    results = node.outputs
    return not node.is_quantized and all(x.dtype == "float32" and x.shape and 0 not in x.shape for x in results)


def is_taken(b: RuleBuilder) -> bool:
    """Whether the target wants all that was built."""
    nodes = (node for node in b.nodes if node.op != CONST)
    return not any(b.target.objection(node, final=True) or b.target.avoids(node) for node in nodes)


def try_rewrite(node: Node, rewrite: Rewrite, context: Context) -> bool:
    b = RuleBuilder(context)
    try:
        results = rewrite(node, b)
    except Decline:
        return False
    if results is None or not is_taken(b):
        return False
    replace(node, b, results)
    return True


def shape_of(x: Value) -> Shape:
    x.static_rank()
    return x.shape or ()


def size_of(x: Value, axis: int) -> int:
    size = shape_of(x)[axis]
    if not size:
        raise Decline("a size is open")
    return size


def with_size(shape: Shape, axis: int, size: int | None) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def subscripts(node: Node) -> Sequence[slice | int | None]:
    """What a SLICE or a STRIDED_SLICE takes, as a NumPy index that names every axis."""
    if node.op == "tfl.SLICE":
        return [slice(start, None if size < 0 else start + size) for start, size in zip(node["begin"], node["size"])]
    slicing = Node("tf.StridedSlice", node.inputs, attrs=node.attrs).trait(Slicing)
    if slicing is None or node.get("offset"):
        raise Decline("its ends are relative")
    return slicing.index


def runs_of(node: Node) -> dict[int, range]:
    """What a slice takes of each axis that it does not take whole. Declines if it skips elements."""
    x, runs = node.inputs[0], {}
    for axis, index in enumerate(index for index in subscripts(node) if index is not None):
        if isinstance(index, slice) and not index.start and index.stop is None and index.step in (None, 1):
            continue
        whole = range(size_of(x, axis))
        run = whole[index] if isinstance(index, slice) else range(whole[index], whole[index] + 1)
        if run.step != 1:
            raise Decline("it has a stride")
        if run != whole:
            runs[axis] = run
    return runs


def reshaped(b: RuleBuilder, x: Value, shape: Shape) -> Value:
    if shape.count(None) > 1:
        raise Decline("two sizes are open")
    return b.emit("tfl.RESHAPE", x, b.const([size or -1 for size in shape]), types=[x.type.with_shape(shape)])[0]


def boxed(b: RuleBuilder, x: Value, runs: dict[int, range]) -> Value:
    """A run of each of some axes, and all of the others."""
    axes = range(x.static_rank())
    begin = b.const([runs[axis].start if axis in runs else 0 for axis in axes])
    sizes = b.const([len(runs[axis]) if axis in runs else -1 for axis in axes])
    shape = tuple(len(runs[axis]) if axis in runs else size for axis, size in enumerate(shape_of(x)))
    return b.emit("tfl.SLICE", x, begin, sizes, types=[x.type.with_shape(shape)])[0]


def sliced(b: RuleBuilder, x: Value, axis: int, start: int, size: int) -> Value:
    return boxed(b, x, {axis: range(start, start + size)})


def joined(b: RuleBuilder, parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    type = parts[0].type.with_shape(with_size(shape_of(parts[0]), axis, sum(size_of(part, axis) for part in parts)))
    return b.emit("tfl.CONCATENATION", *parts, axis=axis, types=[type])[0]


def joining_axis(node: Node) -> int | None:
    """The axis of a node that only concatenates floats."""
    if node.op != "tfl.CONCATENATION" or node[ACTIVATION] != "NONE" or not is_float(node):
        return None
    return int(node["axis"]) % node.output.static_rank()
