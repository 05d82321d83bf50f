"""Repair a trained model that its runtime refuses."""

from . import ops as ops  # names the modules that describe each dialect
from .errors import SurgeryError

__all__ = ["SurgeryError"]
