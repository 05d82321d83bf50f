"""What a consumer of ONNX files accepts."""

from __future__ import annotations

from ..target import Target


class OnnxTarget(Target):
    """A target for .onnx files."""


class FaithfulOnnx(OnnxTarget):
    """For when the user names no target."""
