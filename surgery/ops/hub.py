"""Registers the hub op set, which is TensorFlow's."""

from . import activations, elementwise, indexing, joining, padding, reductions, shapes, slicing  # noqa: F401
