"""What each release of ONNX Runtime takes: its newest opset and IR version, and its kernels by element type.

The installed release is asked. The others are in two tables, which tools/onnxruntime_kernels.py writes.
"""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...dialects.onnx import FUNCTION, OPSET, domain_and_type, op_name
from ...dialects.onnx.schemas import schema_of, typed_values
from ...errors import Reason
from ...ir import FLOATS, Node
from .forms import form_complaint

Types = Mapping[str, frozenset[str]]  # by type variable

NO_KERNEL = Reason(
    "has no kernel at this opset; with --passes and no --target, the model is repaired with it left in", "--passes"
)
# The runtime spells out an op that ONNX defines as a function. These then need the kernels of another op.
_RUNS_AS = {"onnx.GreaterOrEqual": "onnx.Greater", "onnx.LessOrEqual": "onnx.Less", "onnx.CastLike": "onnx.Cast"}
_OPEN_ENDED = 1000


class Versions(NamedTuple):
    opset: int
    ir_version: int


def _rows(name: str) -> Iterator[list[str]]:
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    return (line.split("\t") for line in lines if not line.startswith("#"))


@cache
def releases() -> dict[int, Versions]:
    """By the minor number of release 1.N, oldest first."""
    return {int(name.partition(".")[2]): Versions(int(opset), int(ir)) for name, opset, ir in _rows("releases.tsv")}


def _installed() -> Any:
    if importlib.util.find_spec("onnxruntime") is None:
        return None
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


@cache
def _installed_minor() -> int:
    """Without a runtime, that of the newest known release."""
    runtime = _installed()
    major, minor = map(int, runtime.__version__.split(".")[:2]) if runtime else (1, max(releases()))
    return minor if major == 1 else _OPEN_ENDED


@cache
def newest_versions(minor: int | None) -> Versions:
    """Those of a release; by default, of the installed one. One that is newer than the table shows by its kernels."""
    known = releases()
    if minor is None:
        minor = _installed_minor()
        if minor > max(known):
            from onnx import helper

            opset = max(row[0] for op, rows in _listed().items() if not domain_and_type(op)[0] for row in rows)
            needed = [row[1] for row in helper.VERSION_TABLE if row[2] <= opset]
            return Versions(*map(max, known[max(known)], (opset, max(needed))))
    return known[min(max(minor, min(known)), max(known))]


@cache
def _listed() -> dict[str, list[tuple[int, int, Any]]]:
    """The kernels of the installed release: for each op, their first and last versions and their types."""
    found: dict[str, list[tuple[int, int, Any]]] = {}
    for kernel in _installed().capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            found.setdefault(op_name(kernel.domain, kernel.op_name), []).append((*kernel.version_range, kernel))
    return found


@cache
def _tabled(minor: int) -> dict[tuple[str, int], dict[str, frozenset[str]]]:
    found: dict[tuple[str, int], dict[str, frozenset[str]]] = {}
    for op, since, variable, first, last, dtypes in _rows("kernels.tsv"):
        if int(first) <= minor <= int(last or minor):
            types = found.setdefault((f"onnx.{op}", int(since)), {})
            types[variable] = types.get(variable, frozenset()).union(dtypes.split())
    return found


@cache
def _kernel_types(minor: int | None, op: str, since: int | None) -> Types | None:
    """The types of an op's kernels for one of its versions, or for any. None if it has no kernel."""
    if minor is not None or _installed() is None:
        table = _tabled(minor or max(releases()))
        earlier = [version for version in range(since or 0, -1, -1) if (op, version) in table]
        # A version that no release has yet is taken to get the kernels of the one before.
        is_ahead = (since or 0) > newest_versions(minor).opset
        return table[op, earlier[0]] if earlier and (is_ahead or earlier[0] in (since, 0)) else None
    from ...dialects.onnx.protos import dtype_named

    types: dict[str, frozenset[str]] | None = None
    for first, last, kernel in _listed().get(op, ()):
        if since is None or first == since or first < since <= last < _OPEN_ENDED:
            types = types or {}
            for variable, names in kernel.type_constraints.items():
                types[variable] = types.get(variable, frozenset()).union(map(dtype_named, names))
    return types


def kernel_complaint(node: Node, minor: int | None = None, opset: int | None = None) -> str | None:
    """Why a release cannot run a node, if the file declares `opset`. By default: the installed one, the node's own."""
    if OPSET not in node.attrs or FUNCTION in node.attrs or node.op == "onnx.Constant":
        return None
    opset = node[OPSET] if opset is None or domain_and_type(node.op)[0] else opset
    schema = schema_of(node.op, opset)
    types = _kernel_types(minor, node.op, schema.since if schema else None)
    if types is None and schema and schema.has_function:
        other = schema_of(_RUNS_AS[node.op], opset) if node.op in _RUNS_AS else None
        spelt_out = {variable: own - {"float64", "bfloat16"} for variable, own in schema.types.items()}
        types = _kernel_types(minor, _RUNS_AS[node.op], other.since) if other else spelt_out
    if types is None:
        return NO_KERNEL
    for variable, values in typed_values(node, schema).items() if schema else ():
        dtype, own = values[0].dtype, types.get(variable)
        # The runtime casts float16 for a kernel that has only float32.
        if own and dtype not in own and not (dtype == "float16" and own & FLOATS - {"float64"}):
            return f"has no kernel for {dtype}"
    return form_complaint(node, minor or _installed_minor())
