"""The targets that are made from a number in their name."""

from __future__ import annotations

from typing import Any

FAMILIES = ("onnx-N", "onnxruntime-X.Y")


def family_member(name: str) -> dict[str, Any] | None:
    """The contents of the target file that a name stands for; None if it is of no family."""
    return None
