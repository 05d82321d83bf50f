"""Targets: what each runtime accepts."""

from .target import Target

__all__ = ["Target"]
