"""The tests that only the `onnx` target names."""

from __future__ import annotations

import importlib.util
from functools import cache

from ...dialects.onnx import FUNCTION, OPSET, domain_and_type
from ...errors import Reason
from ...ir import Node
from .registry import check

_FUNCTION_TRAITS = ("has_function", "has_context_dependent_function")


@cache
def _kernel_versions() -> dict[tuple[str, str], list[range]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    versions: dict[tuple[str, str], list[range]] = {}
    for kernel in get_all_opkernel_def():
        first, last = kernel.version_range
        versions.setdefault((kernel.domain, kernel.op_name), []).append(range(first, last + 1))
    return versions


@check(
    Reason(
        "has no kernel at this opset; with --passes and no --target, the model is repaired with it left in", "--passes"
    )
)
def onnx_runtime_kernel(node: Node) -> bool:
    """The installed ONNX Runtime is asked. It also runs every op that ONNX defines as a function of others."""
    if OPSET not in node.attrs or FUNCTION in node.attrs or not importlib.util.find_spec("onnxruntime"):
        return False
    from ...dialects.onnx.reference import find_schema

    schema = find_schema(node.op, node[OPSET])
    if schema and (schema.name == "Constant" or any(getattr(schema, trait) for trait in _FUNCTION_TRAITS)):
        return False
    versions = _kernel_versions().get(domain_and_type(node.op), [])
    return not any(schema is None or schema.since_version in run for run in versions)


@check("is not converted for bfloat16 or complex numbers")
def tf2onnx_types(node: Node) -> bool:
    values = (*node.inputs, *node.outputs) if node.op.startswith("tf.") else ()
    return any(value.dtype in ("bfloat16", "complex64", "complex128") for value in values)


@check("is converted only across space, not across channels")
def spatial_pool(node: Node) -> bool:
    channel = 1 if node["data_format"].startswith("NC") else -1
    return any(node[name][axis] != 1 for name in ("ksize", "strides") for axis in (0, channel))
