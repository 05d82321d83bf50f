"""ONNX Runtime's own attention ops and its rotary embedding, as its CPU kernels compute them."""

from __future__ import annotations

from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from ...errors import Decline
from ...ir import Builder, Node, Value, numpy_dtype
from .attention import by_heads, joined_heads
from .building import as_index, element, joined, plus, refuse_others, reshaped, size_of, sizes_of, sliced, split
from .declare import define
from .quantized import in_float, real

_SETTINGS = "num_heads unidirectional scale mask_filter_value"
_DEFAULTS: dict[str, Any] = {"own_types": True, "unidirectional": 0, "mask_filter_value": -10000.0}


def _unmasked(b: Builder, mask: Value, batch: Value, keys: Value) -> Value:
    """Which keys count. A vector holds where each sequence ends, and if it is twice as long, where each starts."""
    mask = as_index(b, mask)
    if mask.static_rank() > 3:
        raise Decline("its mask can be converted only with up to three axes")
    if mask.rank != 1:
        kept = b.op("tf.ExpandDims", b.op("tf.Greater", mask, 0), 1)
        return kept if mask.rank == 3 else b.op("tf.ExpandDims", kept, 1)

    def bounds(vector: Value, first: Value | int) -> Value:
        return b.op("tf.Reshape", b.op("tf.Slice", vector, b.vector([first]), b.vector([batch])), [-1, 1, 1, 1])

    columns, has_starts = b.op("tf.Range", 0, keys, 1), b.op("tf.Equal", size_of(b, mask, 0), b.op("tf.Mul", batch, 2))
    kept = b.op("tf.Less", columns, bounds(mask, 0))
    if has_starts.const is not None and not has_starts.const:
        return kept
    starts = b.op("tf.Mul", bounds(joined(b, [mask, mask], 0), batch), b.cast(has_starts, "int32"))
    return b.op("tf.LogicalAnd", kept, b.op("tf.GreaterEqual", columns, starts))


def _attended(node: Node, b: Builder, query: Value, key: Value, value: Value, earlier: Value | int) -> Value:
    """All three are by heads. The first query follows so many `earlier` keys."""
    (batch, _, steps, width), keys, dtype = sizes_of(b, query), size_of(b, key, 2), query.dtype
    scale = node.get("scale") or b.op("tf.Rsqrt", b.cast(width, dtype))
    terms = [b.op("tf.BatchMatMulV2", b.op("tf.Mul", query, scale), key, adj_y=True), node.operand("attention_bias")]
    if mask := node.operand("mask"):
        hidden = b.const(node["mask_filter_value"], dtype)
        terms.append(b.op("tf.SelectV2", _unmasked(b, mask, batch, keys), b.const(0, dtype), hidden))
    if node["unidirectional"]:  # the last query sees every key, even if there are more keys than queries
        rows = b.op("tf.ExpandDims", b.op("tf.Range", 0, steps, 1), 1)
        rows = b.op("tf.SelectV2", b.op("tf.Less", rows, b.op("tf.Sub", steps, 1)), b.op("tf.Add", rows, earlier), keys)
        is_ahead, lowest = b.op("tf.Greater", b.op("tf.Range", 0, keys, 1), rows), np.finfo(numpy_dtype(dtype)).min
        terms.append(b.op("tf.SelectV2", is_ahead, b.const(lowest, dtype), terms.pop() if mask else b.const(0, dtype)))
    scores = reduce(partial(plus, b), filter(None, terms))
    return joined_heads(b, b.op("tf.BatchMatMulV2", b.op("tf.Softmax", scores), value))


def _thirds(b: Builder, x: Value, widths: list[int], axis: int) -> list[Value]:
    return [sliced(b, x, {axis: slice(end - width, end)}) for width, end in zip(widths, accumulate(widths))]


def _self_attention(node: Node, b: Builder, parts: list[Value]) -> list[Value]:
    """The keys and the values of its cache are stacked in one tensor."""
    query, *pair = (by_heads(b, part, node["num_heads"]) for part in parts)
    if past := node.operand("past"):
        pair = [joined(b, [element(b, past, side), new], 2) for side, new in enumerate(pair)]
    result = _attended(node, b, query, pair[0], pair[1], size_of(b, past, 3) if past else 0)
    return [result, b.op("tf.Pack", *pair)] if len(node.outputs) > 1 else [result]


