"""Reading and writing files. Each format's package is imported only when a file needs it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ..errors import UsageError
from ..ir import Model
from ..limits import Limits
from .files import staged_output
from .loading import load
from .packages import FORMATS, package

__all__ = ["FORMATS", "load", "save", "serialize", "staged_output"]

_DEFAULT_LIMITS = Limits()


def serialize(model: Model, format: str, limits: Limits = _DEFAULT_LIMITS) -> Iterable[bytes | memoryview]:
    """The pieces of a file, in order. Weights are views of the model's arrays."""
    if format not in FORMATS:
        raise UsageError(f"there is no format '{format}' to write; choose from {', '.join(FORMATS)}")
    return package(format).write(model, limits)


def save(
    model: Model, path: str | os.PathLike[str], format: str | None = None, limits: Limits = _DEFAULT_LIMITS
) -> None:
    """Write a model, all or nothing. The format defaults to the one that the path ends in, else the model's."""
    ending = Path(path).suffix.lower().lstrip(".")
    pieces = serialize(model, format or (ending if ending in FORMATS else model.format), limits)
    with staged_output(path) as staged, staged.open("wb") as file:
        file.writelines(pieces)
