"""Unpacks archives into a temporary folder, within a size limit and never outside it."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ..errors import LimitError
from ..limits import Limits
from .sniffing import PYTORCH, Kind, NotAModel

_STREAMS: dict[Kind, Callable[[Any], Any]] = {Kind.GZIP: gzip.open, Kind.BZIP2: bz2.open, Kind.XZ: lzma.open}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, ValueError, OverflowError)
_CHUNK = 1 << 20
# What a member costs on disk however small it is, so that the limit also bounds their number.
_MEMBER_COST = 1 << 14


class _Unpacker:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder = folder
        self._limits = limits
        self._left = limits.unpacked_bytes + _MEMBER_COST

    def member(self, name: str, content: IO[bytes]) -> Path:
        parts = [part.replace(":", "_") for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if ".." in parts or not parts:
            raise NotAModel(f"has a member, {name!r}, that leads outside the archive. Unpack only the model from it")
        self._spend(_MEMBER_COST)
        path = self._folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        with content, path.open("wb") as file:
            while chunk := content.read(_CHUNK):
                self._spend(len(chunk))
                file.write(chunk)
        return path

    def _spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise LimitError(f"the archive unpacks to too many bytes: {self._limits.describe('unpacked_bytes')}")

    def zip(self, file: IO[bytes]) -> Path:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            if any(name.endswith("/data.pkl") for name in names):
                raise NotAModel(PYTORCH)
            for info in archive.infolist():
                if info.flag_bits & 1:
                    raise NotAModel("is a zip with a password. Unpack it, and give the model in it")
                if not info.filename.endswith("/"):
                    self.member(info.filename, archive.open(info))
        return self._folder

    def tar(self, file: IO[bytes]) -> Path:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for info in archive:
                if info.isreg() and (content := archive.extractfile(info)):  # links could lead anywhere
                    self.member(info.name, content)
        return self._folder


@contextmanager
def unpacked(data: memoryview, kind: Kind, limits: Limits) -> Iterator[Path]:
    """The folder that a zip or tar unpacks to, or the file that a compressed stream does."""
    with tempfile.TemporaryDirectory(prefix="surgery-", ignore_cleanup_errors=True) as folder:
        unpacker, file = _Unpacker(Path(folder), limits), io.BytesIO(data)
        try:
            if kind in _STREAMS:
                content = unpacker.member("content", _STREAMS[kind](file))
            else:
                content = unpacker.zip(file) if kind is Kind.ZIP else unpacker.tar(file)
        except NotImplementedError as error:
            raise NotAModel(f"cannot be unpacked here ({error}). Unpack it, and give the model in it") from error
        except (*_DAMAGE, EOFError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise NotAModel(f"cannot be unpacked in {Path(folder).parent}: {error.strerror}") from error
            raise NotAModel(f"is a truncated or damaged archive ({error}). Download or copy it again") from error
        yield content
