"""The reductions by segment that are defined by the unsorted ones."""

from __future__ import annotations

from ..ir import INTEGERS, Builder, Node, Type, Value
from .declare import composite
from .sizes import known_int


def _count(b: Builder, ids: Value) -> Value:
    """How many segments sorted ids make."""
    return b.op("tf.Add", b.op("tf.Max", b.op("tf.ConcatV2", b.cast(ids, "int32"), [-1], 0), [0]), 1)


def _sizes(b: Builder, ids: Value, count: Value, like: Value) -> Value:
    """The number of members of each segment as floats, shaped to broadcast over the rows of `like`."""
    ones = b.op("tf.Fill", b.op("tf.Shape", ids), b.const(1.0))
    return b.reshape(b.op("tf.UnsortedSegmentSum", ones, ids, count), [-1, *[1] * (like.static_rank() - 1)])


def sorted_as_unsorted(node: Node, b: Builder) -> Value:
    """A sorted segment without members has the mean and the extremes 0."""
    (x, ids), kind = node.inputs, node.op.removeprefix("tf.Segment")
    count = _count(b, ids)
    reduced = b.op(f"tf.UnsortedSegment{'Sum' if kind == 'Mean' else kind}", x, ids, count)
    if kind in ("Sum", "Prod"):
        return reduced
    sizes = _sizes(b, ids, count, x)
    if kind != "Mean":
        return b.op("tf.SelectV2", b.op("tf.Greater", sizes, 0), reduced, 0)
    division = "tf.TruncateDiv" if x.dtype in INTEGERS else "tf.RealDiv"
    return b.op(division, reduced, b.cast(b.op("tf.Maximum", sizes, 1), x.dtype))


def _infer_sparse(node: Node) -> Type:
    data, _, ids, *count = node.inputs
    rows = known_int(count[0]) if count else None if ids.const is None else int(ids.const.max(initial=-1)) + 1
    return Type(data.dtype, None if data.shape is None else (rows, *data.shape[1:]))


def _describe_sparse(kind: str) -> None:
    operands = "data indices:index segment_ids:index"

    @composite(f"tf.SparseSegment{kind}", operands, infer=_infer_sparse)
    @composite(f"tf.SparseSegment{kind}WithNumSegments", f"{operands} num_segments:index", infer=_infer_sparse)
    def of_chosen_rows(node: Node, b: Builder) -> Value:
        data, indices, ids, *given = node.inputs
        count = given[0] if given else _count(b, ids)
        sums = b.op("tf.UnsortedSegmentSum", b.op("tf.GatherV2", data, indices, 0), ids, count)
        if kind == "Sum":
            return sums
        sizes = b.op("tf.Maximum", _sizes(b, ids, count, data), 1)
        return b.op("tf.RealDiv", sums, b.cast(sizes if kind == "Mean" else b.op("tf.Sqrt", sizes), data.dtype))


def _describe_counted(kind: str) -> None:
    @composite(f"tf.Segment{kind}V2", "data segment_ids:index num_segments:index")
    def as_unsorted(node: Node, b: Builder) -> Value:
        return b.op(f"tf.UnsortedSegment{kind}", *node.inputs)


for _kind in ("Sum", "Mean", "SqrtN"):
    _describe_sparse(_kind)
for _kind in ("Sum", "Prod", "Max", "Min"):
    _describe_counted(_kind)
