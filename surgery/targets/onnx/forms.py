"""Valid forms of an op on which a release's kernel fails, or gives wrong numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...ir import Node

_EVERY_RELEASE = 1 << 30


class _Form(NamedTuple):
    """`mended` is the first release in which it was seen to be right."""

    matches: Callable[[Node], object]
    mended: int
    complaint: str


def _several(*slots: int) -> _Form:
    def matches(node: Node) -> bool:
        return any(value.rank and value.type.size not in (1, None) for value in filter(None, map(node.operand, slots)))

    return _Form(matches, _EVERY_RELEASE, "has a zero point or a scale for each row or channel, where it takes one")


def _uneven_zero_points(node: Node) -> bool:
    points = node.operand(5)
    return points is not None and points.const is not None and len(set(points.const.flat)) > 1


def _short_exclusive_sum(node: Node) -> bool:
    shape, (axis, *_) = node.inputs[0].shape, node.inputs[-1].ints() or [None]
    sizes = [size for at, size in enumerate(shape) if axis in (None, at, at - len(shape))] if shape else [None]
    return bool(node["exclusive"]) and any(size in (1, None) for size in sizes)


def _negative_index(node: Node) -> bool:
    indices = node.operand(1)
    return indices is not None and indices.const is not None and bool((indices.const < 0).any())


def _automatic_crop(node: Node) -> bool:
    return node["auto_pad"].startswith("SAME") or "output_shape" in node.attrs


_FORMS = {
    "onnx.ConvInteger": _several(2, 3),
    "onnx.MatMulInteger": _several(2),
    "onnx.QLinearMatMul": _several(1, 2, 6, 7),
    "onnx.QLinearConv": _Form(_uneven_zero_points, 32, "needs the same zero point for every filter"),
    "onnx.CumSum": _Form(_short_exclusive_sum, 14, "is wrong if it is exclusive, along an axis that may have size 1"),
    "onnx.ScatterND": _Form(_negative_index, 14, "takes no negative index"),
    "onnx.ConvTranspose": _Form(_automatic_crop, 14, "crops the wrong end unless its pads are given"),
}


def form_complaint(node: Node, minor: int) -> str | None:
    form = _FORMS.get(node.op)
    return form.complaint if form and node.inputs and minor < form.mended and form.matches(node) else None
