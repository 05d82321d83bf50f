"""Keras files: an .h5 of any release, a .keras, or an architecture in JSON with its weights beside it."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ...dialects.keras import build_model, parse_layer
from ...errors import ModelError
from ...ir import Model
from ...ir.inference import MALFORMED
from ...limits import Limits
from ..files import decode_text, map_file
from ..folders import keras_weights_of
from ..sniffing import Kind, NotAModel
from . import hdf5
from .weights import assign_weights

_ONLY_WEIGHTS = (
    "holds weights alone, and no architecture. Save the whole model with model.save(), "
    "or give the JSON from model.to_json() as the model, and this file as --checkpoint"
)


def read(data: memoryview, kind: Kind, path: Path | None, weights: Path | None, limits: Limits) -> Model:
    """`weights` are those that the user names for a JSON. Raises `NotAModel` for a damaged or incomplete file."""
    try:
        is_whole = kind is Kind.KERAS_HDF5
        config, contents, version = _from_hdf5(data, limits) if is_whole else _from_json(data, path, weights, limits)
        layers = parse_layer(config, limits)
        if not layers.is_model:
            raise NotAModel("describes one Keras layer, not a model")
        assign_weights(layers, contents)
        release = tuple(int(number) for number in re.findall(r"\d+", version)[:2]) + (99,) * ("tf" in version)
        if not (2,) <= release < (4,):
            raise NotAModel(f"was saved by Keras {version or 'of an unknown release'}, and only 2 and 3 are understood")
        model = build_model(layers, release)
    except hdf5.Unreadable as error:
        advice = "" if "--max" in str(error) or "links" in str(error) else ". Download or copy it again"
        raise NotAModel(f"is a truncated or damaged HDF5 file ({error}){advice}") from error
    except ModelError as error:
        raise NotAModel(f"is a Keras model that cannot be read: {error}") from error
    except (*MALFORMED, AttributeError, RecursionError) as error:
        raise NotAModel(f"is a damaged Keras model ({error!r})") from error
    model.container, model.producer = "Keras model", f"Keras {version}"
    model.file_size = sum(array.nbytes for array in contents.arrays.values()) * (not is_whole) + len(data)
    return model


def _from_hdf5(data: memoryview, limits: Limits) -> tuple[Any, hdf5.Contents, str]:
    contents = hdf5.read(data, limits.unpacked_bytes)
    attrs = contents.groups[""]
    if "model_config" not in attrs:
        raise NotAModel(_ONLY_WEIGHTS)
    return json.loads(attrs["model_config"]), contents, attrs.get("keras_version", "")


def _from_json(
    data: memoryview, path: Path | None, weights: Path | None, limits: Limits
) -> tuple[Any, hdf5.Contents, str]:
    config, stem = json.loads(decode_text(data)), path.stem if path else "model"
    weights = weights or (keras_weights_of(path) if path else None)
    if weights is None:
        raise NotAModel(
            f"is a Keras architecture without its weights. Put them beside it as {stem}.h5, or give --checkpoint"
        )
    contents = hdf5.read(map_file(weights), limits.unpacked_bytes)
    metadata = weights.with_name("metadata.json")
    about = json.loads(decode_text(map_file(metadata))) if stem == "config" and metadata.is_file() else config
    version = about.get("keras_version") or contents.groups[""].get("keras_version")
    return config, contents, version or ("3" if "module" in config else "")
