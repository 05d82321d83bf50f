"""Says which entry point, input and output of one model stands for which of the other."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..ir import Array, Graph, Model, Signature, Type, numpy_dtype
from ..rewrite import Carried

# Signature keys come first, as converters number the tensors behind them as they please. A .pb alters odd characters.
_SPELLINGS: tuple[Callable[[Sequence[str]], set[str]], ...] = (
    lambda names: set(names[1:]),
    lambda names: set(names[:1]),
    lambda names: {re.sub(r"\W", "_", name) for name in names},
)


class InterfaceMismatch(Exception):
    """The two models cannot be given the same inputs, or do not give the same outputs."""


class Feedback(NamedTuple):
    """State that became an input: it takes an output of the run before, and `initial` at first."""

    output: int
    initial: Array


@dataclass(frozen=True)
class Entry:
    """One model's entry point, as seen from the original's.

    `sources` gives, for each input, the position of the original's input that feeds it, and `picks`, for each of the
    original's outputs, the position of its counterpart.
    """

    index: int
    graph: Graph
    signature: Signature | None
    sources: Sequence[int | Feedback] = ()
    picks: Sequence[int] = ()

    @property
    def input_names(self) -> list[list[str]]:
        """For each input, its tensor name and then its signature keys."""
        return _aliases([value.label for value in self.graph.inputs], self.signature.inputs if self.signature else {})

    @property
    def output_names(self) -> list[list[str]]:
        return _aliases(self.graph.output_names, self.signature.outputs if self.signature else {})


@dataclass
class Pairing:
    before: list[Entry] = field(default_factory=list)
    after: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def bare(name: str) -> str:
    return name.removesuffix(":0")


def pinned_value(names: Sequence[str], pinned: Mapping[str, Array]) -> Array | None:
    return next((value for name, value in pinned.items() if bare(name) in names), None)


def pair(before: Model, after: Model, pinned: Mapping[str, Array], carried: Sequence[Carried] = ()) -> Pairing:
    """Match by name, else by signature key, else by position."""
    pairing = Pairing()
    firsts, seconds = _entries(before), _entries(after)
    keys = [[[entry.signature.key] if entry.signature else [] for entry in side] for side in (firsts, seconds)]
    places = _match(*keys)
    if all(place is None for place in places):
        places[0] = 0
    for first, place in zip(firsts, places):
        if place is None:
            name = first.signature.key if first.signature else first.graph.name
            pairing.warnings.append(f"the entry point '{name}' is only in the original, and was not compared")
            continue
        own_ports = range(len(first.graph.inputs)), range(len(first.graph.outputs))
        pairing.before.append(Entry(first.index, first.graph, first.signature, *own_ports))
        pairing.after.append(_connect(first, seconds[place], pinned, carried))
    return pairing


def _entries(model: Model) -> list[Entry]:
    entries = []
    for index, graph in enumerate(model.graphs):
        signatures = [signature for signature in model.signatures if signature.graph == index]
        entries += [Entry(index, graph, signature) for signature in signatures] or [Entry(index, graph, None)]
    return entries


def _aliases(names: Sequence[str], keys: Mapping[str, str]) -> list[list[str]]:
    return [[bare(name), *(key for key, tensor in keys.items() if bare(tensor) == bare(name))] for name in names]


def _match(wanted: Sequence[Sequence[str]], offered: Sequence[Sequence[str]]) -> list[int | None]:
    """For each wanted port, the offered one that shares a name. The rest go by position if as many are left."""
    places: list[int | None] = [None] * len(wanted)
    free = dict(enumerate(offered))
    for spellings in _SPELLINGS:
        for position, names in enumerate(wanted):
            shared = (place for place, others in free.items() if spellings(names) & spellings(others))
            if places[position] is None and (place := next(shared, None)) is not None:
                places[position] = place
                del free[place]
    if places.count(None) == len(free):
        rest = iter(free)
        return [next(rest) if place is None else place for place in places]
    return places


def _connect(first: Entry, second: Entry, pinned: Mapping[str, Array], carried: Sequence[Carried]) -> Entry:
    picks = []
    for names, value, place in zip(
        first.output_names, first.graph.outputs, _match(first.output_names, second.output_names)
    ):
        if place is None and names in second.output_names:  # the original lists one tensor twice
            place = second.output_names.index(names)
        if place is None:
            raise InterfaceMismatch(f"the output '{names[0]}' is missing; there are only {second.graph.output_names}")
        ours, theirs = value.type.quant, second.graph.outputs[place].type.quant
        if ours and theirs and ours[:2] != theirs[:2]:
            raise InterfaceMismatch(
                f"the output '{names[0]}' was {value.type}, and is {second.graph.outputs[place].type}"
            )
        picks.append(place)

    offered = {name for names in second.input_names for name in names}
    kept = [
        position
        for position, names in enumerate(first.input_names)
        if pinned_value(names, pinned) is None or not offered.isdisjoint(names)
    ]
    places = _match(second.input_names, [first.input_names[position] for position in kept])
    spare = [place for place in range(len(second.graph.outputs)) if place not in picks]
    sources: list[int | Feedback] = []
    for names, value, place in zip(second.input_names, second.graph.inputs, places):
        if place is not None:
            _check_input(names[0], first.graph.inputs[kept[place]].type, value.type)
            sources.append(kept[place])
        elif len(spare) == places.count(None) and value.type.is_static:
            own = next((state for state in carried if state.input in names), None)
            named = [place for place in spare if own and own.output in second.output_names[place]]
            output = named[0] if named else spare[sum(isinstance(source, Feedback) for source in sources)]
            initial = own.initial if own else None
            sources.append(Feedback(output, _zeros(value.type) if initial is None else initial))
        else:
            raise InterfaceMismatch(f"the input '{names[0]}' is not one of the original's")
    return Entry(second.index, second.graph, second.signature, sources, picks)


def _check_input(name: str, old: Type, new: Type) -> None:
    fits = old.dtype == new.dtype or "unknown" in (old.dtype, new.dtype)
    if old.quant and new.quant:
        fits &= old.quant[:2] == new.quant[:2]
    if old.shape is not None and new.shape is not None:
        fits &= old.rank == new.rank and all(a == b or None in (a, b) for a, b in zip(old.shape, new.shape))
    if not fits:
        raise InterfaceMismatch(f"the input '{name}' was {old}, and is {new}")


def _zeros(type: Type) -> Array:
    zero = type.quant.zero_point[0] if type.quant else 0
    return np.full([size or 0 for size in type.shape or ()], zero, numpy_dtype(type.dtype))
