"""Reads a model's configuration, in the form of any release, into a tree of layers. Nothing in it is run."""

from __future__ import annotations

from typing import Any

from ...errors import Blocker, ModelError, Refusal
from ...ir import find_spec
from ...limits import Limits
from .describe import KINDS, KerasLayer, Weight

_MODELS = ("Sequential", "Functional", "Model")


def parse_layer(entry: dict[str, Any], limits: Limits, depth: int = 0) -> KerasLayer:
    """A model or a layer. All the layers that cannot be read are refused at once."""
    if depth > limits.nesting_depth:
        raise ModelError(f"its models are nested too deeply; {limits.describe('nesting_depth')}")
    kind, config = entry["class_name"].rpartition(">")[2], entry["config"]
    config = {"layers": config} if isinstance(config, list) else config  # a Sequential before Keras 2.2.3
    found = KerasLayer(
        kind, str(entry.get("name") or config.get("name") or kind), config, entry.get("inbound_nodes", [])
    )
    module = entry.get("module") or "keras"
    found.is_operation = ".ops" in module and module.startswith("keras")
    found.is_model = kind in _MODELS or {"layers", "input_layers"} <= config.keys()
    if found.is_model:
        parts = [parse_layer(item, limits, depth + 1) for item in config["layers"]]
        found.parts = {part.name: part for part in parts}
        if len(found.parts) < len(parts):
            raise ModelError(f"two layers of '{found.name}' have one name")
    elif is_keras_own(entry) and kind in KINDS and not found.is_operation:
        found.wanted = KINDS[kind].wanted(config)
        found.parts = {name: parse_layer(item, limits, depth + 1) for name, item in _wrapped(kind, config).items()}
    elif not found.is_operation and kind != "InputLayer":
        found.kind = f"keras.{found.name if kind == 'Lambda' else kind}"
        spec = find_spec(found.kind)
        found.wanted = [Weight(operand.name) for operand in spec.operands if operand.name[:2] == "w_"] if spec else ()
        found.config = {**config, "class_name": kind}
    if depth == 0:
        _refuse_code(found)
    return found


def is_keras_own(entry: dict[str, Any]) -> bool:
    """False for a user's class that has the name of one of Keras's."""
    module = entry.get("module", "keras") or ""
    return ">" not in entry["class_name"] and module.partition(".")[0] in ("keras", "tf_keras", "tensorflow")


def _wrapped(kind: str, config: dict[str, Any]) -> dict[str, Any]:
    if kind == "Bidirectional":
        forward = config["layer"]
        turned = {**forward["config"], "go_backwards": not forward["config"].get("go_backwards")}
        return {
            "forward_layer": forward,
            "backward_layer": config.get("backward_layer") or {**forward, "config": turned},
        }
    return {name: config[name] for name in ("layer", "cell") if name in config}


def _refuse_code(model: KerasLayer) -> None:
    unknown: dict[tuple[str, str], list[str]] = {}
    for layer in model.walk():
        if layer.kind.startswith("keras.") and find_spec(layer.kind) is None:
            unknown.setdefault((layer.config["class_name"], layer.kind), []).append(layer.name)
    blockers = [
        Blocker(
            class_name,
            tuple(names),
            "it is Python code, or a layer that surgery does not know; code in a model is never run",
            advice=f"define it in a file of your own with @composite({kind!r}, ...), and add --plugin FILE.py",
        )
        for (class_name, kind), names in unknown.items()
    ]
    if blockers:
        raise Refusal("The model has layers that cannot be read.", blockers)
