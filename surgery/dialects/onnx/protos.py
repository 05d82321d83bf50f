"""ONNX's tensors, types and attributes as ours, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, TypeProto, helper, numpy_helper

from ...ir import FLOATS, INTEGERS, UNKNOWN, Array, Type, numpy_dtype
from .names import NOTES

_DTYPES = {
    code: "string" if code == TensorProto.STRING else np.dtype(helper.tensor_dtype_to_np_dtype(code)).name
    for code in helper.get_all_tensor_dtypes()
}
_CODES = {name: code for code, name in _DTYPES.items()}
_NAMED = {f"tensor({TensorProto.DataType.Name(code).lower()})": name for code, name in _DTYPES.items()}

# The element types whose arithmetic NumPy does as ONNX does.
COMPUTABLE = (FLOATS - {"bfloat16"}) | INTEGERS | {"bool"}


def dtype_of(code: int) -> str:
    return _DTYPES.get(code, "unknown")


def dtype_named(name: str) -> str:
    """The element type that a schema calls "tensor(float)". Sequences, maps and optionals are "variant"."""
    return _NAMED.get(name, "variant")


def code_of(dtype: str) -> int:
    return _CODES.get(dtype, TensorProto.UNDEFINED)


def array_of(tensor: TensorProto, external: memoryview | None = None) -> Array:
    """A tensor's contents, or a view of its `external` data. Strings are bytes, as in the other formats."""
    if any(size < 0 for size in tensor.dims):
        raise ValueError("a size is negative")
    if external is not None:
        return np.frombuffer(external, dtype_of(tensor.data_type)).reshape(tuple(tensor.dims))
    if tensor.data_type == TensorProto.STRING:
        return np.array(list(tensor.string_data), object).reshape(tuple(tensor.dims))
    return np.asarray(numpy_helper.to_array(tensor), numpy_dtype(dtype_of(tensor.data_type)))


def tensor_of(array: Array, dtype: str, name: str = "") -> TensorProto:
    if dtype != "string":
        array = np.asarray(array, helper.tensor_dtype_to_np_dtype(code_of(dtype)))
    return numpy_helper.from_array(array, name)


def type_of(proto: TypeProto) -> Type:
    """Sequences, maps and optionals are opaque to us."""
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return Type("variant") if kind else UNKNOWN
    tensor = proto.tensor_type
    sizes = (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim)
    return Type(dtype_of(tensor.elem_type), tuple(sizes) if tensor.HasField("shape") else None)


def type_proto(type: Type) -> TypeProto:
    return helper.make_tensor_type_proto(code_of(type.dtype), type.shape)


def attribute_value(attribute: AttributeProto) -> Any:
    """Numbers, text, arrays and lists of them. Any other kind stays the message that it is."""
    if attribute.type == AttributeProto.TENSOR:
        return array_of(attribute.t)
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="surrogateescape")
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="surrogateescape") for text in attribute.strings]
    if attribute.type in (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS):
        return helper.get_attribute_value(attribute)
    return attribute


def attribute_protos(attrs: Mapping[str, Any]) -> list[AttributeProto]:
    return [_attribute_proto(name, value) for name, value in attrs.items() if name not in NOTES]


def _attribute_proto(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, list | tuple) and not value:
        return AttributeProto(name=name, type=AttributeProto.INTS)
    return helper.make_attribute(name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value)
