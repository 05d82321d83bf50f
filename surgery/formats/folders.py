"""Finds the file that holds the graph, given a folder or another part of the same model."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..errors import ModelError, did_you_mean
from .files import decode_text, map_file
from .sniffing import MODELS, Kind, NotAModel, sniff

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
ONLY_WEIGHTS = (
    "is part of a checkpoint, which holds weights but no graph. "
    "Give the graph (.meta, .pb or .pbtxt), and this with --checkpoint"
)
_CHECKPOINT_PART = re.compile(r"(\.index|\.meta|\.data-\d{5}-of-\d{5}|-[\d?]{5}-of-\d{5})$")
_LISTED = 12


def checkpoint_prefix(path: Path) -> Path:
    """The name that the files of one checkpoint share, given any of them."""
    return path.parent / _CHECKPOINT_PART.sub("", path.name)


def latest_checkpoint(state_file: Path) -> Path | None:
    """The prefix that a `checkpoint` file names. It is often a path on another machine, so only its end counts."""
    named = re.search(r'(?m)^\s*model_checkpoint_path\s*:\s*"(.*)"', decode_text(map_file(state_file)))
    return None if named is None else checkpoint_prefix(state_file.parent / re.split(r"[/\\]", named[1])[-1])


def kind_of(file: Path) -> Kind | None:
    try:
        return sniff(map_file(file)) if file.is_file() else None
    except (NotAModel, ModelError):
        return None


def model_file(path: Path, label: str) -> Path:
    """The file to read for `path`."""
    if path.is_dir():
        return _saved_model_in(path) or _saved_model_around(path / "variables") or _only_model_in(path, label)
    kind = kind_of(path)
    prefix = (latest_checkpoint(path) if kind is Kind.CHECKPOINT_STATE else None) or checkpoint_prefix(path)
    is_part = kind in (Kind.CHECKPOINT, Kind.CHECKPOINT_STATE) or (kind is None and ".data-" in path.name)
    if path.exists() and not is_part:
        return path
    meta = Path(f"{prefix}.meta")
    if (is_part or prefix == path) and (graph := meta if meta.is_file() else _saved_model_around(prefix)):
        return graph
    if (is_part and path.exists()) or Path(f"{path}.index").is_file():
        raise ModelError(f"{label} {ONLY_WEIGHTS}")
    neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
    raise ModelError(f"{label} does not exist.{did_you_mean(path.name, neighbours)}")


def _saved_model_in(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file()), None)


def _saved_model_around(prefix: Path) -> Path | None:
    folder = prefix.resolve().parent
    return _saved_model_in(folder.parent) if folder.name == prefix.name == "variables" else None


def _only_model_in(folder: Path, label: str) -> Path:
    models: list[Path] = []
    others: list[Path] = []
    for parent, children, names in os.walk(folder):
        children[:] = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
        if saved_model := _saved_model_in(Path(parent)):
            models.append(saved_model)
            children.clear()
            continue
        for file in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            (models if _is_model(file) else others).append(file)
        if len(models) > _LISTED:
            break
    models = _without_keras_weights(models)
    if len(models) == 1 or (not models and len(others) == 1):
        return (models or others)[0]
    names = [file.relative_to(folder).as_posix() for file in models or others]
    listing = ", ".join(names[:_LISTED]) + (" and more" if len(names) > _LISTED else "")
    if models:
        raise ModelError(f"{label} holds several models: {listing}. Give the one that you mean, unpacked if need be")
    raise ModelError(f"{label} holds no model" + (f", only {listing}" if names else ": it is empty"))


def keras_weights_of(architecture: Path) -> Path | None:
    """The weights that lie beside a Keras model's JSON. An unpacked .keras file calls the JSON config.json."""
    names = [architecture.stem + ending for ending in (".h5", ".weights.h5", ".hdf5", "_weights.h5")]
    names += ["model.weights.h5"] * (architecture.stem == "config")
    return next((file for name in names if (file := architecture.with_name(name)).is_file()), None)


def _without_keras_weights(models: list[Path]) -> list[Path]:
    weights = {keras_weights_of(file) for file in models if kind_of(file) is Kind.KERAS_JSON}
    return [file for file in models if file not in weights]


def _is_model(file: Path) -> bool:
    kind = kind_of(file)
    if kind is not Kind.C_SOURCE:
        return kind in MODELS
    from .c_array import embedded_model

    try:
        return bool(embedded_model(decode_text(map_file(file))))
    except NotAModel:
        return False
