"""The targets that are made from a number in their name."""

from __future__ import annotations

import re
from typing import Any

from ...errors import UsageError
from .kernels import releases

FAMILIES = ("onnx-N", "onnxruntime-X.Y")
_OPSET = re.compile(r"onnx-([0-9]{1,3})")
_RELEASE = re.compile(r"onnxruntime-([0-9]{1,3})\.([0-9]{1,3})(?:\.[0-9]{1,3})?")


def family_member(name: str) -> dict[str, Any] | None:
    """The contents of the target file that a name stands for; None if it is of no family."""
    if match := _OPSET.fullmatch(name):
        return _opset_target(int(match[1]))
    if match := _RELEASE.fullmatch(name):
        return _release_target(int(match[1]), int(match[2]))
    return None


def _opset_target(opset: int) -> dict[str, Any]:
    """It keeps to the kernels of the oldest release that has the opset, so that every later one runs the file too."""
    oldest = min((minor for minor, newest in releases().items() if newest.opset >= opset), default=max(releases()))
    return {
        "extends": "onnx",
        "description": f"ONNX at opset {opset}: standard ops only, and the lowest IR version",
        "tested": "in ONNX Runtime 1.10 and 1.32",
        "opset": opset,
        "onnxruntime": f"1.{oldest}",
        "limits": {"*": {"checks": "standard_onnx onnx_runtime_kernel tf2onnx_types"}},
    }


def _release_target(major: int, minor: int) -> dict[str, Any]:
    if major != 1 or minor not in releases():
        known = f"1.{min(releases())} to 1.{max(releases())}"
        raise UsageError(
            f"surgery knows ONNX Runtime {known}, not {major}.{minor}. "
            "The target onnx asks the installed release, and onnx-N names an opset"
        )
    return {
        "extends": "onnx",
        "description": f"ONNX Runtime 1.{minor}: its opset, its IR version and its kernels",
        "tested": "in ONNX Runtime 1.10 and 1.32; each release was asked for its kernels",
        "runtime": f"onnxruntime-1.{minor}",
        "onnxruntime": f"1.{minor}",
    }
