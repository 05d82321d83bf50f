"""What a GraphDef comes in: a file of its own, a .meta file or a SavedModel, with the checkpoint that goes with it."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from ...errors import ModelError
from ...ir import Model
from ...limits import Limits
from .. import wire
from ..sniffing import Kind, text_head
from .checkpoints import Checkpoint
from .lookups import fill_tables
from .objects import apply_saved_functions
from .reader import damage_named, read_graph_def
from .restoring import checkpoint_beside, given_checkpoint, restore, variable_nodes
from .saved_model import apply_signatures
from .schema import parse
from .signatures import from_op_def, op_signature

_MESSAGES = {Kind.GRAPH_DEF: "GraphDef", Kind.META_GRAPH: "MetaGraphDef", Kind.SAVED_MODEL: "SavedModel"}
_META_GRAPHS, _GRAPH_DEF = 2, 2


def read(
    data: memoryview, kind: Kind, *, label: str, path: Path | None, checkpoint: Path | None, limits: Limits
) -> Model:
    """`path` is where the file lies, if anywhere, and `label` what to call it."""
    size, is_text, is_saved_model = len(data), text_head(data) is not None, kind is Kind.SAVED_MODEL
    if is_text:
        from .text import to_binary

        data = to_binary(data, _MESSAGES[kind], label)
    with damage_named(label):
        if kind is Kind.GRAPH_DEF:
            model, meta = read_graph_def(data, limits), parse("MetaGraphDef", b"")
        else:
            model, meta = _read_meta_graph(wire.payloads(data, _META_GRAPHS) if is_saved_model else [data], limits)
    is_tf2, restore_op = meta.HasField("object_graph_def"), meta.saver_def.restore_op_name
    model.file_size = size
    model.container = f"TF{2 if is_tf2 else 1} SavedModel" if is_saved_model else _MESSAGES[kind]
    model.container += " as text" * is_text
    weights = None if checkpoint is None else given_checkpoint(checkpoint, limits)
    if variable_nodes(model.graph):
        if is_saved_model:
            weights = weights or _saved_variables(path, label, limits, is_required=bool(restore_op))
        elif path is not None:
            weights = weights or checkpoint_beside(path, limits)
        if weights is not None:
            _restore(model, weights, restore_op, is_given=checkpoint is not None)
            if model.variables and not is_saved_model:
                model.container += f" with checkpoint {weights.prefix.name}"
                model.found_checkpoint = "" if checkpoint else weights.prefix.name

    @cache
    def saved_tables() -> Checkpoint | None:
        """A graph may have no variables, and still have saved its lookup tables."""
        if weights or is_saved_model:
            return weights or _saved_variables(path, label, limits, is_required=True)
        found = checkpoint_beside(path, limits) if path else None
        model.found_checkpoint = found.prefix.name if found else ""
        return found

    fill_tables(model, saved_tables, meta.asset_file_def, path and path.parent, limits)
    if is_saved_model:
        apply_signatures(model, meta.signature_def, is_tf2)
        if not model.signatures:
            with damage_named(label):
                apply_saved_functions(model, meta.object_graph_def, weights)
    return model


def _read_meta_graph(encoded: list[memoryview], limits: Limits) -> tuple[Model, Any]:
    """The model, and the rest of its MetaGraphDef. Of several, the one for serving on a CPU is read."""
    parts = [wire.split(meta, _GRAPH_DEF) for meta in encoded]
    candidates = [(graphs[-1], parse("MetaGraphDef", rest)) for graphs, rest in parts if graphs]
    if not candidates:
        raise wire.Truncated("it holds no graph")

    def unfitness(candidate: tuple[memoryview, Any]) -> tuple[bool, int]:
        tags = candidate[1].meta_info_def.tags
        return "serve" not in tags, len(tags)

    graph_def, meta = min(candidates, key=unfitness)
    info = meta.meta_info_def
    extra_ops = {op.name: from_op_def(op) for op in info.stripped_op_list.op if op_signature(op.name) is None}
    model = read_graph_def(graph_def, limits, extra_ops)
    if info.tensorflow_version:
        model.producer = f"TensorFlow {info.tensorflow_version}"
    return model, meta


def _saved_variables(path: Path | None, label: str, limits: Limits, is_required: bool) -> Checkpoint | None:
    folder = path and path.parent / "variables"
    if folder is not None and folder.is_dir() and any(folder.glob("variables*")):
        return given_checkpoint(folder / "variables", limits)
    if is_required:
        raise ModelError(
            f"{label} is a SavedModel whose weights are missing: "
            "copy its variables folder beside it, or name that folder with --checkpoint"
        )
    return None


def _restore(model: Model, checkpoint: Checkpoint, restore_op: str, is_given: bool) -> None:
    model.variables = restore(model, checkpoint, restore_op)
    if model.variables:
        model.file_size += sum(map(len, checkpoint.files.values()))
    elif is_given:
        wanted, held = variable_nodes(model.graph)[0].name, ", ".join(list(checkpoint.types)[:3])
        raise ModelError(
            f"the checkpoint {checkpoint.prefix.name} holds none of the graph's variables, such as '{wanted}'; "
            f"its own are named like this: {held}"
        )
