"""Gives ops the ranks at which LiteRT's GPU accelerator reads their axes rightly (see `targets/checks/gpu.py`)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from surgery.ext import Node, Quirk, RuleBuilder, Value, rule

from ..order import Tier

_NAME = "add-leading-axes"
_FULL_RANK = 4


def is_gpu(b: RuleBuilder) -> bool:
    return Quirk.SHADERS in b.target.quirks


def unpacked(x: Value) -> Value:
    """What a DEQUANTIZE makes `x` from; otherwise `x` itself."""
    return x.node.inputs[0] if x.node.op == "tfl.DEQUANTIZE" else x


def _reshaped(b: RuleBuilder, x: Value, shape: Sequence[int]) -> Value:
    """`x` in another shape. Packed weights stay packed."""
    packed = unpacked(x)
    if x.shape == tuple(shape) or packed.const is None:
        return b.reshape(x, shape)
    quant = packed.type.quant
    if quant and quant.per_channel:
        quant = quant._replace(axis=quant.axis + len(shape) - packed.static_rank())
    stored = b.const(packed.const.reshape(shape), packed.type._replace(quant=quant))
    return stored if packed is x else b.emit(x.node.op, stored, types=[x.type.with_shape(shape)])[0]


def _at_rank(b: RuleBuilder, x: Value, rank: int) -> Value:
    return _reshaped(b, x, (1,) * (rank - x.static_rank()) + x.static_shape())


def _rebuilt(node: Node, b: RuleBuilder, added: int, *operands: Any) -> list[Value]:
    """The node's op on other operands, which give each result `added` leading axes."""
    types = [value.type.with_shape((1,) * added + value.static_shape()) for value in node.outputs]
    results = b.emit(node.op, *operands, types=types, **node.attrs)
    return [b.reshape(new, old.static_shape()) for new, old in zip(results, node.outputs)]


def _repeated(b: RuleBuilder, x: Value, shape: Sequence[int]) -> Value:
    multiples = [size // own for size, own in zip(shape, x.static_shape())]
    return x if max(multiples, default=1) == 1 else b.op("tf.Tile", x, multiples)


@rule(_NAME, "tfl.*", quantized=True, priority=Tier.PREPARATION)
def align_operands(node: Node, b: RuleBuilder) -> list[Value] | None:
    """Give an op's operands leading axes of size 1, where the GPU would take another axis for the batch."""
    if not (is_gpu(b) and node.spec and node.spec.elementwise and len(node.inputs) == 2) or node.op == "tfl.PRELU":
        return None
    shape = node.output.static_shape()
    if len(shape) > _FULL_RANK:
        return None
    for added in range(1 + (len(shape) < _FULL_RANK)):
        operands = [
            x if x.const is not None and not x.rank else _at_rank(b, x, len(shape) + added) for x in node.inputs
        ]
        if _is_taken(results := _rebuilt(node, b, added, *operands), node, b):
            return results
    if len(shape) < _FULL_RANK:
        return None
    # Only a computed operand sets the kernel's batch.
    batched = [x if x.const is not None else _repeated(b, x, (shape[0], *x.static_shape()[1:])) for x in operands]
    return None if batched == list(node.inputs) else _rebuilt(node, b, 0, *batched)


def _is_taken(results: Sequence[Value], node: Node, b: RuleBuilder) -> bool:
    built = results[0].node if results[0].node.op == node.op else results[0].node.inputs[0].node
    return b.target.objection(built) is None


@rule(_NAME, "tfl.SELECT_V2", quantized=True, priority=Tier.PREPARATION)
def align_choices(node: Node, b: RuleBuilder) -> list[Value] | None:
    if not is_gpu(b) or len(shape := node.output.static_shape()) > _FULL_RANK:
        return None
    condition, *choices = node.inputs
    whole = [
        b.reshape(x, [1]) if x.type.size == 1 and shape else _repeated(b, _at_rank(b, x, len(shape)), shape)
        for x in choices
    ]
    condition = _at_rank(b, condition, len(shape))
    if all(x.shape != shape for x in (condition, *whole)):
        return None
    return _rebuilt(node, b, 0, condition, *whole)


@rule(_NAME, "tfl.SOFTMAX", "tfl.TOPK_V2", "tfl.PRELU", quantized=True, priority=Tier.PREPARATION)
def vector_to_row(node: Node, b: RuleBuilder) -> list[Value] | None:
    x, *others = node.inputs
    if not is_gpu(b) or x.rank != 1 or node.output.rank != 1:
        return None
    return _rebuilt(node, b, 1, _at_rank(b, x, 2), *others)


@rule(
    _NAME,
    *("tfl.PAD", "tfl.PADV2", "tfl.MIRROR_PAD", "tfl.CUMSUM", "tfl.DYNAMIC_UPDATE_SLICE", "tfl.DEQUANTIZE"),
    quantized=True,
    priority=Tier.PREPARATION,
)
def at_full_rank(node: Node, b: RuleBuilder) -> list[Value] | None:
    x, *others = node.inputs
    if not is_gpu(b) or (added := _FULL_RANK - x.static_rank()) < (node.op != "tfl.CUMSUM"):
        return None
    operands: list[Any] = others
    if node.op == "tfl.CUMSUM":
        operands = [others[0].constant().item() % x.static_rank() + added]
    elif node.op == "tfl.DYNAMIC_UPDATE_SLICE":
        operands = [_at_rank(b, others[0], _FULL_RANK), b.op("tf.ConcatV2", [0] * added, others[1], 0)]
    elif others:
        operands = [np.pad(others[0].constant(), [(added, 0), (0, 0)]), *others[1:]]
    results = _rebuilt(node, b, added, _at_rank(b, x, _FULL_RANK), *operands)
    return results if results[0].const is not None or _is_taken(results, node, b) else None
