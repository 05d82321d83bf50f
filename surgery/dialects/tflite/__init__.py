"""TFLite's builtins, to and from the hub."""

from .lowering import lower
from .state import is_streaming

__all__ = ["is_streaming", "lower"]
