"""The tests that only targets for ONNX name."""

from __future__ import annotations

import importlib.util

from ...dialects.onnx import FUNCTION, OPSET, domain_and_type
from ...ir import Node
from .registry import check


@check("has no kernel for its types at this opset")
def onnx_runtime_kernel(node: Node) -> bool:
    """The installed ONNX Runtime is asked. A target that names a release or an opset asks for that one instead."""
    from ..onnx.kernels import kernel_complaint

    return kernel_complaint(node) is not None


@check("is not one of ONNX's standard ops")
def standard_onnx(node: Node) -> bool:
    return FUNCTION in node.attrs or (OPSET in node.attrs and bool(domain_and_type(node.op)[0]))


@check("is left to tf2onnx, which needs the 'tensorflow' extra and takes no bfloat16 or complex numbers")
def tf2onnx_types(node: Node) -> bool:
    if not node.op.startswith("tf."):
        return False
    is_odd = any(value.dtype in ("bfloat16", "complex64", "complex128") for value in (*node.inputs, *node.outputs))
    return is_odd or not all(map(importlib.util.find_spec, ("tensorflow", "tf2onnx")))


@check("is converted only across space, not across channels")
def spatial_pool(node: Node) -> bool:
    channel = 1 if node["data_format"].startswith("NC") else -1
    return any(node[name][axis] != 1 for name in ("ksize", "strides") for axis in (0, channel))
