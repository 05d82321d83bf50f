"""Targets: what each runtime accepts."""

from typing import TYPE_CHECKING

from ..formats.tflite.versions import overstates_version
from ..lazy import lazy_names
from . import onnx, opencv
from .loading import format_target, load_target, target_names
from .summary import accepted_ops
from .target import Target

if TYPE_CHECKING:
    from .firmware import resolver_method
else:
    __getattr__ = lazy_names(__name__, {".firmware": ("resolver_method",)})

__all__ = [
    "Target", "accepted_ops", "format_target", "load_target", "onnx", "opencv", "overstates_version",
    "resolver_method", "target_names",
]  # fmt: skip
