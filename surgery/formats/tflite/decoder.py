"""Turns a flatbuffer into plain tables, checking every offset. Byte vectors stay views of the file."""

from __future__ import annotations

from struct import Struct, unpack_from
from struct import error as OutOfBounds
from typing import Any

from ...errors import ModelError
from .schema import Field, Kind, Table, slots

_UINT32, _INT32 = Struct("<I").unpack_from, Struct("<i").unpack_from
_SCALAR, _TABLE, _UNION = Kind.SCALAR, Kind.TABLE, Kind.UNION  # an enum's attributes are slow to look up


class Decoder:
    """An object that the file shares is decoded once and shared too, so no table may be changed afterwards.

    `unknown` names each table in which the file uses something that is newer than the schema.
    """

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._layouts: dict[tuple[str, int], list[tuple[Field, int, int]]] = {}
        self._tables: dict[tuple[str, int], Table] = {}
        self._vectors: dict[tuple[Field, int], Any] = {}
        self._allowance = 16 * len(data)  # vectors that overlap could otherwise cost the square of the file's size
        self.unknown: set[str] = set()

    def root(self, table: str) -> Table:
        try:
            return self._table(table, _UINT32(self._data, 0)[0])
        except OutOfBounds:
            raise self._cut_short() from None

    def span(self, start: int, size: int) -> memoryview:
        if start + size > len(self._data):
            raise self._cut_short()
        return self._data[start : start + size]

    def _cut_short(self) -> ModelError:
        return ModelError(f"the file is truncated or damaged: it refers past its end, at {len(self._data):,} bytes")

    def _layout(self, table: str, vtable: int) -> list[tuple[Field, int, int]]:
        """Each field that is present, with its offset and that of the slot before it (a union's tag)."""
        if vtable < 0:
            raise ModelError("the file is damaged: it refers to a place before its start")
        count = max(unpack_from("<H", self._data, vtable)[0] // 2 - 2, 0)
        self._spend(count)
        offsets = unpack_from(f"<{count}H", self._data, vtable + 4)
        known = slots(table)
        if any(offsets[len(known) :]):
            self.unknown.add(table)
        layout = [(field, at, offsets[field.slot - 1]) for field, at in zip(known, offsets) if field and at]
        self._layouts[table, vtable] = layout
        return layout

    def _table(self, table: str, position: int) -> Table:
        found = self._tables.get((table, position))
        if found is not None:
            return found
        data = self._data
        vtable = position - _INT32(data, position)[0]
        found = self._tables[table, position] = {}
        for field, offset, tag_offset in self._layouts.get((table, vtable)) or self._layout(table, vtable):
            at = position + offset
            kind = field.kind
            if kind is _SCALAR:
                (number,) = unpack_from("<" + field.code, data, at)
                found[field.name] = field.members[number] if 0 <= number < len(field.members) else number
                continue
            at += _UINT32(data, at)[0]
            if kind is _TABLE:
                found[field.name] = self._table(field.table, at)
            elif kind is not _UNION:
                found[field.name] = self._vector(field, at)
            elif tag := tag_offset and unpack_from("B", data, position + tag_offset)[0]:
                if tag > len(field.members):
                    self.unknown.add(table)
                else:
                    found[field.name] = (field.members[tag - 1], self._table(field.members[tag - 1], at))
        return found

    def _vector(self, field: Field, position: int) -> Any:
        (count,) = _UINT32(self._data, position)
        start = position + 4
        if field.kind is Kind.BYTES:
            return self.span(start, count)
        if count > 8 and (field, position) in self._vectors:
            return self._vectors[field, position]
        found: Any
        if field.kind is Kind.STRING:
            found = str(self.span(start, count), "utf-8", "surrogateescape")
        else:
            found = unpack_from(f"<{count}{field.code}", self._data, start)
        if count > 8:
            self._spend(count)
        if field.kind is Kind.TABLES:
            found = [self._table(field.table, start + 4 * index + offset) for index, offset in enumerate(found)]
        if count > 8:
            self._vectors[field, position] = found
        return found

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise ModelError("the file is damaged: its lists overlap")