@define("com.microsoft.Attention", "x weights bias mask:index past attention_bias", **_DEFAULTS)
def _attention(node: Node, b: Builder) -> list[Value]:
    refuse_others(node, f"{_SETTINGS} qkv_hidden_sizes")
    (x, weights), bias = node.inputs[:2], node.operand("bias")
    widths = node.get("qkv_hidden_sizes") or [weights.static_shape()[1] // 3] * 3
    parts = [in_float(b, "MatMul", x, own)[0] for own in _thirds(b, weights, widths, 1)]
    return _self_attention(node, b, list(map(partial(plus, b), parts, _thirds(b, bias, widths, 0))) if bias else parts)


@define("com.microsoft.QAttention", "x w bias x_scale w_scale mask:index x_zero_point w_zero_point past", **_DEFAULTS)
def _quantized_attention(node: Node, b: Builder) -> list[Value]:
    refuse_others(node, _SETTINGS)
    x, weights, bias, x_scale, w_scale = node.inputs[:5]
    (sums,) = in_float(b, "MatMul", real(b, x, None, node.operand(6)), real(b, weights, None, node.operand(7)))
    projected = plus(b, b.op("tf.Mul", sums, b.op("tf.Mul", x_scale, w_scale)), bias)
    return _self_attention(node, b, split(b, projected, 2, 3))


@define(
    "com.microsoft.MultiHeadAttention",
    "query key value bias mask:index attention_bias past_key past_value",
    **_DEFAULTS,
)
def _multi_head_attention(node: Node, b: Builder) -> list[Value]:
    """Keys and values that come by heads have had their bias already."""
    refuse_others(node, _SETTINGS)
    if not all(map(node.operand, range(3))) or len(node.outputs) > 3:
        raise Decline("it can be converted only with separate queries, keys and values, and without its scores")
    parts, heads = list(node.inputs[:3]), node["num_heads"]
    if bias := node.operand("bias"):
        width = size_of(b, parts[0], 2).constant().item()
        biases = _thirds(b, bias, [width, width, bias.static_shape()[0] - 2 * width], 0)
        parts = [plus(b, part, own) if part.static_rank() == 3 else part for part, own in zip(parts, biases)]
    query, key, value = (by_heads(b, part, heads) for part in parts)
    if (past_key := node.operand("past_key")) and (past_value := node.operand("past_value")):
        key, value = joined(b, [past_key, key], 2), joined(b, [past_value, value], 2)
    result = _attended(node, b, query, key, value, size_of(b, past_key, 2) if past_key else 0)
    return [result, key, value][: len(node.outputs)]


@define("com.microsoft.RotaryEmbedding", "x positions:index cosines sines", own_types=True, interleaved=0)
def _rotary_embedding(node: Node, b: Builder) -> Value:
    """A single position is that of the first step. Only the first channels of each head turn."""
    refuse_others(node, "interleaved num_heads rotary_embedding_dim scale")
    x, positions, *tables = node.inputs
    half, is_by_heads = size_of(b, tables[0], 1).constant().item(), x.static_rank() == 4
    half = node.get("rotary_embedding_dim", 0) // 2 or half
    heads = node.get("num_heads") or size_of(b, x, -1).constant().item() // (2 * half)
    x, positions = by_heads(b, x, heads), as_index(b, positions)
    if positions.static_rank() < 2:
        positions = b.op("tf.Add", b.op("tf.Range", 0, size_of(b, x, 2), 1), b.reshape(positions, [1, 1]))
    positions = b.op("tf.ExpandDims", positions, 1)
    cosine, sine = (b.op("tf.GatherV2", sliced(b, table, {1: slice(half)}), positions, 0) for table in tables)
    runs = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if node["interleaved"] else (slice(half), slice(half, 2 * half))
    )
    first, second = (sliced(b, x, {3: run}) for run in runs)
    turned = [
        b.op("tf.Sub", b.op("tf.Mul", first, cosine), b.op("tf.Mul", second, sine)),
        b.op("tf.Add", b.op("tf.Mul", first, sine), b.op("tf.Mul", second, cosine)),
    ]
    if node["interleaved"]:
        turned = [reshaped(b, b.op("tf.Pack", *turned, axis=4), [*sizes_of(b, x)[:3], 2 * half])]
    rest = [] if size_of(b, x, 3).const == 2 * half else [sliced(b, x, {3: slice(2 * half, None)})]
    result = joined(b, turned + rest, 3)
    return result if is_by_heads else joined_heads(b, result)
