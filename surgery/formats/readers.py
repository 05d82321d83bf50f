"""Readers for the kinds of file that surgery does not also write."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import ModelError, SurgeryError
from ..ir import Model
from ..limits import Limits
from ..plugins import Extension, installed


@dataclass(frozen=True, eq=False, kw_only=True)
class Reader(Extension):
    """`recognizes(data)` says whether a file's bytes are of this kind. `read(data, path, limits)` gives its model.

    The model is built from hub ops. `path` is None if the bytes are in no file.
    """

    name: str
    recognizes: Callable[[memoryview], bool]
    read: Callable[[memoryview, Path | None, Limits], Model]


def read_other(data: memoryview, path: Path | None, label: str, limits: Limits) -> Model | None:
    """The model, if a reader takes these bytes."""
    for reader in installed(Reader):
        try:
            if reader.recognizes(data):
                return replace(reader.read(data, path, limits), format=reader.name, file_size=len(data))
        except (SurgeryError, MemoryError):
            raise
        except Exception as error:
            raise ModelError(f"{label} cannot be read as {reader.name}: {error!r}") from error
    return None
