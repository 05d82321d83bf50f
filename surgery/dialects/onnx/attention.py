"""Attention, with its masks, its cache of keys and values, and heads that share them."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ...ir import Builder, Node, Value
from .building import as_index, joined, reshaped, size_of, sizes_of
from .declare import define


def by_heads(b: Builder, x: Value, heads: int | None) -> Value:
    """As [batch, heads, steps, width]."""
    if x.static_rank() == 4:
        return x
    batch, steps, width = sizes_of(b, x)
    assert heads is not None
    return b.transpose(reshaped(b, x, [batch, steps, heads, b.op("tf.FloorDiv", width, heads)]), [0, 2, 1, 3])


def joined_heads(b: Builder, x: Value) -> Value:
    """The reverse of `by_heads`."""
    batch, heads, steps, width = sizes_of(b, x)
    return reshaped(b, b.transpose(x, [0, 2, 1, 3]), [batch, steps, b.op("tf.Mul", heads, width)])


def _bias(node: Node, b: Builder, dtype: str, queries: Value, keys: Value) -> Value | None:
    """What the masks add to the scores of so many queries and keys: minus infinity where one may not see the other."""
    mask, past, lengths = (node.operand(name) for name in ("mask", "past_key", "lengths"))
    columns, rules, never = b.op("tf.Range", 0, keys, 1), [], b.const(-np.inf, dtype)
    first = size_of(b, past, 2) if past else b.const(0)
    if lengths:
        lengths = b.op("tf.Reshape", as_index(b, lengths), [-1, 1, 1, 1])
        first, rules = b.op("tf.Sub", lengths, queries), [b.op("tf.Less", columns, lengths)]
    rows = b.op("tf.Add", b.op("tf.ExpandDims", b.op("tf.Range", 0, queries, 1), 1), first)
    ahead, behind = 0 if node["is_causal"] else node["right_window_size"], node["left_window_size"]
    rules += [b.op("tf.LessEqual", columns, b.op("tf.Add", rows, ahead))] if ahead >= 0 else []
    rules += [b.op("tf.GreaterEqual", columns, b.op("tf.Sub", rows, behind))] if behind >= 0 else []
    if mask:
        mask = b.op("tf.SelectV2", mask, b.const(0, dtype), never) if mask.dtype == "bool" else b.cast(mask, dtype)
        missing = b.op("tf.Sub", keys, size_of(b, mask, -1))
        if missing.const is None or missing.const > 0:
            margins = b.reshape(b.vector([*[0] * (2 * mask.static_rank() - 1), missing]), [-1, 2])
            mask = b.op("tf.PadV2", mask, margins, never)
    if not rules:
        return mask
    allowed = reduce(lambda x, y: b.op("tf.LogicalAnd", x, y), rules)
    return b.op("tf.SelectV2", allowed, mask or b.const(0, dtype), never)


def _softmax(b: Builder, scores: Value, bias: Value | None) -> Value:
    """A query that may see no key gets zeros."""
    if bias is None:
        return b.op("tf.Softmax", scores)
    sees_any = b.op("tf.Greater", b.op("tf.Max", bias, [-1], keep_dims=True), -np.inf)
    if sees_any.const is not None and sees_any.const.all():
        return b.op("tf.Softmax", b.op("tf.Add", scores, bias))
    shares = b.op("tf.Softmax", b.op("tf.Add", scores, b.op("tf.SelectV2", sees_any, bias, 0)))
    return b.op("tf.Mul", shares, b.cast(sees_any, scores.dtype))


def _grouped_product(b: Builder, x: Value, shared: Value, adj_y: bool) -> Value:
    """Heads that share their keys and values count as more steps of one head, so that nothing is copied."""
    (batch, heads, steps, width), groups = sizes_of(b, x), size_of(b, shared, 1)
    if heads.const is not None and heads.const == groups.const:
        return b.op("tf.BatchMatMulV2", x, shared, adj_y=adj_y)
    longer = b.op("tf.Mul", b.op("tf.FloorDiv", heads, groups), steps)
    products = b.op("tf.BatchMatMulV2", reshaped(b, x, [batch, groups, longer, width]), shared, adj_y=adj_y)
    return reshaped(b, products, [batch, heads, steps, size_of(b, products, 3)])


@define(
    "Attention", "query key value mask past_key past_value lengths:index",
    is_causal=0, softcap=0.0, qk_matmul_output_mode=0, left_window_size=-1, right_window_size=-1,
)  # fmt: skip
def _attention(node: Node, b: Builder) -> list[Value]:
    heads = (node.attrs.get(f"{side}_num_heads") for side in ("q", "kv", "kv"))
    query, key, value = (by_heads(b, x, count) for x, count in zip(node.inputs, heads))
    if (past_key := node.operand("past_key")) and (past_value := node.operand("past_value")):
        key, value = joined(b, [past_key, key], 2), joined(b, [past_value, value], 2)
    scale = node.attrs.get("scale") or b.op("tf.Rsqrt", b.cast(size_of(b, query, 3), query.dtype))
    scores = capped = _grouped_product(b, b.op("tf.Mul", query, scale), key, adj_y=True)
    if node["softcap"] > 0:
        capped = b.op("tf.Mul", b.op("tf.Tanh", b.op("tf.Mul", scores, 1 / node["softcap"])), node["softcap"])
    bias = _bias(node, b, query.dtype, size_of(b, query, 2), size_of(b, key, 2))
    shares = _softmax(b, capped, bias)
    result = _grouped_product(b, b.cast(shares, value.dtype), value, adj_y=False)
    result = joined_heads(b, result) if node.inputs[0].rank == 3 else result
    # TFLite's sums stop at the lowest finite number.
    biased = bias and b.op("tf.SelectV2", b.op("tf.Greater", bias, -np.inf), b.op("tf.Add", capped, bias), bias)
    stages = [scores, capped, biased or capped, shares]
    return [b.cast(result, query.dtype), key, value, stages[node["qk_matmul_output_mode"]]][: len(node.outputs)]
