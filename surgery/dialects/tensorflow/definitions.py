"""Registers TensorFlow's ops: the hub, then the ops that are defined by it."""

from ...ops import hub, lists  # noqa: F401
from . import dataflow, quantized, spellings  # noqa: F401
