"""Maps the arrays of an .npz from the disk, so that a large set of samples takes no memory."""

from __future__ import annotations

import os
import struct
import zipfile
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ..ir import Array

_WORTHWHILE = 1 << 20  # bytes


def mapped(path: Any) -> dict[str, Array] | None:
    """None for anything but a large, sound, uncompressed .npz: the usual reader takes that, or explains the fault."""
    if not isinstance(path, str | os.PathLike):
        return None
    try:
        if os.path.getsize(path) < _WORTHWHILE:
            return None
        with zipfile.ZipFile(path) as archive, open(path, "rb") as file:
            whole = np.memmap(file, mode="r")
            return {item.filename.removesuffix(".npy"): _member(file, whole, item) for item in archive.infolist()}
    except (OSError, ValueError, TypeError, EOFError, struct.error, zipfile.BadZipFile):
        return None


def _member(file: Any, whole: Array, item: zipfile.ZipInfo) -> Array:
    file.seek(item.header_offset)
    file.seek(sum(struct.unpack("<26xHH", file.read(30))), os.SEEK_CUR)  # past the name and the extra field
    end = file.tell() + item.file_size
    if item.compress_type != zipfile.ZIP_STORED or npy.read_magic(file) != (1, 0):
        raise ValueError("not a plain array")
    shape, is_fortran, dtype = npy.read_array_header_1_0(file)
    if dtype.hasobject:
        raise ValueError("not a numeric array")
    return np.frombuffer(whole[file.tell() : end].data, dtype).reshape(shape, order="F" if is_fortran else "C")
