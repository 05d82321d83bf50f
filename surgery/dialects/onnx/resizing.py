"""Resize and Upsample: as the hub's image resizing where that samples the same places, else as weighted gathers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ...errors import Decline, Reason
from ...ir import FLOATS, Array, Builder, Node, Value
from ...ops.sizes import normalize_axis
from .building import as_index, element, given, size_of
from .declare import define
from .names import OPSET

_HALF = np.float32(0.5)
_ANY_SIZE = 16
_UNKNOWN_SIZES = Reason.unsized("this kind of resizing needs fixed sizes")

# The hub's settings for each (coordinates, rounding) that it has. Linear resizing has no rounding.
_CORNERS, _CENTRES = {"align_corners": True}, {"half_pixel_centers": True}
_HUB_SETTINGS: dict[tuple[str, str], dict[str, bool]] = {
    ("asymmetric", ""): {},
    ("half_pixel", ""): _CENTRES,
    ("align_corners", ""): _CORNERS,
    ("asymmetric", "floor"): {},
    ("half_pixel", "round_prefer_ceil"): _CENTRES,
    ("tf_half_pixel_for_nn", "floor"): _CENTRES,
    ("align_corners", "round_prefer_ceil"): _CORNERS,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda place: np.ceil(place - _HALF),
    "round_prefer_ceil": lambda place: np.floor(place + _HALF),
}


class _Stretch(NamedTuple):
    """One axis that is resized. `scale` is None where the node gives sizes instead."""

    axis: int
    old: Value
    new: Value
    scale: float | None

    @property
    def is_fixed(self) -> bool:
        return self.old.const is not None and self.new.const is not None

    def places(self, coordinates: str) -> Array:
        """Where each new element lies among the old ones. Single precision, as in runtimes, decides the ties."""
        if not self.is_fixed:
            raise Decline(_UNKNOWN_SIZES)
        old, new = np.float32(self.old.constant()), np.float32(self.new.constant())
        scale, steps = np.float32(self.scale or new / old), np.arange(new, dtype=np.float32)
        if coordinates in ("align_corners", "pytorch_half_pixel") and new == 1:
            return steps
        match coordinates:
            case "asymmetric":
                return steps / scale
            case "align_corners":
                return steps * (old - 1) / (new - 1)
            case "half_pixel" | "pytorch_half_pixel":
                return (steps + _HALF) / scale - _HALF
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / (scale * old)) + (steps + _HALF) / scale - _HALF
            case "tf_half_pixel_for_nn":
                return (steps + _HALF) / scale
        raise Decline(f"the coordinate mode {coordinates} cannot be converted")

    def samples(self, coordinates: str, rounding: str) -> Array:
        places = self.places(coordinates)
        return np.clip(_ROUNDINGS[rounding](places) if rounding else places, 0, self.old.constant() - 1)


def _in_proportion(b: Builder, stretches: Sequence[_Stretch], choose: Callable[..., Any]) -> list[_Stretch]:
    """With one of their scales for all of them."""
    if not all(stretch.is_fixed for stretch in stretches):
        raise Decline(_UNKNOWN_SIZES)
    scale = choose(np.float32(s.new.constant()) / np.float32(s.old.constant()) for s in stretches)
    sizes = [int(scale * np.float32(s.old.constant()) + _HALF) for s in stretches]
    return [s._replace(new=b.const(size), scale=float(scale)) for s, size in zip(stretches, sizes)]


def _stretches(node: Node, b: Builder, scales: Value | None, sizes: Value | None) -> list[_Stretch]:
    x = node.inputs[0]
    axes = [normalize_axis(axis, x.static_rank()) for axis in node.get("axes") or range(x.static_rank())]
    if sizes is not None and sizes.type.size != 0:
        wanted = as_index(b, sizes)
        found = [_Stretch(axis, size_of(b, x, axis), element(b, wanted, i), None) for i, axis in enumerate(axes)]
        if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            return _in_proportion(b, found, min if policy == "not_larger" else max)
        # Exporters copy the batch size from the operand's shape, which cannot be seen here when it is unknown.
        return [s for s in found if (s.old.const != s.new.const if s.is_fixed else s.axis > 0)]
    if scales is None:
        raise ValueError("it has neither scales nor sizes")
    stretches = []
    for axis, scale in zip(axes, scales.constant().tolist(), strict=True):
        old = size_of(b, x, axis)
        if scale.is_integer():
            stretches += [_Stretch(axis, old, b.op("tf.Mul", old, int(scale)), scale)] if scale != 1 else []
        else:
            stretches.append(_Stretch(axis, old, b.cast(b.op("tf.Mul", b.cast(old, "float32"), scale), "int32"), scale))
    return stretches


def _hub_settings(b: Builder, stretches: Sequence[_Stretch], coordinates: str, rounding: str) -> dict[str, bool] | None:
    if not all(stretch.is_fixed for stretch in stretches):
        if coordinates == "align_corners" or all(stretch.scale is None for stretch in stretches):
            # PyTorch's variant differs only for a result of one element.
            return _HUB_SETTINGS.get((coordinates.removeprefix("pytorch_"), rounding))
        if not all(stretch.scale and stretch.scale.is_integer() for stretch in stretches):
            return None
        # A whole factor samples around each old element alike, so one size stands for all.
        stretches = [s._replace(old=b.const(_ANY_SIZE), new=b.const(_ANY_SIZE * int(s.scale or 1))) for s in stretches]
    for (own_coordinates, own_rounding), settings in _HUB_SETTINGS.items():
        if bool(own_rounding) == bool(rounding) and all(
            _samples_alike(stretch, coordinates, rounding, own_coordinates, own_rounding) for stretch in stretches
        ):
            return settings
    return None


def _samples_alike(stretch: _Stretch, coordinates: str, rounding: str, own_coordinates: str, own_rounding: str) -> bool:
    own = stretch._replace(scale=None)
    if rounding:
        # Runtimes round a place on the border between two elements either way, unless it is computed exactly.
        ratio = stretch.new.constant() / stretch.old.constant()
        places = own.places(own_coordinates)[1:].astype(np.float64)
        tied = _ROUNDINGS[own_rounding](places - 1e-3) != _ROUNDINGS[own_rounding](places + 1e-3)
        if tied.any() and (own_coordinates == "align_corners" or not float(np.log2(ratio)).is_integer()):
            return False
    return np.allclose(stretch.samples(coordinates, rounding), own.samples(own_coordinates, own_rounding), 0, 1e-6)


def _as_image(b: Builder, x: Value, stretches: Sequence[_Stretch], op: str, settings: dict[str, bool]) -> Value | None:
    sizes = {stretch.axis: stretch.new for stretch in stretches}
    for height, order, back in ((2, (0, 2, 3, 1), (0, 3, 1, 2)), (1, (0, 1, 2, 3), (0, 1, 2, 3))):
        if x.rank == 4 and sizes.keys() <= {height, height + 1}:
            size = b.vector([sizes.get(axis) or size_of(b, x, axis) for axis in (height, height + 1)])
            return b.transpose(b.cast(b.op(op, b.transpose(x, order), size, **settings), x.dtype), back)
    return None


def _taps(node: Node, stretch: _Stretch, mode: str, coordinates: str) -> tuple[Array, Array]:
    """For each new element, the positions of the old ones that it mixes and their weights, as [tap, element]."""
    places, old = stretch.places(coordinates), stretch.old.constant()
    shrink = max(1 / (stretch.scale or len(places) / old), 1) if node.get("antialias") else 1
    reach = int(np.ceil(shrink * (2 if mode == "cubic" else 1)))
    positions = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(positions - places) / shrink
    if mode == "cubic":
        a = node.get("cubic_coeff_a", -0.75)
        near, far = ((a + 2) * distance - a - 3) * distance**2 + 1, a * (((distance - 5) * distance + 8) * distance - 4)
        weights = np.where(distance <= 1, near, np.where(distance < 2, far, 0))
    else:
        weights = np.maximum(1 - distance, 0)
    if node.get("exclude_outside"):
        weights = weights * ((positions >= 0) & (positions < old))
    return np.clip(positions, 0, old - 1), weights / weights.sum(0)


def _mixed(b: Builder, x: Value, axis: int, positions: Array, weights: Array) -> Value:
    shape = [-1] + [1] * (x.static_rank() - axis - 1)
    terms = [
        b.op("tf.Mul", b.op("tf.GatherV2", x, b.const(tap, "int32"), axis), b.const(weight.reshape(shape), x.dtype))
        for tap, weight in zip(positions, weights)
        if weight.any()
    ]
    return reduce(lambda first, second: b.op("tf.Add", first, second), terms)


def _resized(node: Node, b: Builder, stretches: Sequence[_Stretch], coordinates: str, rounding: str) -> Value:
    x, mode = node.inputs[0], node["mode"]
    if all(stretch.is_fixed and stretch.old.const == stretch.new.const for stretch in stretches):
        return x  # ONNX Runtime copies then, whatever the scales
    if mode != "nearest" and x.dtype not in FLOATS:
        raise Decline("runtimes round differently when they interpolate integers")
    rounding = rounding if mode == "nearest" else ""
    if mode != "cubic" and not node.get("antialias") and x.dtype != "float64":
        settings = _hub_settings(b, stretches, coordinates, rounding)
        op = "tf.ResizeNearestNeighbor" if rounding else "tf.ResizeBilinear"
        if settings is not None and (image := _as_image(b, x, stretches, op, settings)):
            return image
    for stretch in stretches:
        if rounding:
            x = b.op("tf.GatherV2", x, b.const(stretch.samples(coordinates, rounding), "int32"), stretch.axis)
        else:
            x = _mixed(b, x, stretch.axis, *_taps(node, stretch, mode, coordinates))
    return x


@define("Upsample", "x scales", mode="nearest", own_types=True)
def _upsample(node: Node, b: Builder) -> Value:
    scales = given(node, b, "scales", "float32") or b.const([1.0, 1.0, node["height_scale"], node["width_scale"]])
    return _resized(node, b, _stretches(node, b, scales, None), "asymmetric", "floor")


@define("Resize", "x roi scales sizes:index", mode="nearest", own_types=True)
def _resize(node: Node, b: Builder) -> Value:
    if node[OPSET] >= 11:
        stretches = _stretches(node, b, node.operand("scales"), node.operand("sizes"))
        coordinates = node.get("coordinate_transformation_mode", "half_pixel")
        if coordinates == "tf_crop_and_resize":
            raise Decline("the coordinate mode tf_crop_and_resize cannot be converted")
        return _resized(node, b, stretches, coordinates, node.get("nearest_mode", "round_prefer_floor"))
    # The first version is Upsample, but for rounding up on the axes that shrink.
    stretches = _stretches(node, b, node.inputs[1], None)
    shrinks = {(stretch.scale or 1) < 1 for stretch in stretches}
    if len(shrinks) > 1 and node["mode"] == "nearest":
        raise Decline("it cannot be converted when it shrinks one axis and grows another")
    return _resized(node, b, stretches, "asymmetric", "ceil" if True in shrinks else "floor")
