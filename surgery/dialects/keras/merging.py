"""The layers that join several tensors."""

from __future__ import annotations

from functools import reduce

from ...errors import Decline
from ...ir import Value
from .describe import Call, Mask, Masking, layer

_OPS = {
    "Add": "tf.Add", "Average": "tf.Add", "Subtract": "tf.Sub", "Multiply": "tf.Mul", "Maximum": "tf.Maximum",
    "Minimum": "tf.Minimum",
}  # fmt: skip


def _masks(call: Call) -> list[Masking]:
    return [call.scope.masks.get(x, Mask.DROPPED) for x in call.inputs]


def _joined_mask(call: Call) -> Masking:
    """Keras 2 keeps a step only if every mask does. Keras 3 has changed its mind on masks that differ."""
    masks = list(dict.fromkeys(_masks(call)))
    present = [mask for mask in masks if isinstance(mask, Value)]
    if Mask.STRIPPED in masks:
        return Mask.UNCERTAIN if call.layer.kind == "Concatenate" else Mask.DROPPED
    if len(masks) == 1:
        return masks[0]
    if call.is_keras_3 or Mask.UNCERTAIN in masks:
        return Mask.UNCERTAIN
    return reduce(lambda first, second: call.b.op("tf.LogicalAnd", first, second), present)


@layer(" ".join(_OPS), mask=None)
def _elementwise(call: Call) -> Value:
    b, op = call.b, _OPS[call.layer.kind]
    if call.is_keras_3 and op not in ("tf.Add", "tf.Sub") and set(_masks(call)) != {Mask.DROPPED}:
        raise Decline("Keras 3's releases disagree on what it makes of masked values")
    rank, terms = max(x.static_rank() for x in call.inputs), []
    for x in call.inputs:
        for _ in range(rank - x.static_rank()):
            x = b.op("tf.ExpandDims", x, 1)  # Keras lines the batches up, and then the last axes
        terms.append(b.cast(x, call.dtype))
    result = reduce(lambda first, second: b.op(op, first, second), terms)
    return call.masked(
        b.op("tf.Mul", result, 1 / len(terms)) if call.layer.kind == "Average" else result, _joined_mask(call)
    )


@layer("Concatenate", mask=None)
def _concatenate(call: Call) -> Value:
    b, axis, parts = call.b, call.get("axis", -1), call.inputs
    parts = parts if len({x.dtype for x in parts}) == 1 else [b.cast(x, call.dtype) for x in parts]
    mask, is_last = _joined_mask(call), axis in (-1, parts[0].static_rank() - 1)
    return call.masked(b.op("tf.ConcatV2", *parts, axis), mask if is_last or mask is Mask.DROPPED else Mask.UNCERTAIN)


@layer("Dot")
def _dot(call: Call) -> Value:
    b, operands, words = call.b, [], []
    for x, axis, own in zip(call.inputs, call.each("axes", 2), ("cdefg", "hijkl"), strict=True):
        x, axis = b.cast(x, call.dtype), axis % x.static_rank()
        operands.append(b.op("nn.L2Normalize", x, axis=axis) if call.get("normalize") else x)
        words.append("".join("b" if at == 0 else "z" if at == axis else own[at] for at in range(x.static_rank())))
    kept = (words[0] + words[1][1:]).replace("z", "")
    result = b.op("tf.Einsum", *operands, equation=f"{words[0]},{words[1]}->{kept}")
    return b.op("tf.ExpandDims", result, 1) if len(kept) == 1 else result
