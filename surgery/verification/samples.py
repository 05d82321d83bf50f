"""Makes up inputs that a model can take."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import LimitError
from ..ir import FLOATS, INTEGERS, Array, Model, Type, numpy_dtype
from ..limits import Limits
from ..runtimes import CannotEvaluate
from .feature_maps import Forecast
from .hints import Hints, find_hints
from .pairing import Entry, pinned_value
from .sizes import Shapes


class Style(NamedTuple):
    """Floats are normal with deviation `scale`, or uniform between 0 and `scale` if `one_sided`."""

    description: str
    scale: float
    one_sided: bool = False
    whole: bool = False


STANDARD = Style("random inputs", 1.0)
WIDE = Style("larger random inputs", 3.0)
OTHER_STYLES = (
    Style("inputs between 0 and 1", 1.0, one_sided=True),
    Style("normal inputs of deviation 0.1", 0.1),
    Style("inputs between -3 and 0", -3.0, one_sided=True),
    Style("normal inputs of deviation 0.005", 0.005),
    Style("normal inputs of deviation 20", 20.0),
    Style("inputs between 0 and 255", 255.0, one_sided=True),
    Style("small whole numbers", 1.0, whole=True),
)

# Ranges for integers of unknown purpose, tried in turn until the model takes one. None lets the hints decide.
INTEGER_RANGES = (None, (1, 2), (0, 1), (1, 1), (0, 0))
_NARROW = ("int8", "uint8", "int16", "uint16")


class Sampler:
    """Inputs for one entry point. `types` hold whatever either model fixes of their shapes."""

    def __init__(self, model: Model, before: Entry, after: Entry, pinned: Mapping[str, Array], limits: Limits) -> None:
        self._names = [names[0] for names in before.input_names]
        self._pinned = [pinned_value(names, pinned) for names in before.input_names]
        self._limits = limits
        self._random = np.random.default_rng(before.index)
        self._count = 0
        self.forecast = Forecast(after)
        self.types = [value.type for value in before.graph.inputs]
        self.hints = [find_hints(value, model) for value in before.graph.inputs]
        for source, value in zip(after.sources, after.graph.inputs):
            if isinstance(source, int):
                self.types[source] = self.types[source].refine(value.type)
                if self.hints[source].is_index and not self.hints[source].rows:
                    self.hints[source].rows = find_hints(value, model).rows
        for position, array in enumerate(self._pinned):
            if array is not None:
                self.types[position] = self.types[position].with_shape(np.shape(array))

    def fix_open_sizes(self, size: int) -> None:
        self.types = [t.with_shape(t.shape and [size if n is None else n for n in t.shape]) for t in self.types]

    @property
    def has_integers(self) -> bool:
        pairs = zip(self.types, self.hints, self._pinned)
        return any(pin is None and (type.dtype in INTEGERS or hints.is_position) for type, hints, pin in pairs)

    def draw(self, shapes: Shapes, style: Style, integers: tuple[int, int] | None = None) -> list[Array]:
        self._count += 1
        arrays: list[Array] = []
        for name, type, shape, hints, pin in zip(self._names, self.types, shapes, self.hints, self._pinned):
            if (size := 8 * math.prod(shape)) > self._limits.folded_bytes * 2:
                raise LimitError(
                    f"the input '{name}' takes {size // 2:,} bytes; {self._limits.describe('folded_bytes')}"
                )
            if pin is not None:
                values = pin
            elif hints.is_mask:
                values = np.ones(shape)
            elif type.dtype == "bool":
                values = self._flags(shape, len(arrays))
            elif type.dtype in INTEGERS or (type.dtype in FLOATS and (hints.rows or (hints.is_position and integers))):
                values = self._integers(type, shape, hints, style, integers, shapes)
            elif type.dtype in FLOATS:
                values = self._floats(shape, style) * (hints.magnitude if style in (STANDARD, WIDE) else 1)
            elif type.dtype.startswith("complex"):
                values = self._floats(shape, style) + 1j * self._floats(shape, style)
            elif type.dtype == "string":
                values = np.char.mod(b"%d", self._random.integers(0, 100, shape))
            else:
                raise CannotEvaluate(f"no values can be made up for the input '{name}', which is {type}")
            array = np.array(values, None if type.dtype == "unknown" else numpy_dtype(type.dtype))
            if pin is None and hints.keys:
                array = self._with_keys(array, hints.keys)
            markers = [0] if hints.is_mask else hints.markers
            if pin is None and markers and self._count % 2 == 0:
                _mark(array, np.array(markers[self._count // 2 % len(markers)]).astype(array.dtype))
            arrays.append(array)
        return arrays

    def _with_keys(self, array: Array, tables: Sequence[Array]) -> Array:
        """Mostly the keys of some table that the input's type can hold, and for numbers, some that just miss one."""
        usable = [keys for keys in tables if keys.size and (keys.dtype == object) == (array.dtype == object)]
        if not usable:
            return array
        keys, chance = np.concatenate(usable), self._random.random(array.shape)
        drawn = np.asarray(self._random.choice(keys, array.shape), keys.dtype)
        if keys.dtype != object:
            drawn = drawn + (chance < 0.1) * self._random.choice([-1, 1], array.shape)
        with np.errstate(all="ignore"):
            return np.where((chance < 0.85) & (drawn.astype(array.dtype) == drawn), drawn.astype(array.dtype), array)

    def _floats(self, shape: Sequence[int], style: Style) -> Array:
        draw = self._random.random if style.one_sided else self._random.standard_normal
        values = np.asarray(draw(shape, np.float32) * style.scale)
        return np.round(values) if style.whole else values

    def _flags(self, shape: Sequence[int], position: int) -> Array:
        if math.prod(shape) == 1:  # takes both values in any two runs, and not in step with the next flag
            return np.full(shape, (self._count + self._count // 2 * position + position) % 2)
        return np.asarray(self._random.random(shape) < (0.5, 0.8, 0.1, 1.0, 0.0)[self._count % 5])

    def _integers(
        self,
        type: Type,
        shape: Sequence[int],
        hints: Hints,
        style: Style,
        forced: tuple[int, int] | None,
        shapes: Shapes,
    ) -> Array:
        if hints.rows:
            return np.asarray(self._random.integers(0, _representable(hints.rows, type.dtype), shape))
        if type.quant or (type.dtype in _NARROW and not hints.is_position):
            bounds = np.iinfo(type.dtype)
            zero = type.quant.zero_point[0] if type.quant else 0
            if style == STANDARD:
                return np.asarray(self._random.integers(bounds.min, bounds.max, shape, endpoint=True))
            spread = (bounds.max - bounds.min) / 16
            return np.asarray(np.clip(np.round(self._floats(shape, style) * spread) + zero, bounds.min, bounds.max))
        # Never 0 unless it must be: the input may be a divisor or a length.
        low, high = forced or (1, _sequence_length(shape, shapes) or (2 if style.whole else 9))
        values = np.asarray(self._random.integers(low, high, shape, endpoint=True))
        if style == WIDE and not (forced or hints.is_position or type.dtype.startswith("u")):
            return np.asarray(values * self._random.choice([-1, 1], shape))
        return values


def _mark(array: Array, marker: Array) -> None:
    """Pad the way that masks expect: whole steps, at the end and one in the middle."""
    if array.ndim < 2:
        array.reshape(-1)[-1:] = marker
    else:
        steps = array.shape[1]
        array[:, steps - steps // 3 :] = marker
        array[:1, steps // 3 : steps // 3 + 1] = marker


def _representable(count: int, dtype: str) -> int:
    return min(count, np.iinfo(dtype).max + 1 if dtype in INTEGERS else 2048 if dtype == "float16" else count)


def _sequence_length(shape: Sequence[int], shapes: Shapes) -> int | None:
    """If an input could hold the lengths of another input's sequences, how long those are."""
    sequences = [other for other in shapes if len(other) >= 3] or [other for other in shapes if len(other) == 2]
    if len(shape) > 1 or not sequences:
        return None
    first, second = sequences[0][:2]
    return second if first == math.prod(shape) else first
