"""Enlarges open sizes until no feature map is 1x1, by inferring shapes rather than running the model.

On a 1x1 map a convolution uses only the middle of its kernel, so a fault in the rest cannot show.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..errors import Decline, SurgeryError
from ..ir import Node, Shape, Type, infer_graph
from ..ir.inference import MALFORMED
from ..ops.traits import Sliding
from .budget import RUN_BYTES
from .pairing import Entry
from .sizes import Shapes

_LENGTHS = tuple(1 << power for power in range(4, 15))
_FAR = 1 << 15  # so large that any stride leaves something of it
# Open axes that may be the batch or the channels, and so stay as they are. Each set is tried in turn.
_KEPT_AXES = ((0,), (0, -1), (0, 1), (-1,), ())


class Map(NamedTuple):
    """A computed tensor. `reach` is how far from its middle the widest window that slides over it looks."""

    shape: Shape | None
    nbytes: int
    reach: int


class Forecast:
    """The tensors that an entry point would compute for inputs of some shapes, given in the original's order."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._known: dict[Shapes, list[Map]] = {}

    def maps(self, shapes: Shapes) -> list[Map]:
        if shapes not in self._known:
            graph = self._entry.graph.copy()
            ports = zip(graph.inputs, self._entry.sources)
            types = [value.type.with_shape(shapes[at]) if isinstance(at, int) else value.type for value, at in ports]
            self._known[shapes] = []
            with suppress(SurgeryError, *MALFORMED):
                infer_graph(graph, types)
                self._known[shapes] = [
                    Map(value.shape, value.type.nbytes or 0, max((_reach(user) for user, _ in value.uses), default=0))
                    for node in graph.walk()
                    if node.inputs
                    for value in node.outputs
                ]
        return self._known[shapes]

    def nbytes(self, shapes: Shapes) -> int:
        return sum(map.nbytes for map in self.maps(shapes))


def with_room(
    types: Sequence[Type], shapes: Shapes, forecast: Forecast, is_taken: Callable[[Shapes], bool]
) -> tuple[Shapes, bool]:
    """`shapes`, enlarged where `types` leave them open; and whether the budget left a feature map too small."""
    seen, out_of_reach = {shapes}, []
    for kept in _KEPT_AXES:
        far = _grown(types, shapes, kept, _FAR)
        if far in seen:
            continue
        seen.add(far)
        now, distant = forecast.maps(shapes), forecast.maps(far)
        is_free = len(now) == len(distant) and all(b.nbytes or not a.nbytes for a, b in zip(now, distant))
        if not is_free or not _is_cramped(now, distant, minds_windows=True):
            continue
        candidates = (_grown(types, shapes, kept, length) for length in _LENGTHS)
        larger = _smallest_with_room(candidates, forecast, distant)
        if larger is None:
            out_of_reach.append(distant)
        elif larger != shapes and is_taken(larger):
            shapes = larger
    return shapes, any(_is_cramped(forecast.maps(shapes), far, minds_windows=False) for far in out_of_reach)


def _smallest_with_room(candidates: Iterable[Shapes], forecast: Forecast, distant: Sequence[Map]) -> Shapes | None:
    """The first at which all of each kernel is used. If that is too costly, the first without a 1x1 map."""
    fallback = None
    for candidate in candidates:
        if forecast.nbytes(candidate) > RUN_BYTES:
            break
        if not _is_cramped(forecast.maps(candidate), distant, minds_windows=True):
            return candidate
        if fallback is None and not _is_cramped(forecast.maps(candidate), distant, minds_windows=False):
            fallback = candidate
    return fallback


def _grown(types: Sequence[Type], shapes: Shapes, kept: Sequence[int], length: int) -> Shapes:
    def grown(type: Type, shape: tuple[int, ...], axis: int) -> int:
        is_open = type.shape is None or type.shape[axis] is None
        is_batch = shape[axis] == 1 and 0 in kept  # a recurrent state has it on an inner axis
        stays = not is_open or is_batch or axis in kept or axis - len(shape) in kept
        return shape[axis] if stays else max(shape[axis], length)

    return tuple(tuple(grown(*port, axis) for axis in range(len(port[1]))) for port in zip(types, shapes))


def _is_cramped(maps: Sequence[Map], distant: Sequence[Map], minds_windows: bool) -> bool:
    """Whether an axis that grows with the input is too short. One that a global pool leaves at 1 does not grow."""
    for near, far in zip(maps, distant):
        if far.shape is None or not far.nbytes:
            continue
        if near.shape is None or len(near.shape) != len(far.shape):
            return True
        for axis, (size, larger) in enumerate(zip(near.shape, far.shape)):
            # An axis as long as the input's own may be the batch, unless a window slides over it.
            is_spatial = larger is not None and (larger < _FAR or (axis > 0 and near.reach > 0))
            if is_spatial and size != larger and (size or 0) <= max(1, near.reach * minds_windows):
                return True
    return False


def _reach(node: Node) -> int:
    with suppress(Decline, *MALFORMED):
        if sliding := node.trait(Sliding):
            return max((window.size or 1) // 2 * window.dilation for window in sliding.windows)
    return 0
