"""Random ops. They have types but no kernel, since no other program draws TensorFlow's numbers."""

from __future__ import annotations

from ..ir import Node, Type
from .declare import impure
from .sizes import first_operand_type, given_shape, known_int, shape_of_rank


def _infer_floats(node: Node) -> Type:
    return Type(node.get("dtype", "float32"), given_shape(node.inputs[0]))


def _infer_integers(node: Node) -> Type:
    return Type(node.inputs[-1].dtype, given_shape(node.inputs[0]))


def _infer_multinomial(node: Node) -> Type:
    return Type(node.get("output_dtype", "int64"), (shape_of_rank(node.inputs[0], 2)[0], known_int(node.inputs[1])))


impure("RandomUniform RandomStandardNormal TruncatedNormal", "shape:index", _infer_floats)
impure("StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal", "shape:index seed:index", _infer_floats)
impure(
    "StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2",
    "shape:index key:index counter:index alg:index",
    _infer_floats,
)
impure("RandomUniformInt", "shape:index minval maxval", _infer_integers)
impure("RandomShuffle", "value", first_operand_type)
impure("Multinomial", "logits num_samples:index", _infer_multinomial)
