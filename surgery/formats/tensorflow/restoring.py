"""Gives a graph's variables their values: finds the checkpoint, and the key under which each variable was saved."""

from __future__ import annotations

import glob
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ...errors import ModelError, UsageError
from ...ir import Array, Graph, Model, Node, Type, Value, Variable
from ...limits import Limits
from ..folders import checkpoint_prefix, kind_of, latest_checkpoint
from ..sniffing import Kind
from .checkpoints import Checkpoint, open_checkpoint
from .nodes import VARIABLE_OPS

_LIKELY_NAME = re.compile(r"ckpt|\.index$|-of-\d{5}$")
_ASSIGNMENTS = ("tf.Assign", "tf.AssignVariableOp")
_RESTORES = ("tf.Restore", "tf.RestoreSlice", "tf.RestoreV2")
CALLS = ("tf.StatefulPartitionedCall", "tf.PartitionedCall")


class Place(NamedTuple):
    """`part` is empty, or names a slice as in "200 3 0,100:-": the whole shape, then start,length for each axis."""

    key: str
    part: str = ""


def variable_nodes(graph: Graph) -> list[Node]:
    return graph.find(*VARIABLE_OPS)


def given_checkpoint(path: Path, limits: Limits) -> Checkpoint:
    """The checkpoint that a prefix, any one of its files, a `checkpoint` file or a folder stands for."""
    if path.is_dir():
        prefixes = _prefixes_in(path) or [path / "variables" / "variables"]
        if len(prefixes) > 1:
            names = ", ".join(prefix.name for prefix in prefixes)
            raise UsageError(f"{path} holds several checkpoints ({names}); give --checkpoint one of them")
    else:
        prefixes = [(kind_of(path) is Kind.CHECKPOINT_STATE and latest_checkpoint(path)) or checkpoint_prefix(path)]
    found = open_checkpoint(prefixes[0], limits)
    if found is None:
        nearby = [prefix.name for prefix in _prefixes_in(path.parent)] if path.parent.is_dir() else []
        raise UsageError(
            f"the checkpoint {path} does not exist" + (f"; beside it: {', '.join(nearby)}" if nearby else "")
        )
    return found


def checkpoint_beside(model_file: Path, limits: Limits) -> Checkpoint | None:
    """The checkpoint with the file's own name, else the folder's latest or only one."""
    stem = model_file.with_suffix("")
    is_own = model_file.suffix == ".meta" or _is_checkpoint(stem)
    for prefix in [stem] * is_own + [Path(f"{stem}.ckpt")]:
        if found := open_checkpoint(prefix, limits):
            return found
    others = _prefixes_in(model_file.parent)
    return open_checkpoint(others[0], limits) if len(others) == 1 else None


def _is_checkpoint(prefix: Path) -> bool:
    files = [prefix, Path(f"{prefix}.index"), *prefix.parent.glob(f"{glob.escape(prefix.name)}-00000-of-?????")]
    return any(kind_of(file) is Kind.CHECKPOINT for file in files)


def _prefixes_in(folder: Path) -> list[Path]:
    """The checkpoints in a folder; only the latest, if the folder says which that is."""
    state = folder / "checkpoint"
    latest = latest_checkpoint(state) if state.is_file() else None
    if latest is not None and _is_checkpoint(latest):
        return [latest]
    likely = {checkpoint_prefix(file) for file in folder.iterdir() if _LIKELY_NAME.search(file.name)}
    return sorted(filter(_is_checkpoint, likely))


def restore(model: Model, checkpoint: Checkpoint, restore_op: str = "") -> dict[str, Variable]:
    """The value of each variable that the checkpoint holds. The saver, not the name, decides its key."""
    graph = model.graph
    savers = [node for node in graph.nodes if node.name == restore_op]
    savers = savers or [node for node in graph.nodes if node.name.endswith("/restore_all")]
    places: dict[Node, list[Place]] = {node: [] for node in variable_nodes(graph)}
    for saver in savers:
        steps = graph.ancestors([saver])
        for value, place in _restored([node for node in graph.nodes if node in steps], model.functions):
            places.get(value.node, []).append(place)
    variables = {}
    for node, candidates in places.items():
        candidates += [Place(node.name), Place(str(node.attrs.get("shared_name")))]
        if saved := [place for place in candidates if place.key in checkpoint.types]:
            variables[node.name] = _variable(node, checkpoint, saved[0])
    return variables


def _restored(nodes: list[Node], functions: Mapping[str, Graph], depth: int = 0) -> Iterator[tuple[Value, Place]]:
    for node in nodes:
        if node.op in _ASSIGNMENTS and len(node.inputs) == 2 and (place := place_of(source_of(node.inputs[1]))):
            yield source_of(node.inputs[0]), place
        elif node.op in CALLS and isinstance(name := node.attrs.get("f"), str) and name in functions and depth < 2:
            arguments = dict(zip(functions[name].inputs, node.inputs))
            for value, place in _restored(functions[name].nodes, functions, depth + 1):
                if value in arguments:
                    yield arguments[value], place


def source_of(value: Value) -> Value:
    while value.node.op == "tf.Identity" and value.node.inputs:
        value = value.node.inputs[0]
    return value


def place_of(value: Value) -> Place | None:
    if value.node.op not in _RESTORES or len(value.node.inputs) < 2:
        return None
    columns = [source_of(operand).const for operand in value.node.inputs[1:3]]
    texts = [column.flat[value.index] for column in columns if column is not None and column.size > value.index]
    if len(texts) < len(columns) or not all(isinstance(text, bytes) for text in texts):
        return None
    return Place(*(text.decode(errors="replace") for text in texts))


def _variable(node: Node, checkpoint: Checkpoint, place: Place) -> Variable:
    saved, array = checkpoint.types[place.key], checkpoint.tensor(place.key)
    if array is not None and place.part:
        array = _sliced(array, place)
        saved = saved.with_shape(array.shape)
    shape = node.attrs.get("shape")
    # On the oldest Variable op an empty shape may also mean an unknown one.
    is_open = not isinstance(shape, tuple) or (node.op == "tf.Variable" and not shape)
    declared = Type(node.attrs.get("dtype", saved.dtype), None if is_open else shape)
    if declared.refine(saved) != saved:
        raise ModelError(
            f"the variable '{node.name}' is {declared}, but in the checkpoint {checkpoint.prefix.name} it is {saved}: "
            "the two are not from the same model. Give the right one with --checkpoint"
        )
    return Variable(saved, array)


def _sliced(array: Array, place: Place) -> Array:
    def extent(text: str) -> slice:
        start, length = (0, sys.maxsize) if text == "-" else map(int, text.split(","))
        return slice(start, start + length)

    try:
        return array[tuple(map(extent, place.part.split()[-1].split(":")))]
    except (ValueError, IndexError) as error:
        raise ModelError(f"the saver asks for a senseless slice of '{place.key}': {place.part!r}") from error
