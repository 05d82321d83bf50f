"""Registers the hub op set, which is TensorFlow's and a few ops that it lacks."""

from . import (  # noqa: F401
    activations,
    cells,
    convolution,
    einsum,
    elementwise,
    images,
    indexing,
    joining,
    matrices,
    neural,
    normalization,
    optionals,
    padding,
    pooling,
    reductions,
    sampling,
    shapes,
    signals,
    slicing,
    sparse,
)  # fmt: skip
