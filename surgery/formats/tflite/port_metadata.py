"""Keeps TFLITE_METADATA in step with the ports. Apps pair its entries, labels included, with tensors by position.

It is a flatbuffer of its own. The old one is kept whole, behind new tables that refer into it, so that fields which
are unknown here survive.
"""

from __future__ import annotations

from collections.abc import Sequence
from struct import error as OutOfBounds
from struct import unpack_from

from .encoder import Blob, Bytes, Encoder
from .subgraph_writer import Subgraph

_IDENTIFIER = b"M001"

# Slots in the schema of the TFLite Support library. Every field of these tables refers to an object.
_SUBGRAPHS = 3  # of ModelMetadata
_PORTS = {"inputs": 2, "outputs": 3}  # of SubGraphMetadata
_GROUPS = {"inputs": 7, "outputs": 8}  # of SubGraphMetadata
_NAME = 0  # of TensorMetadata
_MEMBERS = 1  # of TensorGroup


def for_ports(data: Bytes, entries: Sequence[Subgraph]) -> Bytes:
    """The metadata for these entry points. What cannot be read as metadata is left as it is."""
    if data[4:8] != _IDENTIFIER or all(map(_has_its_ports, entries, range(len(entries)))):
        return data
    try:
        return _Editor(data).rewritten(entries)
    except OutOfBounds:
        return data


def _has_its_ports(entry: Subgraph, position: int) -> bool:
    return entry.stored is not None and (entry.stored.position, entry.stored.labels) == (position, entry.labels)


class _Editor:
    """A `place` is an object's distance from the start of the old flatbuffer; a position is the encoder's."""

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self._encoder = Encoder()
        self._start = self._encoder.blob(Blob.of(data)) - 4

    def rewritten(self, entries: Sequence[Subgraph]) -> bytes:
        model = self._fields(self._follow(0))
        described = self._items(model.get(_SUBGRAPHS))
        subgraphs = [self._subgraph(entry, described) for entry in entries[: len(described)]]
        root = self._encoder.record({**self._positions(model), _SUBGRAPHS: self._encoder.references(subgraphs)})
        return b"".join(self._encoder.finish(root, _IDENTIFIER))

    def _subgraph(self, entry: Subgraph, described: Sequence[int]) -> int:
        stored = entry.stored
        old = self._fields(described[stored.position]) if stored and stored.position < len(described) else {}
        new = self._positions(old)
        for side, labels in entry.labels.items():
            if old and _PORTS[side] not in old:
                continue
            by_label = dict(zip(stored.labels[side] if stored else (), self._items(old.get(_PORTS[side]))))
            ports = [self._start - by_label[label] if label in by_label else self._named(label) for label in labels]
            new[_PORTS[side]] = self._encoder.references(ports)
            if _GROUPS[side] in old:
                gone = [self._fields(place).get(_NAME) for label, place in by_label.items() if label not in labels]
                new[_GROUPS[side]] = self._whole_groups(old[_GROUPS[side]], {self._text(at) for at in gone if at})
        return self._encoder.record(new)

    def _named(self, label: str) -> int:
        return self._encoder.record({_NAME: self._encoder.string(label)})

    def _whole_groups(self, groups: int, gone: set[bytes]) -> int:
        """The groups, such as a detector's boxes, classes and scores, of which no member is gone."""
        members = {group: self._items(self._fields(group).get(_MEMBERS)) for group in self._items(groups)}
        whole = [group for group, names in members.items() if gone.isdisjoint(map(self._text, names))]
        return self._encoder.references([self._start - group for group in whole])

    def _positions(self, fields: dict[int, int]) -> dict[int, int]:
        return {slot: self._start - place for slot, place in fields.items()}

    def _numbers(self, code: str, place: int) -> tuple[int, ...]:
        if place < 0:
            raise OutOfBounds("before the start")
        return unpack_from(f"<{code}", self._data, place)

    def _follow(self, place: int) -> int:
        return place + self._numbers("I", place)[0]

    def _text(self, place: int) -> bytes:
        return bytes(self._data[place + 4 : self._follow(place) + 4])

    def _items(self, place: int | None) -> list[int]:
        offsets = self._numbers(f"{self._numbers('I', place)[0]}I", place + 4) if place else ()
        return [self._checked((place or 0) + 4 + 4 * index + offset) for index, offset in enumerate(offsets)]

    def _fields(self, table: int) -> dict[int, int]:
        vtable = table - self._numbers("i", table)[0]
        offsets = self._numbers(f"{self._numbers('H', vtable)[0] // 2}H", vtable)[2:]
        return {slot: self._checked(self._follow(table + offset)) for slot, offset in enumerate(offsets) if offset}

    def _checked(self, place: int) -> int:
        self._numbers("I", place)
        return place
