"""Registers the hub op set, which is TensorFlow's."""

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
