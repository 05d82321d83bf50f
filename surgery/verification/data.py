"""The user's own inputs."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import LimitError, UsageError, did_you_mean
from ..ir import Array, Type, numpy_dtype
from ..ir.graph import PortEdit
from ..limits import Limits
from .pairing import Entry, bare, pinned_value

Data = str | os.PathLike[str] | Mapping[str, Any]

_RUN_KEY = re.compile(r"(in|out)(\d+)/(.*)", re.DOTALL)


def read_runs(data: Data, limits: Limits) -> list[dict[str, Array]]:
    """Each run's arrays by name. Keys are `NAME`, or `in0/NAME`, `in1/NAME`... for consecutive runs."""
    arrays = data if isinstance(data, Mapping) else _read_archive(data, limits)
    runs: dict[int, dict[str, Array]] = {}
    shared = {}
    for key, array in arrays.items():
        match = _RUN_KEY.fullmatch(key)
        if match is None:
            shared[bare(key)] = np.asarray(array)
        elif match[1] == "in":
            runs.setdefault(int(match[2]), {})[bare(match[3])] = np.asarray(array)
    return [shared | runs[number] for number in sorted(runs)] or [shared]


def _read_archive(path: Any, limits: Limits) -> dict[str, Array]:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(
            f"the data must be a path, an array, or a mapping from input names to arrays, not {type(path).__name__}"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > limits.unpacked_bytes:
            raise LimitError(f"'{path}' unpacks to {size:,} bytes; {limits.describe('unpacked_bytes')}")
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"cannot read '{path}' as an .npz of numeric arrays (numpy.savez writes one): {error}"
        ) from error


def covers(runs: Sequence[Mapping[str, Array]], entry: Entry, pinned: Mapping[str, Array]) -> bool:
    return all(pinned_value(names, {**pinned, **runs[0]}) is not None for names in _needed(entry))


def _needed(entry: Entry) -> list[list[str]]:
    return [names for names, value in zip(_input_names(entry), entry.graph.inputs) if value.is_used]


def _input_names(entry: Entry) -> list[list[str]]:
    """With those that an input had before --rename."""
    edits = [entry.graph.edit_of(value.label) for value in entry.graph.inputs]
    return [[*names, *map(bare, edit.old_names)] for names, edit in zip(entry.input_names, edits)]


def feeds(
    runs: Sequence[Mapping[str, Array]], entry: Entry, types: Sequence[Type], pinned: Mapping[str, Array]
) -> list[list[Array]]:
    """The inputs of each run. Arrays that stack several samples become several runs."""
    result = []
    inputs = list(zip(_input_names(entry), types, [entry.graph.edit_of(value.label) for value in entry.graph.inputs]))
    for arrays in runs:
        stacks = [_samples(*each, arrays, pinned, entry) for each in inputs]
        count = max(map(len, stacks), default=1)
        if any(len(stack) not in (1, count) for stack in stacks):
            raise UsageError("the data's arrays hold different numbers of samples")
        result += [[stack[number % len(stack)] for stack in stacks] for number in range(count)]
    return result


def _samples(
    names: Sequence[str],
    type: Type,
    edit: PortEdit,
    arrays: Mapping[str, Array],
    pinned: Mapping[str, Array],
    entry: Entry,
) -> list[Array]:
    given = pinned_value(names, pinned)
    given = pinned_value(names, arrays) if given is None else given
    if given is None and names not in _needed(entry):
        given = np.zeros([1 if size is None else size for size in type.shape or ()], numpy_dtype(type.dtype))
    if given is None:
        raise UsageError(f"the data has no array '{names[0]}', only {sorted(arrays)}.{did_you_mean(names[0], arrays)}")
    array = _converted(_as_edited(np.asarray(given), type, edit), type, names[0])
    if _fits(array.shape, type):
        return [array]
    if array.ndim and len(array) and _fits(array.shape[1:], type):
        return [np.asarray(sample) for sample in array]
    batch = type.shape[0] if type.shape else None
    if batch and array.ndim and len(array) and len(array) % batch == 0 and _fits((batch, *array.shape[1:]), type):
        return np.split(array, len(array) // batch)
    raise UsageError(f"the data's '{names[0]}' has the shape {list(array.shape)}, but the model takes {type}")


def _as_edited(array: Array, type: Type, edit: PortEdit) -> Array:
    """Data for the original's input, made into data for the edited one. What only fits the latter stays as it is."""
    scale, offset = edit.pixels or (None, None)
    if edit.order and array.ndim >= 4:
        stacked = array.ndim - 4
        moved = array.transpose(*range(stacked), *(stacked + axis for axis in edit.order))
        array = moved if _fits(moved.shape[-3:], type.with_shape((type.shape or ())[1:])) else array
    if scale is None or offset is None or array.dtype.kind != "f":
        return array
    if edit.order and scale.ndim:
        scale, offset = scale.transpose(edit.order), offset.transpose(edit.order)
    try:
        return np.rint((array - offset) / scale)
    except ValueError:  # its shape is wrong, and the caller says so
        return np.zeros(array.shape)


def _converted(array: Array, type: Type, name: str) -> Array:
    if type.dtype == "unknown":
        return array
    if (type.dtype == "string") != (array.dtype.kind in "SUO"):
        raise UsageError(f"the data's '{name}' is {array.dtype}, but the model takes {type}")
    if array.dtype.kind == "U":
        array = np.char.encode(array)
    if type.quant and array.dtype.kind == "f":
        return type.quant.quantize(array, type.dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(numpy_dtype(type.dtype), copy=False)
    if converted.dtype.kind in "iub" and not np.array_equal(converted, array):
        raise UsageError(f"the data's '{name}' holds values that {type.dtype} cannot")
    return converted


def _fits(shape: Sequence[int], type: Type) -> bool:
    if type.shape is None:
        return True
    return len(shape) == len(type.shape) and all(wanted in (None, size) for size, wanted in zip(shape, type.shape))
