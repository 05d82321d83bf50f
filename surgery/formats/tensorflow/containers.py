"""What a GraphDef comes in: a file of its own, a .meta file or a SavedModel, with the checkpoint that goes with it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import ModelError
from ...ir import Model
from ...limits import Limits
from .. import wire
from ..sniffing import Kind, text_head
from .reader import damage_named, read_graph_def
from .restoring import checkpoint_beside, given_checkpoint, restore, variable_nodes
from .saved_model import apply_signatures
from .schema import parse
from .signatures import from_op_def, op_signature

if TYPE_CHECKING:
    from .checkpoints import Checkpoint

_MESSAGES = {Kind.GRAPH_DEF: "GraphDef", Kind.META_GRAPH: "MetaGraphDef", Kind.SAVED_MODEL: "SavedModel"}
_META_GRAPHS, _GRAPH_DEF = 2, 2


def read(
    data: memoryview, kind: Kind, *, label: str, path: Path | None, checkpoint: Path | None, limits: Limits
) -> Model:
    """`path` is where the file lies, if anywhere, and `label` what to call it."""
    size, is_text = len(data), text_head(data) is not None
    if is_text:
        from .text import to_binary

        data = to_binary(data, _MESSAGES[kind], label)
    with damage_named(label):
        model, meta = (
            (read_graph_def(data, limits), parse("MetaGraphDef", b""))
            if kind is Kind.GRAPH_DEF
            else _read_meta_graph(data, kind, limits)
        )
    model.file_size = size
    is_tf2 = meta.HasField("object_graph_def")
    if kind is Kind.SAVED_MODEL:
        model.container = "TF2 SavedModel" if is_tf2 else "TF1 SavedModel"
    elif is_text:
        model.container += " (text)"
    weights = None if checkpoint is None else given_checkpoint(checkpoint, limits)
    if variable_nodes(model.graph):
        if kind is Kind.SAVED_MODEL and weights is None:
            weights = _saved_variables(path, label, limits, is_required=bool(meta.saver_def.restore_op_name))
        elif weights is None and path is not None:
            weights = checkpoint_beside(path, limits)
        if weights is not None:
            _restore(model, weights, meta.saver_def.restore_op_name, is_given=checkpoint is not None)
        if model.variables and weights is not None and kind is not Kind.SAVED_MODEL:
            model.container += f" with checkpoint {weights.prefix.name}"
    if kind is Kind.SAVED_MODEL:
        apply_signatures(model, meta.signature_def, is_tf2)
    return model


def _read_meta_graph(data: memoryview, kind: Kind, limits: Limits) -> tuple[Model, Any]:
    """The model, and the rest of its MetaGraphDef. Of several, the one for serving on a CPU is read."""
    parts = [
        wire.split(meta, _GRAPH_DEF)
        for meta in (wire.payloads(data, _META_GRAPHS) if kind is Kind.SAVED_MODEL else [data])
    ]
    candidates = [(graphs[-1], parse("MetaGraphDef", rest)) for graphs, rest in parts if graphs]
    if not candidates:
        raise wire.Truncated("it holds no graph")
    graph_def, meta = min(candidates, key=lambda pair: ("serve" not in (tags := pair[1].meta_info_def.tags), len(tags)))
    info = meta.meta_info_def
    extra_ops = {op.name: from_op_def(op) for op in info.stripped_op_list.op if op_signature(op.name) is None}
    model = read_graph_def(graph_def, limits, extra_ops)
    model.container = "MetaGraph"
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
