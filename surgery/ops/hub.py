"""Registers the hub op set, which is TensorFlow's and a few ops that it lacks."""

from ..ir.traits import give_traits
from . import (  # noqa: F401
    activations,
    audio,
    cells,
    convolution,
    decoding,
    detection,
    einsum,
    elementwise,
    fake_quant,
    images,
    indexing,
    joining,
    matrices,
    maxima,
    neural,
    normalization,
    optionals,
    padding,
    pooling,
    quantization,
    reductions,
    sampling,
    segments,
    shapes,
    signals,
    slicing,
    sparse,
    tables,
)  # fmt: skip
from .traits import SizedByData

for _name in (
    "Where",
    "Unique",
    "ListDiff",
    "DynamicPartition",
    *(f"NonMaxSuppression{v}" for v in ("", "V2", "V3", "V4", "V5")),
):
    give_traits(f"tf.{_name}", SizedByData())
