"""Optional values, in which a differentiated branch hands on what only one side computes."""

from __future__ import annotations

import numpy as np

from ..ir import Array, Node, Type
from .declare import primitive


def _infer_optional(node: Node) -> Type:
    return Type("variant", ())


@primitive("tf.OptionalNone", "", _infer_optional)
@primitive("tf.OptionalFromValue", "*components", _infer_optional)
def _wrap(node: Node, *components: Array) -> Array:
    box = np.empty((), object)
    box[()] = components
    return box


@primitive("tf.OptionalHasValue", "optional", lambda node: Type("bool", ()))
def _has_value(node: Node, box: Array) -> Array:
    return np.array(len(box.item()) > 0)


def _infer_components(node: Node) -> list[Type]:
    return [Type(dtype, shape) for dtype, shape in zip(node["output_types"], node["output_shapes"], strict=True)]


@primitive("tf.OptionalGetValue", "optional", _infer_components)
def _get_value(node: Node, box: Array) -> list[Array]:
    if not box.item():
        raise ValueError("the optional has no value")
    return list(box.item())
