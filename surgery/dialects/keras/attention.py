"""Attention layers."""

from __future__ import annotations

from functools import reduce

import numpy as np

from ...errors import Decline
from ...ir import Builder, Value
from ..onnx.building import reshaped, size_of, sizes_of
from .describe import Call, Mask, layer

_LEFT_OUT = -1e9  # a score whose softmax is zero
_PROJECTIONS = " ".join(
    f"{part}_dense/kernel {part}_dense/bias:use_bias" for part in ("query", "key", "value", "output")
)


def _causal(b: Builder, query: Value, key: Value) -> Value:
    rows, columns = (b.op("tf.Range", 0, size_of(b, x, 1), 1) for x in (query, key))
    return b.op("tf.GreaterEqual", b.op("tf.ExpandDims", rows, 1), columns)


def _weighed(call: Call, scores: Value, masks: list[Value], gives_zeros: bool = False) -> Value:
    """The softmax of the scores that the masks allow. Where they allow none, it is an average unless `gives_zeros`."""
    b = call.b
    if not masks:
        return b.op("tf.Softmax", scores)
    allowed = b.cast(reduce(lambda first, second: b.op("tf.LogicalAnd", first, second), masks), scores.dtype)
    weights = b.op("tf.Softmax", b.op("tf.Add", scores, b.op("tf.Mul", b.op("tf.Sub", 1, allowed), _LEFT_OUT)))
    return b.op("tf.Mul", weights, allowed) if gives_zeros else weights


def _strip_masks(call: Call, masked: list[Value]) -> None:
    """From Keras 3.10 on, the layer takes the masks off its inputs, and so from whichever layer runs after it."""
    if call.scope.already_read.intersection(masked):
        raise Decline("another layer reads its masked input too, and Keras's result then depends on their order")
    call.scope.masks.update(dict.fromkeys(masked, Mask.STRIPPED))


@layer(
    "MultiHeadAttention", _PROJECTIONS, None, "num_heads value_dim query_shape key_shape value_shape flash_attention"
)
def _multi_head_attention(call: Call) -> list[Value]:
    b, named = call.b, dict(zip(("query", "value", "key"), call.inputs))
    query, value = (call.get(name, named.get(name)) for name in ("query", "value"))
    key = call.get("key", named.get("key", value))
    if np.ravel(call.get("attention_axes", 1)).tolist() != [1] or query.rank != 3:
        raise Decline("it is understood only along the one axis of a sequence")

    def projected(x: Value, part: str, depth: int) -> Value:
        """Through one of its dense layers, whose kernel's first `depth` axes meet the last of `x`."""
        kernel, bias = (call.layer.weights.get(f"{part}_dense/{name}") for name in ("kernel", "bias"))
        assert kernel is not None
        matrix = kernel.astype(call.dtype).reshape(int(np.prod(kernel.shape[:depth])), -1)
        rows = b.op("tf.MatMul", b.as_rows(b.cast(x, call.dtype), len(matrix)), matrix)
        rows = rows if bias is None else b.op("tf.BiasAdd", rows, bias.astype(call.dtype).reshape(-1))
        return reshaped(b, rows, [*sizes_of(b, x)[:2], *kernel.shape[depth:]])

    given = {"query": query, "key": key, "value": value}
    queries, keys, values = (b.transpose(projected(x, part, 1), [0, 2, 1, 3]) for part, x in given.items())
    scores = b.op("tf.BatchMatMulV2", b.op("tf.Mul", queries, call["key_dim"] ** -0.5), keys, adj_y=True)
    own = {part: call.mask_of(x, f"{part}_mask") for part, x in given.items()}
    masks = [b.op("tf.ExpandDims", mask, 2 if part == "query" else 1) for part, mask in own.items() if mask]
    masks += [b.cast(call["attention_mask"], "bool")] if call.get("attention_mask") else []
    masks = [b.op("tf.ExpandDims", mask, 1) if mask.rank == 3 else mask for mask in masks]
    masks += [_causal(b, query, key)] if call.get("use_causal_mask") else []
    is_recent = call.scope.release >= (3, 10)
    weights = _weighed(call, scores, masks, is_recent and (call.get("dropout") or call.get("return_attention_scores")))
    if is_recent:
        _strip_masks(call, [x for x in given.values() if isinstance(call.scope.masks.get(x), Value)])
    output = projected(b.transpose(b.op("tf.BatchMatMulV2", weights, values), [0, 2, 1, 3]), "output", 2)
    call.read.add("output_shape")
    return [call.masked(output, own["query"]), *[weights] * bool(call.get("return_attention_scores"))]


@layer("Attention", "scale:use_scale concat_score_weight:score_mode=concat", None, "use_scale")
@layer("AdditiveAttention", "scale:use_scale", None, "use_scale")
def _attention(call: Call) -> list[Value]:
    b, weights, is_additive = call.b, call.layer.weights, call.layer.kind == "AdditiveAttention"
    query, value, *rest = (b.cast(x, call.dtype) for x in call.inputs)
    key = rest[0] if rest else value

    def scaled(x: Value, name: str, applies: bool = True) -> Value:
        return b.op("tf.Mul", x, call.weight(name)) if applies and name in weights else x

    if call.get("score_mode", "dot") == "dot" and not is_additive:
        scores = scaled(b.op("tf.BatchMatMulV2", query, key, adj_y=True), "scale")
    else:
        pairs = b.op("tf.Add", b.op("tf.ExpandDims", query, -2), b.op("tf.ExpandDims", key, -3))
        terms = scaled(b.op("tf.Tanh", scaled(pairs, "scale", not is_additive)), "scale", is_additive)
        scores = scaled(b.op("tf.Sum", terms, [-1]), "concat_score_weight")
    of_query, of_value = (call.mask_of(x, position=at) for at, x in enumerate(call.inputs[:2]))
    masks = [b.op("tf.ExpandDims", of_value, -2)] if of_value else []
    is_causal = call.get("use_causal_mask") or call.get("causal")
    shares = _weighed(call, scores, masks + [_causal(b, query, key)] * bool(is_causal))
    output = b.op("tf.BatchMatMulV2", shares, value)
    output = b.op("tf.Mul", output, b.op("tf.ExpandDims", b.cast(of_query, call.dtype), -1)) if of_query else output
    return [call.masked(output, of_query or Mask.DROPPED), *[shares] * bool(call.get("return_attention_scores"))]
