"""Keras's layers, built from hub ops. A model is read straight into the hub, so no Keras op outlives reading."""

from . import attention, convolution, core, merging, normalization, operations, recurrent, shapes  # noqa: F401
from .describe import KerasLayer, Release
from .parsing import parse_layer
from .wiring import build_model

__all__ = ["KerasLayer", "Release", "build_model", "parse_layer"]
