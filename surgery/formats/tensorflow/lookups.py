"""Gives a SavedModel's lookup tables their contents, from its initializers, its assets and its checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ...errors import ModelError
from ...ir import Array, Graph, Model, Node, Type, Value, constant_node
from ..files import map_file
from .checkpoints import Checkpoint
from .restoring import CALLS, place_of, source_of

_FILLERS = ("tf.InitializeTable", "tf.LookupTableImport")
_WHOLE_LINE, _LINE_NUMBER = -2, -1
_DEEPEST_CALL = 3


def fill_tables(
    model: Model, checkpoint: Callable[[], Checkpoint | None], assets: Sequence[Any], folder: Path | None
) -> None:
    """Each table whose contents can be found becomes an `nn.Table` of its keys and values."""
    graph = model.graph
    if not any("HashTable" in node.op for node in graph.nodes):
        return
    files = {asset.tensor_info.name.partition(":")[0]: asset.filename for asset in assets}
    found: dict[Node, list[Array | None]] = {}
    for filler, (handle, *operands) in _fillers(graph, model.functions, {}):
        table = handle.node
        if "HashTable" not in table.op or "Dense" in table.op:  # a dense table saves its empty buckets too
            continue
        if "TextFile" in filler.op:
            name = _asset_name(operands[0], files)
            found[table] = _vocabulary(filler, table, folder / "assets" / name) if folder and name else [None]
        else:
            found[table] = [_contents(value, checkpoint) for value in operands]
    for table, arrays in found.items():
        parts = [
            constant_node(array, name=f"{table.name}/{at}") for at, array in enumerate(arrays) if array is not None
        ]
        if len(parts) == 2:
            filled = Node(
                "nn.Table", [graph.add(part).output for part in parts], [Type("resource", ())], {}, table.name
            )
            table.name += "/empty"
            graph.replace_uses(table.output, graph.add(filled).output)


def _fillers(
    graph: Graph, functions: Mapping[str, Graph], given: Mapping[Value, Value], depth: int = 0
) -> Iterator[tuple[Node, list[Value]]]:
    """The nodes that fill tables, with their operands traced out of any function that they are in."""
    for node in graph.nodes:
        operands = [given.get(value, value) for value in map(source_of, node.inputs)]
        if node.op.startswith(_FILLERS) and len(operands) > 1:
            yield node, operands
        elif node.op in CALLS and depth < _DEEPEST_CALL and (function := functions.get(str(node.attrs.get("f")))):
            yield from _fillers(function, functions, dict(zip(function.inputs, operands)), depth + 1)


def _contents(value: Value, checkpoint: Callable[[], Checkpoint | None]) -> Array | None:
    if value.node.op == "tf.Cast" and (array := _contents(source_of(value.node.inputs[0]), checkpoint)) is not None:
        return array.astype(value.node["DstT"])
    place = place_of(value)
    saved = checkpoint() if place else None
    return saved.tensor(place.key) if saved and place and place.key in saved.types else value.const


def _asset_name(value: Value, files: Mapping[str, str]) -> str | None:
    """TensorFlow 2 keeps the path in a variable. Only its last part counts, so nothing outside `assets` is read."""
    variable = value.node.inputs[0] if value.node.op == "tf.ReadVariableOp" else value
    written = [user.inputs[1] for user, _ in variable.uses if user.op == "tf.AssignVariableOp"]
    name = files.get(source_of(written[0] if written else value).node.name)
    return PureWindowsPath(name).name if name else None


def _vocabulary(filler: Node, table: Node, path: Path) -> list[Array | None]:
    """A column is a field's number, the whole line, or the line's number."""
    if not path.is_file():
        raise ModelError(
            f"the vocabulary of the table '{table.name}' is missing: copy assets/{path.name} with the model"
        )
    lines = bytes(map_file(path)).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    lines = lines[: filler["vocab_size"]] if filler.get("vocab_size", -1) > 0 else lines
    delimiter = filler.get("delimiter", "\t").encode(errors="surrogateescape")

    def column(index: int, dtype: str) -> Array:
        if index == _LINE_NUMBER:
            return np.arange(len(lines), dtype=dtype) + filler.get("offset", 0)
        fields = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
        return np.array(fields, object) if dtype == "string" else np.array(fields).astype(dtype)

    try:
        return [column(filler[f"{part}_index"], table[f"{part}_dtype"]) for part in ("key", "value")]
    except (ValueError, IndexError, OverflowError) as error:
        raise ModelError(f"assets/{path.name} does not fit the table '{table.name}': {error}") from error
