"""The file's buffers. Equal contents are stored once, however many tensors and subgraphs hold them."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ...ir import Array
from .arrays import to_blob
from .encoder import Blob, Bytes

_SMALL = 1024
_SAMPLES = 64


class Buffers:
    """Buffer 0 is empty. A large array is read in full only if a sample of it equals that of another."""

    def __init__(self) -> None:
        self.blobs: list[Blob] = [Blob.of(b"")]
        self._by_content: dict[bytes, int] = {b"": 0}
        self._by_digest: dict[bytes, int] = {}
        self._by_place: dict[Hashable, tuple[int, Array]] = {}
        self._unhashed: dict[Hashable, int | None] = {}

    def add_bytes(self, data: Bytes) -> int:
        return self.add_array(np.frombuffer(data, np.uint8), "uint8")

    def add_array(self, array: Array, dtype: str) -> int:
        if array.size <= _SMALL // 8:
            return self._by_bytes(to_blob(array, dtype), array)
        place = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype, dtype)
        if place not in self._by_place:
            # Holding the array keeps its address taken.
            self._by_place[place] = (self._by_bytes(to_blob(array, dtype), array), array)
        return self._by_place[place][0]

    def _by_bytes(self, blob: Blob, elements: Array) -> int:
        return self._small(blob) if blob.size <= _SMALL else self._large(blob, elements)

    def _small(self, blob: Blob) -> int:
        content = bytes(blob.produce()) if blob.size else b""
        if content not in self._by_content:
            self._by_content[content] = self._append(Blob.of(content))
        return self._by_content[content]

    def _large(self, blob: Blob, elements: Array) -> int:
        sample = b"" if elements.dtype == object else elements.flat[:_SAMPLES].tobytes()[:_SAMPLES]
        key = (blob.size, sample)
        if key not in self._unhashed:
            index = self._unhashed[key] = self._append(blob)
            return index
        if (first := self._unhashed[key]) is not None:
            self._by_digest[_digest(self.blobs[first])] = first
            self._unhashed[key] = None
        digest = _digest(blob)
        if digest not in self._by_digest:
            self._by_digest[digest] = self._append(blob)
        return self._by_digest[digest]

    def _append(self, blob: Blob) -> int:
        self.blobs.append(blob)
        return len(self.blobs) - 1


def _digest(blob: Blob) -> bytes:
    import hashlib  # loading OpenSSL takes a hundredth of a whole repair

    return hashlib.sha256(blob.produce()).digest()
