"""Connects a model's layers, as its configuration says, into one graph."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from ...errors import Blocker, Decline, ModelError, Refusal
from ...ir import Builder, Graph, Model, Type, Value, Variable, add_staged, live_nodes
from ...ir.inference import MALFORMED
from .describe import KINDS, Call, KerasLayer, Mask, Release, Scope, tensors_in
from .operations import apply_operation

# Options that act only in training, or that only say how the weights were made.
_HARMLESS = ("name", "trainable", "dtype", "seed", "autocast", "mask", "build_config", "input_shape", "batch_shape")
_HARMLESS_ENDINGS = (
    "initializer",
    "regularizer",
    "constraint",
    "dropout",
    "_input_shape",
    "use_bias",
    "implementation",
)


class _NotYet(KeyError):
    """A layer's input has not been built yet."""


def build_model(model: KerasLayer, release: Release) -> Model:
    """The graph of a model whose layers have their weights. Ports are named as its inputs and its output layers."""
    graph, wiring = Graph(model.name), _Wiring(release)
    inputs = [graph.add_input(name, type) for name, type in _input_types(model)]
    named = list(wiring.run(model, inputs))
    outputs = [value for _, value in named]
    add_staged(graph, live_nodes(wiring.scope.b.nodes, outputs))
    names: list[str] = []
    for name, _ in named:
        names.append(next(own for n in count() if (own := f"{name}_{n}" if n else name) not in names))
    graph.set_outputs(outputs, names)
    return Model("keras", [graph], variables=wiring.variables)


def _input_types(model: KerasLayer) -> Iterator[tuple[str, Type]]:
    layers = list(model.parts.values())
    for layer in [model.parts[name] for name, *_ in _places(model.config.get("input_layers"))] or layers[:1]:
        shape = layer.config.get("batch_shape") or layer.config.get("batch_input_shape")
        shape = shape or model.config.get("build_input_shape")
        if not shape and layer.is_model:
            yield from ((f"{layer.name}_input", type) for _, type in _input_types(layer))
            continue
        if layer.config.get("sparse") or layer.config.get("ragged"):
            raise Refusal(f"the input '{layer.name}' is sparse or ragged, and only plain tensors can be read")
        if not shape:
            raise ModelError(
                "it does not say what shape its input has. Call the model once in Keras, and save it again"
            )
        dtype = layer.config.get("dtype") if layer.kind == "InputLayer" else None
        sizes = tuple(None if size is None else range(size + 1)[size] for size in _decoded(shape, {}))
        yield layer.name + "_input" * (layer.kind != "InputLayer"), Type(np.dtype(dtype or "float32").name, sizes)


def _is_place(item: Any) -> bool:
    """A tensor is named by its layer, which call of that layer made it, and which of the call's results it is."""
    return isinstance(item, list) and len(item) in (3, 4) and [type(part) for part in item[:3]] == [str, int, int]


def _places(structure: Any) -> list[list[Any]]:
    """Keras lists the entries of a dict by their keys."""
    if _is_place(structure):
        return [structure]
    items = [structure[key] for key in sorted(structure)] if isinstance(structure, dict) else structure or ()
    return [place for item in items for place in _places(item)]


def _decoded(item: Any, results: dict[tuple[str, int], list[Value]], kwargs: dict[str, Any] | None = None) -> Any:
    """An argument as JSON holds it, with tensors, slices and tuples put back. Keras 2 adds `kwargs` to each tensor."""
    if isinstance(item, list) and item[:2] == ["_CONSTANT_VALUE", -1] or _is_place(item):  # noqa: RUF021
        if kwargs is not None and len(item) == 4:
            kwargs.update(_decoded(item[3], results))
        if item[0] == "_CONSTANT_VALUE":
            return _decoded(item[2], results)
        if (item[0], item[1]) not in results:
            raise _NotYet
        return results[item[0], item[1]][item[2]]
    if isinstance(item, list):
        return [_decoded(part, results, kwargs) for part in item]
    if not isinstance(item, dict):
        return item
    config = item.get("config") or item.get("items") or {}
    match item.get("class_name"):
        case "__keras_tensor__":
            return _decoded(config["keras_history"], results)
        case "__tuple__":
            return _decoded(config["value"] if isinstance(config, dict) and config else list(config), results)
        case "TensorShape":
            return list(config)
        case "__numpy__" | "__tensor__":
            return np.array(config["value"], config["dtype"])
        case "__ellipsis__":
            return ...
        case "__slice__":
            item = config
    if item.keys() == {"start", "stop", "step"}:
        return slice(*_decoded([item["start"], item["stop"], item["step"]], results))
    return {key: _decoded(part, results, kwargs) for key, part in item.items()}


