"""Embedding tables that were split over parameter servers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from surgery.ext import Node, Phase, RuleBuilder, Runs, Value, rule


@rule("freeze", "tf.DynamicStitch", "tf.ParallelDynamicStitch", phase=Phase.SIMPLIFY, runs=Runs.CLEANUP)
def join_partitioned_lookup(node: Node, b: RuleBuilder) -> Value | None:
    """Sorting ids by shard, looking each group up and restoring their order is one lookup in the joined table.

    DynamicPartition(ids) -> one Gather for each shard -> DynamicStitch   =>   Gather(all shards, ids)
    """
    count = len(node.inputs) // 2
    positions, lookups = node.inputs[:count], [value.node for value in node.inputs[count:]]
    if not all(
        lookup.op == "tf.GatherV2" and lookup.get("axis") == 0 and not lookup["batch_dims"] for lookup in lookups
    ):
        return None
    by_shard = [_partitioning(positions), _partitioning([lookup.inputs[1] for lookup in lookups])]
    tables = [table for lookup in lookups if (table := lookup.inputs[0].const) is not None]
    if by_shard[0] is None or by_shard[1] is None or len(tables) < count:
        return None
    (order, shards), (rows, row_shards) = by_shard[0].inputs, by_shard[1].inputs
    if shards is not row_shards or shards.rank != 1 or not _counts_up(order):
        return None
    starts = np.cumsum([0, *map(len, tables[:-1])]).astype(rows.dtype)
    return b.op("tf.GatherV2", np.concatenate(tables), b.op("tf.Add", b.op("tf.GatherV2", starts, shards, 0), rows), 0)


def _partitioning(parts: Sequence[Value]) -> Node | None:
    """The DynamicPartition whose results are exactly these."""
    node = parts[0].node
    return node if node.op == "tf.DynamicPartition" and node.outputs == tuple(parts) else None


def _counts_up(value: Value) -> bool:
    if value.const is not None:
        return np.array_equal(value.const, np.arange(value.const.size))
    return value.node.op == "tf.Range" and [x.ints() for x in value.node.inputs[::2]] == [[0], [1]]
