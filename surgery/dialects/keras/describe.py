"""What a Keras layer is to us, and how each kind of layer is described."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from ...errors import Decline
from ...ir import Array, Builder, Value

Release = tuple[int, ...]
WRAPPERS_DROP_MASKS = (3, 16)  # from this release on, recurrent layers and TimeDistributed pass no mask on


class Weight(NamedTuple):
    """`name` may start with the part of the layer that holds it, as in "cell/kernel"."""

    name: str
    is_trainable: bool = True


@dataclass(eq=False)
class KerasLayer:
    """One entry of a model's configuration. `parts` are the layers that it wraps, or a model's own, by name."""

    kind: str
    name: str
    config: dict[str, Any]
    calls: list[Any] = field(default_factory=list)
    parts: dict[str, KerasLayer] = field(default_factory=dict)
    wanted: Sequence[Weight] = ()
    weights: dict[str, Array] = field(default_factory=dict)
    is_operation: bool = False
    is_model: bool = False

    def walk(self) -> Iterator[KerasLayer]:
        yield self
        for part in self.parts.values():
            yield from part.walk()


class Mask(Enum):
    """What a layer does with the mask that marks its input's padding."""

    KEPT = auto()
    DROPPED = auto()
    UNCERTAIN = auto()  # releases differ, so a later layer that would read it is refused
    STRIPPED = auto()  # taken off a tensor by a layer that read it: other readers are refused, and a merge has none


Masking = Value | Mask  # a tensor's mask; `Mask.DROPPED` if it has none


@dataclass
class Scope:
    """What the layers of one model share while it is built. `apply(layer, args, kwargs)` builds any layer."""

    b: Builder
    release: Release
    apply: Callable[[KerasLayer, list[Any], dict[str, Any]], Any]
    masks: dict[Value, Masking] = field(default_factory=dict)
    already_read: set[Value] = field(default_factory=set)


class Call:
    """One use of a layer. It notes which options are read, so that one which we do not know cannot pass unseen."""

    def __init__(self, scope: Scope, layer: KerasLayer, args: list[Any], kwargs: dict[str, Any]) -> None:
        self.scope, self.layer, self.args, self.b = scope, layer, args, scope.b
        self.options = {**layer.config, **kwargs}
        self.read: set[str] = set()
        policy = layer.config.get("dtype")
        name = policy.get("config", {}).get("name") if isinstance(policy, dict) else policy
        if isinstance(name, str) and "_from_" in name:
            raise Decline(f"its weights are quantized by Keras ({name}); use the file from before that")
        self.dtype = "float64" if name == "float64" else "float32"

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return default if self.options.get(name) is None else self.options[name]

    def __getitem__(self, name: str) -> Any:
        if self.get(name) is None:
            raise Decline(f"its configuration has no '{name}'")
        return self.options[name]

    def each(self, name: str, count: int, default: Any = None) -> list[Any]:
        """An option that is given once, or once for each of `count` axes."""
        given = self[name] if default is None else self.get(name, default)
        values = list(given) if isinstance(given, list | tuple) else [given] * count
        if len(values) != count:
            raise Decline(f"its '{name}' has {len(values)} entries, not {count}")
        return values

    @property
    def is_keras_3(self) -> bool:
        return self.scope.release >= (3,)

    @property
    def inputs(self) -> list[Value]:
        return tensors_in(self.args)

    @property
    def x(self) -> Value:
        """The first input, in the type that the layer computes in."""
        return self.b.cast(self.inputs[0], self.dtype)

    def weight(self, name: str) -> Value:
        return self.b.const(self.layer.weights[name].astype(self.dtype, copy=False))

    def biased(self, x: Value, name: str = "bias") -> Value:
        if name not in self.layer.weights:
            return x
        return self.b.op("tf.BiasAdd" if self.layer.weights[name].ndim == 1 else "tf.Add", x, self.weight(name))

    def mask_of(self, x: Value, keyword: str = "mask", position: int = 0) -> Value | None:
        """The mask that the layer is given for an input, by name or with the tensor."""
        given = self.get(keyword)
        mask = (given[position] if isinstance(given, list) else given) or self.scope.masks.get(x)
        if mask in (Mask.UNCERTAIN, Mask.STRIPPED):
            raise Decline("Keras's releases disagree on whether the padding mask of its input reaches it")
        return self.b.cast(mask, "bool") if isinstance(mask, Value) else None

    def masked(self, x: Value, mask: Masking | None) -> Value:
        """`x` with a mask of its own."""
        x = self.b.op("tf.Identity", x)
        self.scope.masks[x] = mask or Mask.DROPPED
        return x


def tensors_in(structure: Any) -> list[Value]:
    if isinstance(structure, dict):
        structure = list(structure.values())
    if isinstance(structure, list | tuple):
        return [value for item in structure for value in tensors_in(item)]
    return [structure] if isinstance(structure, Value) else []


Build = Callable[[Call], Any]


class LayerKind(NamedTuple):
    build: Build
    weights: str
    mask: Mask | None
    ignored: frozenset[str]

    def wanted(self, config: dict[str, Any]) -> list[Weight]:
        found = []
        for word in self.weights.split():
            name, _, condition = word.lstrip("!").partition(":")
            option, is_choice, choice = condition.partition("=")
            if not option or (config.get(option) == (choice or None) if is_choice else config.get(option, True)):
                found.append(Weight(name, not word.startswith("!")))
        return found


KINDS: dict[str, LayerKind] = {}


def layer(
    names: str, weights: str = "", mask: Mask | None = Mask.DROPPED, ignores: str = ""
) -> Callable[[Build], Build]:
    """Describe the layers of these class names by the decorated function.

    `weights` lists them in Keras's order: `bias:use_bias` is there only if that option is set, `w:mode=concat` if it
    has that value and `w:mean=` if it has none. `!` marks one that is never trained.
    `mask` is None if the function sets masks itself. It `ignores` options that change no result.
    """

    def describe(build: Build) -> Build:
        KINDS.update(dict.fromkeys(names.split(), LayerKind(build, weights, mask, frozenset(ignores.split()))))
        return build

    return describe
