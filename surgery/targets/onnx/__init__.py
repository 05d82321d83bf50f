"""Targets for ONNX files, and what passes need to know of ONNX's ops. Importing this does not import `onnx`."""

from __future__ import annotations

from ...dialects.onnx.names import CAPTURES, OPSET, domain_and_type
from ...dialects.onnx.schemas import argument, own_schema, spelt, typed_values
from ...dialects.onnx.versions import is_spelt_alike, respelt
from ...formats.onnx import declared_dtype, is_declared_without_shape, lowest_ir_version, standard_body
from ..definition import OLDEST_OPSET
from .target import OnnxTarget

__all__ = [
    "CAPTURES", "OLDEST_OPSET", "OPSET", "OnnxTarget", "argument", "declared_dtype", "domain_and_type",
    "is_declared_without_shape", "is_spelt_alike", "lowest_ir_version", "own_schema", "respelt", "spelt",
    "standard_body", "typed_values",
]  # fmt: skip
