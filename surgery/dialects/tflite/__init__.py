"""TFLite's builtins, to and from the hub."""

from .lowering import lower

__all__ = ["lower"]