class _Wiring:
    def __init__(self, release: Release) -> None:
        self.variables: dict[str, Variable] = {}
        self.scope = Scope(Builder(), release, self.apply)
        self.scope.b.variables = self.variables
        self._names: set[str] = set()

    def run(self, model: KerasLayer, inputs: list[Value]) -> Iterator[tuple[str, Value]]:
        """Each result of a model, with the name of the layer that gives it."""
        layers = [layer for layer in model.parts.values() if layer.kind != "InputLayer"]
        if "input_layers" not in model.config:
            for layer in layers:
                inputs = tensors_in(self.apply(layer, [inputs[0] if len(inputs) == 1 else inputs], {}))
            yield from ((layers[-1].name, value) for value in inputs)
            return
        places = _places(model.config["input_layers"])
        results = {(name, 0): [value] for (name, *_), value in zip(places, inputs, strict=True)}
        pending = [
            (layer, at, call) for layer in layers for at, call in enumerate(layer.calls, self._first_call(layer))
        ]
        while pending:
            waiting = [(layer, at, call) for layer, at, call in pending if not self._try(layer, at, call, results)]
            if len(waiting) == len(pending):
                raise ModelError(f"the layer '{waiting[0][0].name}' reads a tensor that no layer gives")
            pending = waiting
        for name, at, position, *_ in _places(model.config["output_layers"]):
            # Keras 3 counts a nested functional model's own wiring as a call here, and nowhere else.
            is_shifted = self.scope.release >= (3,) and "input_layers" in model.parts[name].config
            yield name, results[name, at - is_shifted][position]

    def _first_call(self, layer: KerasLayer) -> int:
        """Keras 2 counts a nested model's own wiring as its first call, if it knew its input's shape beforehand."""
        first = next(iter(layer.parts.values())).config if layer.is_model and layer.parts else {}
        return int(self.scope.release < (3,) and ("input_layers" in layer.config or "batch_input_shape" in first))

    def _try(self, layer: KerasLayer, at: int, call: Any, results: dict[tuple[str, int], list[Value]]) -> bool:
        kwargs: dict[str, Any] = {}
        try:
            if isinstance(call, dict) and "args" in call:
                args, kwargs = _decoded(call["args"], results), _decoded(call.get("kwargs", {}), results)
            else:
                first = _decoded(call, results, kwargs)
                is_wrapped = isinstance(first, list) and len(first) == 1 and layer.kind != "TFOpLambda"
                args = [first[0] if is_wrapped else first]
        except _NotYet:
            return False
        results[layer.name, at] = tensors_in(self.apply(layer, args, kwargs))
        return True

    def apply(self, layer: KerasLayer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        b = self.scope.b
        first = len(b.nodes)
        try:
            results = self._built(layer, args, kwargs)
        except Decline as decline:
            blocker = Blocker(layer.kind.removeprefix("keras."), (layer.name,), decline.reason)
            raise Refusal("The model has a layer that cannot be read.", [blocker]) from decline
        except (*MALFORMED, AttributeError) as error:
            raise ModelError(
                f"the {layer.kind} '{layer.name}' does not fit its inputs or weights: {error!r}"
            ) from error
        self.scope.already_read.update(tensors_in([args, kwargs]))
        last = {value.node for value in tensors_in(results)}
        for node in (node for node in b.nodes[first:] if not node.name):
            stem = layer.name if node in last else f"{layer.name}/{node.op.rpartition('.')[2]}"
            node.name = next(name for n in count() if (name := f"{stem}_{n}" if n else stem) not in self._names)
            node.source = (node.op, node.name)
            self._names.add(node.name)
        return results

    def _built(self, layer: KerasLayer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if kwargs.pop("training", None):
            raise Decline("it is called with training=True, so it drops values or uses each batch's statistics")
        if layer.is_model:
            if isinstance(args[0], dict) and not isinstance(layer.config.get("input_layers"), dict):
                args = [args[0][name] for name, *_ in _places(layer.config["input_layers"])]
            inputs = tensors_in(dict(sorted(args[0].items())) if isinstance(args[0], dict) else args)
            return [value for _, value in self.run(layer, inputs)]
        call = Call(self.scope, layer, args, kwargs)
        call.options = {**_decoded(layer.config, {}), **kwargs} if layer.kind != "TensorFlowOpLayer" else call.options
        if layer.kind.startswith("keras."):
            weights = [call.weight(name) for name in layer.weights]
            results = self.scope.b.emit(layer.kind, *call.inputs, *weights, config=call.options)
            return self._with_masks(call, results, Mask.UNCERTAIN)
        if layer.is_operation:
            return self._with_masks(call, apply_operation(call), Mask.DROPPED)
        kind = KINDS[layer.kind]
        results = kind.build(call)
        for name, option in call.options.items():
            is_known = (
                name in call.read or name in kind.ignored or name in _HARMLESS or name.endswith(_HARMLESS_ENDINGS)
            )
            if not is_known and option is not None and option is not False:
                raise Decline(f"its option '{name}' is not understood")
        return results if kind.mask is None else self._with_masks(call, results, kind.mask)

    def _with_masks(self, call: Call, results: Any, treatment: Mask) -> list[Value]:
        entering = [self.scope.masks.get(x, Mask.DROPPED) for x in call.inputs]
        is_masked = any(mask is not Mask.DROPPED for mask in entering)
        mask = (entering[0] if treatment is Mask.KEPT else treatment) if is_masked else None
        return [call.masked(value, mask) for value in tensors_in(results)]
