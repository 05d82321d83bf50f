"""Reductions, running totals and the largest elements."""

from __future__ import annotations

from collections.abc import Callable

from ...errors import Decline
from ...ir import FLOATS, Builder, Node, Value
from ...ops.sizes import normalize_axes, normalize_axis
from .building import as_index, as_scalar, given, moved, optional, size_of
from .declare import define

Reduction = Callable[[Builder, Value, list[int], bool], Value]


def _plain(op: str, for_booleans: str = "") -> Reduction:
    return lambda b, x, axes, keep: (
        b.op(for_booleans if x.dtype == "bool" else op, x, axes, keep_dims=keep) if axes else x
    )


_sum, _max = _plain("tf.Sum"), _plain("tf.Max", "tf.Any")


def _sum_of_squares(b: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return _sum(b, b.op("tf.Mul", x, x), axes, keep)


def _log_sum_exp(b: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    if x.dtype not in FLOATS:
        raise Decline("it can be converted only for floats")
    peak = _max(b, x, axes, True)
    peak = b.op("tf.SelectV2", b.op("tf.IsFinite", peak), peak, 0)
    total = b.op("tf.Add", b.op("tf.Log", _sum(b, b.op("tf.Exp", b.op("tf.Sub", x, peak)), axes, True)), peak)
    return total if keep or not axes else b.op("tf.Squeeze", total, squeeze_dims=axes)


def _euclidean(b: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    squares = _sum_of_squares(b, x, axes, keep)
    return b.cast(b.op("tf.Sqrt", squares if x.dtype in FLOATS else b.cast(squares, "float64")), x.dtype)


REDUCTIONS: dict[str, Reduction] = {
    "Sum": _sum,
    "Mean": _plain("tf.Mean"),
    "Prod": _plain("tf.Prod"),
    "Max": _max,
    "Min": _plain("tf.Min", "tf.All"),
    "SumSquare": _sum_of_squares,
    "L1": lambda b, x, axes, keep: _sum(b, b.op("tf.Abs", x), axes, keep),
    "L2": _euclidean,
    "LogSum": lambda b, x, axes, keep: b.op("tf.Log", _sum(b, x, axes, keep)),
    "LogSumExp": _log_sum_exp,
}


def _define_reduction(name: str, reduction: Reduction) -> None:
    @define(f"Reduce{name}", "x axes:index", keepdims=1, noop_with_empty_axes=0)
    def definition(node: Node, b: Builder) -> Value:
        x = node.inputs[0]
        axes = optional(node, "axes") or ([] if node["noop_with_empty_axes"] else range(x.static_rank()))
        return reduction(b, x, list(normalize_axes(axes, x.static_rank())), bool(node["keepdims"]))


for _name, _reduction in REDUCTIONS.items():
    _define_reduction(_name, _reduction)


def _define_position(op_type: str) -> None:
    @define(op_type, "x", axis=0, keepdims=1, select_last_index=0)
    def definition(node: Node, b: Builder) -> Value:
        (x,) = node.inputs
        axis = normalize_axis(node["axis"], x.static_rank())
        searched = b.op("tf.ReverseV2", x, [axis]) if node["select_last_index"] else x
        position = b.op(f"tf.{op_type}", searched, axis, output_type="int32")
        if node["select_last_index"]:
            position = b.op("tf.Sub", b.op("tf.Sub", size_of(b, x, axis), 1), position)
        return b.cast(b.op("tf.ExpandDims", position, axis) if node["keepdims"] else position, "int64")


def _define_running(op_type: str, op: str) -> None:
    @define(op_type, "x axis:index", exclusive=0, reverse=0)
    def definition(node: Node, b: Builder) -> Value:
        x, axis = node.inputs
        return b.op(
            op, x, as_scalar(b, as_index(b, axis)), exclusive=bool(node["exclusive"]), reverse=bool(node["reverse"])
        )


_define_position("ArgMax")
_define_position("ArgMin")
_define_running("CumSum", "tf.Cumsum")
_define_running("CumProd", "tf.Cumprod")


@define("TopK", "x k:index", axis=-1, largest=1)
def _top_k(node: Node, b: Builder) -> list[Value]:
    x, count = node.inputs[0], given(node, b, "k", "int64")
    if count is None:
        raise ValueError("k is missing")

    def ranked(value: Value) -> Value:
        """Reverses the order, if the smallest are wanted, without overflow. Doing it twice changes nothing."""
        if node["largest"]:
            return value
        if value.dtype.startswith("u"):
            return b.op("tf.Invert", value)
        return b.op("tf.Neg", value) if value.dtype in FLOATS else b.op("tf.Sub", -1, value)

    values, positions = b.emit("tf.TopKV2", ranked(moved(b, x, node["axis"], -1)), as_scalar(b, as_index(b, count)))
    return [moved(b, ranked(values), -1, node["axis"]), b.cast(moved(b, positions, -1, node["axis"]), "int64")]
