"""The layers that stand for a plain function called on a model's tensors."""

from __future__ import annotations

import base64
import inspect
import re
from collections.abc import Mapping
from typing import Any

from ...errors import Decline
from ...ir import Value, find_spec
from .describe import Call, Mask, layer
from .functions import OF_KERAS, OF_TENSORFLOW, Function

# Elsewhere a name may mean something else: `image.transpose` is not `transpose`.
_PLAIN_MODULES = re.compile(r"^(compat\.v[12]\.)?((math|nn|linalg|dtypes|__operators__)\.)?(?=\w+$)")
_SYNONYMS = {
    "keepdims": "keep", "keep_dims": "keep", "newshape": "shape", "new_shape": "shape", "perm": "axes", "x2": "y",
    "b": "y", "repeats": "multiples", "x_min": "low", "x_max": "high", "clip_value_min": "low", "slice_spec": "key",
    "clip_value_max": "high", "num_or_size_splits": "parts", "indices_or_sections": "parts", "paddings": "pad_width",
    "negative_slope": "alpha", "num_classes": "depth", "interpolation": "method",
}  # fmt: skip


def _called(call: Call, name: str, functions: Mapping[str, Function]) -> Any:
    given = {key: item for key, item in call.options.items() if key not in ("name", "trainable", "function")}
    kwargs = {_SYNONYMS.get(key, key): item for key, item in given.items() if item is not None}
    if name not in ("cast", "one_hot") and not call.layer.is_operation:
        kwargs.pop("dtype", None)  # the layer's own
    if name not in functions:
        raise Decline(f"the function '{name}' is not one that surgery knows")
    try:
        inspect.signature(functions[name]).bind(call.b, *call.args, **kwargs)
    except TypeError as error:
        raise Decline(f"these arguments of '{name}' are not understood: {error}") from error
    return functions[name](call.b, *call.args, **kwargs)


def apply_operation(call: Call) -> Any:
    """A node of `keras.ops`, whose class is named after its function."""
    return _called(call, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", call.layer.kind).lower(), OF_KERAS)


@layer("TFOpLambda SlicingOpLambda", mask=Mask.UNCERTAIN)
def _tensorflow_function(call: Call) -> Any:
    call.read.update(call.options)
    name = call["function"]
    return _called(call, name if name in OF_TENSORFLOW else _PLAIN_MODULES.sub("", name), OF_TENSORFLOW)


def _attribute(stored: dict[str, Any]) -> Any:
    """One attribute of a NodeDef, from protobuf's JSON."""
    kind, item = next(iter((stored or {"list": {}}).items()))
    if kind == "list":
        return [_attribute({inner: part}) for inner, parts in item.items() for part in parts]
    if kind == "type":
        return {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_HALF": "float16"}.get(item, item[3:].lower())
    return base64.b64decode(item).decode() if kind == "s" else int(item) if kind == "i" else item


@layer("TensorFlowOpLayer", mask=Mask.DROPPED)
def _tensorflow_op(call: Call) -> list[Value]:
    """How TensorFlow 2.0 to 2.3 stored a function: as the one op that it ran."""
    node, operands = call["node_def"], list[Any](call.inputs)
    op, attrs = f"tf.{node['op']}", {name: _attribute(item) for name, item in node.get("attr", {}).items()}
    if (spec := find_spec(op)) is None or spec.infer is None or not spec.pure:
        raise Decline(f"the op {node['op']} is not one that surgery knows")
    for position, constant in sorted((int(at), item) for at, item in call.get("constants", {}).items()):
        operands.insert(position, constant)
    return call.b.emit(op, *operands, **attrs)
