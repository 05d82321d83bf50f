"""V1 and V2 checkpoints, sharded or not. Tensors are views of the files, unless they were saved in slices."""

from __future__ import annotations

import glob
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ModelError
from ...ir import Array, Type
from ...limits import Limits
from .. import wire
from ..files import map_file
from .checksums import masked_crc
from .dtypes import dtype_of
from .reader import damage_named
from .schema import parse
from .table import read_table
from .tensors import decode_shape, decode_tensor, fixed_shape, is_representable, view_content

Region = tuple[slice, ...]
_SLICE_DATA, _SLICE_TENSOR = 2, 3
_STRING_CHECKSUM = 4  # bytes between the lengths of strings and their contents


class Checkpoint(ABC):
    """`types` lists what it holds, and `files` what has been read for it."""

    def __init__(self, prefix: Path, limits: Limits) -> None:
        self.prefix = prefix
        self.types: dict[str, Type] = {}
        self.files: dict[Path, memoryview] = {}
        self._limits = limits

    def tensor(self, key: str) -> Array | None:
        """None for a dtype that NumPy cannot hold."""
        type = self.types[key]
        if not is_representable(type.dtype):
            return None
        try:
            with damage_named(f"the checkpoint {self.prefix.name}"):
                return _assembled(fixed_shape(type), self._pieces(key))
        except ValueError as error:
            raise ModelError(f"'{key}' in the checkpoint {self.prefix.name} is damaged: {error}") from error

    @abstractmethod
    def _pieces(self, key: str) -> list[tuple[Region, Array]]: ...

    def _open(self, file: Path) -> memoryview:
        if file not in self.files:
            if not file.is_file():
                raise ModelError(f"{file.name} is missing: copy it beside the checkpoint's other files")
            self.files[file] = map_file(file)
        return self.files[file]


def _region(extents: Sequence[Any], shape: Sequence[int]) -> Region:
    pairs = zip(extents, shape, strict=True) if extents else ()
    whole = tuple(slice(0, size) for size in shape)
    return tuple(slice(e.start, e.start + e.length if e.HasField("length") else size) for e, size in pairs) or whole


def _sizes(region: Region) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in region)


def _assembled(shape: tuple[int, ...], pieces: list[tuple[Region, Array]]) -> Array:
    if not pieces or sum(array.size for _, array in pieces) != math.prod(shape):
        raise ValueError("some of its slices are missing")
    if len(pieces) == 1:
        return pieces[0][1].reshape(shape)
    whole = np.zeros(shape, pieces[0][1].dtype)
    for region, array in pieces:
        whole[region] = array
    return whole


class Bundle(Checkpoint):
    """V2: PREFIX.index says where each tensor lies in the PREFIX.data-* files."""

    def __init__(self, prefix: Path, limits: Limits) -> None:
        super().__init__(prefix, limits)
        with damage_named(f"{prefix.name}.index"):
            self._entries = dict(read_table(self._open(Path(f"{prefix}.index"))))
            self._header = parse("BundleHeader", self._entries.pop(b"", b""))
            for key, encoded in self._entries.items():
                if not key.startswith(b"\0"):
                    entry = parse("BundleEntry", encoded)
                    self.types[key.decode()] = Type(dtype_of(entry.dtype), decode_shape(entry.shape))
        if self._header.endianness:
            raise ModelError(f"{prefix.name} was saved on a big-endian machine, which surgery cannot read")

    def _pieces(self, key: str) -> list[tuple[Region, Array]]:
        entry = parse("BundleEntry", self._entries[key.encode()])
        if not entry.slices:
            return [((), self._content(key, entry))]
        shape, pieces = fixed_shape(self.types[key]), []
        for part in entry.slices:
            if encoded := self._entries.get(slice_key(key, part.extent)):
                pieces.append((_region(part.extent, shape), self._content(key, parse("BundleEntry", encoded))))
        return pieces

    def _content(self, key: str, entry: Any) -> Array:
        file = Path(f"{self.prefix}.data-{entry.shard_id:05}-of-{self._header.num_shards:05}")
        shard, type = self._open(file), Type(dtype_of(entry.dtype), decode_shape(entry.shape))
        content = shard[entry.offset : entry.offset + entry.size]
        if len(content) != entry.size:
            is_pointer = shard[:16] == b"version https://"
            cause = "a Git LFS pointer. Run `git lfs pull`" if is_pointer else "truncated. Download or copy it again"
            raise ModelError(f"{file.name} has only {len(shard):,} bytes, and '{key}' lies past them: it is {cause}")
        if type.dtype != "string" and masked_crc(content) != entry.crc32c:
            raise ModelError(
                f"'{key}' in {file.name} does not match its checksum: "
                f"the file is damaged, or was not saved together with {self.prefix.name}.index"
            )
        return view_content(content, type, _STRING_CHECKSUM)


def slice_key(name: str, extents: Sequence[Any]) -> bytes:
    """The key of one slice of a partitioned variable, in a code that sorts as its numbers do."""
    numbers = [n for extent in extents for n in (extent.start, extent.length if extent.HasField("length") else -1)]
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + name.encode() + b"\0\x01" + rank + b"".join(map(_ordered_code, numbers))


def _ordered_code(number: int) -> bytes:
    width = max(number, ~number).bit_length() // 7 + 1
    leading_ones = ((1 << width) - 1) << 7 * width
    return ((number & ((1 << 8 * width) - 1)) ^ leading_ones).to_bytes(width, "big")


class SavedSlices(Checkpoint):
    """V1: each file is a table of slices, after a first entry that lists the tensors."""

    def __init__(self, prefix: Path, files: Sequence[Path], limits: Limits) -> None:
        super().__init__(prefix, limits)
        self._slices: dict[str, list[tuple[Any, memoryview]]] = {}
        for file in files:
            with damage_named(file.name):
                for key, value in read_table(self._open(file)):
                    self._note(key, value)

    def _note(self, key: bytes, value: memoryview) -> None:
        for listed in () if key else parse("SavedSlices", value).meta.tensor:
            self.types[listed.name] = Type(dtype_of(listed.type), decode_shape(listed.shape))
        for data in wire.payloads(value, _SLICE_DATA) if key else ():
            tensors, rest = wire.split(data, _SLICE_TENSOR)
            saved = parse("SavedSlice", rest)
            self._slices.setdefault(saved.name, []).append((saved.slice.extent, tensors[0] if tensors else data[:0]))

    def _pieces(self, key: str) -> list[tuple[Region, Array]]:
        type, pieces = self.types[key], []
        for extents, encoded in self._slices.get(key, ()):
            region = _region(extents, fixed_shape(type))
            _, array = decode_tensor(encoded, self._limits, declared=type.with_shape(_sizes(region)))
            assert array is not None
            pieces.append((region, array))
        return pieces


def open_checkpoint(prefix: Path, limits: Limits) -> Checkpoint | None:
    """None if no file has this prefix."""
    if Path(f"{prefix}.index").is_file() or _with_ending(prefix, ".data-?????-of-?????"):
        return Bundle(prefix, limits)
    if prefix.is_file():
        return SavedSlices(prefix, [prefix], limits)
    shards = _with_ending(prefix, "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]")
    count = int(shards[0].name[-5:]) if shards else 0
    files = [Path(f"{prefix}-{shard:05}-of-{count:05}") for shard in range(count)]
    return SavedSlices(prefix, files, limits) if files else None


def _with_ending(prefix: Path, pattern: str) -> list[Path]:
    return sorted(prefix.parent.glob(glob.escape(prefix.name) + pattern))
