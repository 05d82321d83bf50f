"""Gives each layer its weights, from either of the two layouts that Keras has used."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count, takewhile

from ...dialects.keras import KerasLayer
from ...errors import ModelError
from .hdf5 import Contents

_Slot = tuple[KerasLayer, str]
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies", "_operations")


def assign_weights(model: KerasLayer, contents: Contents) -> None:
    root = "model_weights" if "model_weights" in contents.groups else ""
    if names := _listed(contents, root, "layer_names"):
        _by_lists(model, contents, root, names)
    else:
        _by_paths(model, contents, "", {})


def _joined(*parts: str) -> str:
    return "/".join(filter(None, parts))


def _listed(contents: Contents, group: str, name: str) -> list[str]:
    """A long list is stored in numbered pieces."""
    attrs = contents.groups.get(group, {})
    keys = [name] if name in attrs else takewhile(attrs.__contains__, (f"{name}{n}" for n in count()))
    return [item for key in keys for item in attrs[key]]


def _by_lists(model: KerasLayer, contents: Contents, root: str, names: list[str]) -> None:
    """In an .h5, each layer of the outermost model lists its weights. As in Keras, only their order counts."""
    stored = {name: paths for name in names if (paths := _listed(contents, _joined(root, name), "weight_names"))}
    layers = [layer for layer in model.parts.values() if any(part.wanted for part in layer.walk())]
    if len(layers) != len(stored):
        raise ModelError(f"its architecture has {len(layers)} layers with weights, but it stores {len(stored)}")
    is_named_alike = stored.keys() == {layer.name for layer in layers}
    for layer, name in zip(layers, [layer.name for layer in layers] if is_named_alike else stored):
        slots = _in_stored_order(layer, stored[name])
        if len(slots) != len(stored[name]):
            raise ModelError(f"the layer '{layer.name}' has {len(slots)} weights, but {len(stored[name])} are stored")
        for (owner, weight), path in zip(slots, stored[name]):
            owner.weights[weight] = contents.arrays[_joined(root, name, path)]


def _in_stored_order(layer: KerasLayer, paths: list[str]) -> list[_Slot]:
    """Trained weights come first. A few releases went layer by layer instead, which only the names can show."""

    def slots(layer: KerasLayer, is_frozen: bool) -> Iterator[tuple[_Slot, bool]]:
        is_frozen = not layer.config.get("trainable", True) or is_frozen
        yield from (((layer, weight.name), is_frozen or not weight.is_trainable) for weight in layer.wanted)
        for part in layer.parts.values():
            yield from slots(part, is_frozen and not layer.is_model)

    def agreement(order: list[_Slot]) -> int:
        return sum(
            f"/{owner.name}/" in f"/{path}" and name.split("/")[-1] in path for (owner, name), path in zip(order, paths)
        )

    by_layer = list(slots(layer, False))
    trained_first = sorted(by_layer, key=lambda pair: pair[1])
    return max([[slot for slot, _ in order] for order in (trained_first, by_layer)], key=agreement)


def _by_paths(layer: KerasLayer, contents: Contents, path: str, earlier: dict[tuple[str, str], KerasLayer]) -> None:
    """In a .keras file, a weight's path is that of the Python attributes which lead to it."""
    parts: dict[str, list[str]] = {}
    for weight in layer.wanted:
        parts.setdefault(weight.name.rpartition("/")[0], []).append(weight.name)
    for part, names in parts.items():
        group = next((own for name in (part, f"_{part}") if (own := _joined(path, name)) in contents.groups), path)
        arrays = [contents.arrays.get(f"{group}/vars/{position}") for position in range(len(names) + 1)]
        if arrays.pop() is not None or any(array is None for array in arrays):
            raise ModelError(f"the weights that are stored for '{layer.name}' are not the {len(names)} that it has")
        layer.weights.update({name: array for name, array in zip(names, arrays) if array is not None})
    for name, part_layer in layer.parts.items() if not layer.is_model else ():
        _by_paths(part_layer, contents, _joined(path, name), earlier)
    for member, place in _members(layer, contents, path) if layer.is_model else ():
        if place in contents.groups:
            _by_paths(member, contents, place, earlier)
            earlier[member.kind, member.name] = member
        elif twin := earlier.get((member.kind, member.name)):  # a layer that two models share is stored once
            member.parts, member.weights = twin.parts, twin.weights
        elif any(part.wanted for part in member.walk()):
            raise ModelError(f"no weights are stored for the layer '{member.name}'")


def _members(model: KerasLayer, contents: Contents, path: str) -> Iterator[tuple[KerasLayer, str]]:
    """A model's layers are stored under their class, and numbered in order. Some releases skipped numbers."""
    folder = next(
        (own for name in _LAYER_LISTS if any(g.startswith(own := _joined(path, name) + "/") for g in contents.groups)),
        "",
    )
    classes: dict[str, list[KerasLayer]] = {}
    for layer in (layer for layer in model.parts.values() if not layer.is_operation):
        classes.setdefault(_snake_case(layer.config.get("class_name", layer.kind)), []).append(layer)
    for name, layers in classes.items():
        pattern = re.compile(re.escape(folder + name) + r"(?:_(\d+))?")
        stored = sorted((int(match[1] or 0), group) for group in contents.groups if (match := pattern.fullmatch(group)))
        numbered = [f"{folder}{name}_{n}".removesuffix("_0") for n in range(len(layers))]
        yield from zip(layers, [group for _, group in stored] if len(stored) == len(layers) else numbered)


def _snake_case(name: str) -> str:
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()
