"""Shapes to try for inputs whose sizes or ranks the model leaves open."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from ..ir import Type
from .hints import Hints

Shapes = tuple[tuple[int, ...], ...]

_LENGTHS = (16, 32, 64, 28, 96, 128, 224, 256, 4, 1, 2, 3, 10, 48, 160, 299, 512, 1024, 16000)
_FORMS_PER_LENGTH = 12
_LARGEST_GUESS = 1 << 20
_LARGEST_BATCH = 64


def has_open_lengths(types: Sequence[Type]) -> bool:
    """Whether more is open than a batch."""
    return any(type.shape is None or None in type.shape[1:] for type in types)


def candidate_shapes(types: Sequence[Type], hints: Sequence[Hints]) -> Iterator[Shapes]:
    """Shapes for all the inputs together, likeliest first. Open sizes are equal across inputs."""
    seen: set[Shapes] = set()
    for length in _LENGTHS:
        # The batch may also be an inner axis, as in a recurrent state.
        for batch, inner in ((1, length), (1, 1), (length, length))[: 3 if length <= _LARGEST_BATCH else 2]:
            forms = [_forms(type, hint, batch, inner, length) for type, hint in zip(types, hints)]
            for shapes in itertools.islice(itertools.product(*forms), _FORMS_PER_LENGTH):
                is_small = all(type.is_static or math.prod(s) <= _LARGEST_GUESS for type, s in zip(types, shapes))
                if shapes not in seen and (is_small or not seen):
                    seen.add(shapes)
                    yield shapes


def _forms(type: Type, hints: Hints, batch: int, inner: int, length: int) -> list[tuple[int, ...]]:
    """The last axis of a float input is usually its features, which the weights that it meets give away.

    A table that an input looks up says nothing of that input's sizes.
    """
    features = list(dict.fromkeys([*([] if hints.is_index else hints.sizes[:4]), length, 3, 1]))
    if type.shape is None:
        ranks = [(batch, *[inner] * count, size) for size in features for count in (0, 2, 1)]
        return list(dict.fromkeys([*hints.shapes, *([] if hints.sizes else [(length,), ()]), *ranks, (length,), ()]))
    shape = tuple((inner if axis else batch) if size is None else size for axis, size in enumerate(type.shape))
    if len(shape) < 2 or type.shape[-1] is not None:
        return [shape]
    flat = [math.prod(wanted) for wanted in hints.shapes]
    return [(*shape[:-1], size) for size in dict.fromkeys([*features, *flat])]


def other_shapes(types: Sequence[Type], taken: Shapes, batch: int) -> Iterator[Shapes]:
    """Variations of shapes that the graph took: another batch and length together, then each alone."""
    seen = {taken}
    for batch_factor, length_factor in ((batch, 2), (batch, 1), (1, 2), (2, 2)):
        shapes = tuple(_varied(type, shape, batch_factor, length_factor) for type, shape in zip(types, taken))
        if shapes not in seen:
            seen.add(shapes)
            yield shapes


def _varied(type: Type, shape: tuple[int, ...], batch: int, length: int) -> tuple[int, ...]:
    declared = shape if type.shape is None else type.shape
    factors = [batch, *[length] * len(shape)]
    return tuple(size * factor if fixed is None else size for size, fixed, factor in zip(shape, declared, factors))
