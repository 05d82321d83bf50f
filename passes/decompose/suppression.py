"""Newer forms of non-maximum suppression by older ones."""

from __future__ import annotations

from surgery.ext import Node, RuleBuilder, Value, rule


@rule("decompose", "tf.NonMaxSuppressionV3")
def threshold_afterwards(node: Node, b: RuleBuilder) -> Value | None:
    if not b.has("tf.NonMaxSuppressionV2"):
        return None
    boxes, scores, most, overlap, least = node.inputs
    # A box rules out only worse ones, so those below the threshold come last and change nothing before them.
    picked = b.op("tf.NonMaxSuppressionV2", boxes, scores, most, overlap)
    count = b.op("tf.Sum", b.cast(b.op("tf.Greater", b.op("tf.GatherV2", scores, picked, 0), least), "int32"), [0])
    return b.op("tf.Slice", picked, [0], b.reshape(count, [1]))


@rule("decompose", "tf.NonMaxSuppressionV4")
def pad_afterwards(node: Node, b: RuleBuilder) -> list[Value] | None:
    if not b.has("tf.NonMaxSuppressionV2"):
        return None
    picked, most = b.op("tf.NonMaxSuppressionV3", *node.inputs), node.inputs[2]
    count = b.op("tf.Size", picked)
    if node["pad_to_max_output_size"]:
        longer = b.op("tf.ConcatV2", picked, b.op("tf.Fill", b.reshape(most, [1]), b.const(0)), 0)
        picked = b.op("tf.Slice", longer, [0], b.reshape(most, [1]))
    return [picked, count]
