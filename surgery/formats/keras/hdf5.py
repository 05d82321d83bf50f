"""Reads an HDF5 file in a child process, since its library may crash or hang on a damaged one.

The child is this file, run as a script. It follows no link, so nothing outside the file is opened.
"""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
from typing import Any, NamedTuple

import numpy as np

_SECONDS = 60
_TRAINING_ONLY = ("optimizer_weights", "optimizer", "metrics")


class Contents(NamedTuple):
    """By path: each group's text attributes, and each dataset."""

    groups: dict[str, dict[str, Any]]
    arrays: dict[str, np.ndarray[Any, Any]]


class Unreadable(Exception):
    """The message says what is wrong with the file."""


def read(data: memoryview | bytes, most_bytes: int) -> Contents:
    command, quiet = [sys.executable, "-P", __file__, str(most_bytes)], {"HDF5_PLUGIN_PRELOAD": "::"}
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=_SECONDS, env=os.environ | quiet)
    except subprocess.TimeoutExpired as error:
        raise Unreadable("reading it never ends") from error
    if done.returncode:
        raise Unreadable((done.stderr.decode(errors="replace").strip().splitlines() or ["it crashes HDF5"])[-1])
    stream = io.BytesIO(done.stdout)
    groups, paths = json.loads(stream.readline())
    return Contents(groups, {path: np.load(stream, allow_pickle=False) for path in paths})


def contents_of(data: bytes, most_bytes: int) -> Contents:
    import h5py

    found = Contents({}, {})
    with h5py.File(io.BytesIO(data), "r") as file:
        pending, seen = [("", file)], {file.id}
        for path, group in pending:
            found.groups[path] = {name: _text(group.attrs[name]) for name in group.attrs}
            for name in (name for name in group if path or name not in _TRAINING_ONLY):
                inner = f"{path}/{name}".lstrip("/").replace("\\", "/")  # some releases used Windows's separator
                if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                    raise ValueError(f"'{inner}' is a link, and links are not followed")
                item = group[name]
                if isinstance(item, h5py.Group) and item.id not in seen:
                    seen.add(item.id)
                    pending.append((inner, item))
                elif isinstance(item, h5py.Dataset) and item.dtype.kind in "fiub":
                    if item.is_virtual or item.external:
                        raise ValueError(f"'{inner}' is stored in another file, and links are not followed")
                    if (most_bytes := most_bytes - item.nbytes) < 0:
                        raise ValueError("its weights pass the limit (raise it with --max-unpacked-bytes)")
                    found.arrays[inner] = np.asarray(item[()], item.dtype.newbyteorder("=").str)
    return found


def _text(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [_text(item) for item in value.reshape(-1)]
    return value.decode() if isinstance(value, bytes) else str(value)


if __name__ == "__main__":
    _found = contents_of(sys.stdin.buffer.read(), int(sys.argv[1]))
    _written = io.BytesIO()
    _written.write(json.dumps([_found.groups, list(_found.arrays)]).encode() + b"\n")
    for _array in _found.arrays.values():
        np.save(_written, _array, allow_pickle=False)
    sys.stdout.buffer.write(_written.getbuffer())
