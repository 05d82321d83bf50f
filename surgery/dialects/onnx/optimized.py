"""The fused ops that ONNX Runtime's optimizer saves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ...errors import Decline
from ...ir import Builder, Node, Value
from .building import as_index, moved, plus, refuse_others, scaled, size_of, zeros
from .declare import define
from .quantized import in_float, real

# The attributes in which an activation takes its parameters.
_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Relu": (), "Sigmoid": (), "Tanh": ()}


def _standard(b: Builder, op_type: str, *operands: Value, **attrs: Any) -> Value:
    return in_float(b, op_type, *operands, **attrs)[0]


def _activated(b: Builder, x: Value, name: str, numbers: list[float]) -> Value:
    if name == "Clip":
        return _standard(b, name, x, *(b.const(number, x.dtype) for number in numbers))
    if name not in _PARAMETERS:
        raise Decline(f"its activation {name} is not understood")
    return _standard(b, name, x, **dict(zip(_PARAMETERS[name], numbers)))


def _own_attrs(node: Node) -> dict[str, object]:
    return {name: item for name, item in node.attrs.items() if not name.startswith(("_", "activation"))}


@define("com.microsoft.FusedConv", "x weights bias residual", own_types=True)
def _fused_conv(node: Node, b: Builder) -> Value:
    x = plus(b, _standard(b, "Conv", *node.inputs[:3], **_own_attrs(node)), node.operand("residual"))
    return _activated(b, x, node["activation"], node.get("activation_params", [])) if "activation" in node.attrs else x


@define("com.microsoft.FusedGemm", "a b c", own_types=True)
def _fused_gemm(node: Node, b: Builder) -> Value:
    numbers = [node[name] for name in ("activation_alpha", "activation_beta") if name in node.attrs]
    return _activated(b, _standard(b, "Gemm", *node.inputs, **_own_attrs(node)), node["activation"], numbers)


@define("com.microsoft.TransposeMatMul", "a b", own_types=True, alpha=1.0)
@define("com.microsoft.FusedMatMul", "a b", own_types=True, alpha=1.0)
def _fused_mat_mul(node: Node, b: Builder) -> Value:
    operands = []
    for x, side in zip(node.inputs, "AB"):
        x = moved(b, x, 0, -2) if node.get(f"transBatch{side}") else x
        operands.append(moved(b, x, -1, -2) if node.get(f"trans{side}") and x.static_rank() > 1 else x)
    return scaled(b, _standard(b, "MatMul", *operands), node["alpha"])


@define("com.microsoft.Gelu", "x", own_types=True)
@define("com.microsoft.BiasGelu", "x bias", own_types=True)
@define("com.microsoft.FastGelu", "x bias", own_types=True)
def _gelu(node: Node, b: Builder) -> Value:
    return b.op("nn.Gelu", plus(b, node.inputs[0], node.operand(1)), approximate=node.op.endswith("FastGelu"))


@define("com.microsoft.QuickGelu", "x", own_types=True, alpha=1.702)
def _quick_gelu(node: Node, b: Builder) -> Value:
    (x,) = node.inputs
    return b.op("tf.Mul", x, b.op("tf.Sigmoid", scaled(b, x, node["alpha"])))


def _refuse_statistics(results: Sequence[Value]) -> None:
    if any(value.is_used for value in results):
        raise Decline("its mean and deviation, which are for training, cannot be converted")


@define("SimplifiedLayerNormalization", "x scale", own_types=True, axis=-1, epsilon=1e-5)
def _simplified_layer_normalization(node: Node, b: Builder) -> list[Value]:
    _refuse_statistics(node.outputs[1:])
    normalized = _standard(b, "RMSNormalization", *node.inputs, axis=node["axis"], epsilon=node["epsilon"])
    return [normalized] * len(node.outputs)


@define("com.microsoft.SkipLayerNormalization", "x skip scale offset bias", own_types=True, epsilon=1e-12)
@define("com.microsoft.SkipSimplifiedLayerNormalization", "x skip scale bias", own_types=True, epsilon=1e-12)
def _skip_layer_normalization(node: Node, b: Builder) -> list[Value]:
    """Its fourth result is the sum."""
    _refuse_statistics(node.outputs[1:3])
    total, scale = plus(b, b.op("tf.Add", *node.inputs[:2]), node.operand("bias")), node.inputs[2]
    if "Simplified" in node.op:
        normalized = _standard(b, "RMSNormalization", total, scale, epsilon=node["epsilon"])
    else:
        normalized = b.op("nn.LayerNorm", total, scale, node.operand("offset"), axis=-1, epsilon=node["epsilon"])
    return [normalized, total, total, total][: len(node.outputs)]


def _embedded(node: Node, b: Builder, rows: Callable[[int, Value], Value], scale: Value, offset: Value) -> list[Value]:
    """The normalized sum of three embeddings, how many words the mask leaves, and the sum itself.

    `rows` looks up the table that is one of the node's operands.
    """
    ids, segment_ids = node.inputs[:2]
    positions = node.operand("positions") or b.op("tf.Range", 0, size_of(b, ids, 1), 1)
    lookups = enumerate((ids, positions, segment_ids), 2)
    total = reduce(partial(plus, b), [rows(slot, as_index(b, at)) for slot, at in lookups if not at.is_absent])
    if mask := node.operand("mask"):
        lengths = b.op("tf.Sum", b.cast(b.op("tf.Equal", mask, b.const(1, mask.dtype)), "int32"), [1])
    else:
        lengths = zeros(b, [size_of(b, ids, 0)], "int32")
    normalized = b.op("nn.LayerNorm", total, scale, offset, axis=-1, epsilon=node["epsilon"])
    return [normalized, lengths, total][: len(node.outputs)]


@define(
    "com.microsoft.EmbedLayerNormalization",
    "ids:index segment_ids:index words places segments scale offset mask:index positions:index",
    own_types=True, epsilon=1e-12,
)  # fmt: skip
def _embed_layer_normalization(node: Node, b: Builder) -> list[Value]:
    refuse_others(node, "epsilon mask_index_type")
    return _embedded(node, b, lambda slot, at: b.op("tf.GatherV2", node.inputs[slot], at, 0), *node.inputs[5:7])


@define(
    "com.microsoft.QEmbedLayerNormalization",
    "ids:index segment_ids:index words places segments scale offset mask:index *scales_then_zero_points",
    own_types=True, epsilon=1e-12,
)  # fmt: skip
def _quantized_embed_layer_normalization(node: Node, b: Builder) -> list[Value]:
    """Only the rows that are looked up become float."""

    def floats(slot: int, x: Value) -> Value:
        return real(b, x, node.inputs[slot + 6], node.inputs[slot + 11])

    def rows(slot: int, at: Value) -> Value:
        return floats(slot, b.op("tf.GatherV2", node.inputs[slot], at, 0))

    return _embedded(node, b, rows, floats(5, node.inputs[5]), floats(6, node.inputs[6]))
