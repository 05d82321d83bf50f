"""Which hub ops a target has a kernel for.

A rule that only trades an op for its peer asks this first, so that legalization does not wander in circles.
"""

from __future__ import annotations

import re
from functools import cache

from surgery.rewrite import RuleBuilder

# The builtins whose names are not the hub op's in capitals.
_BUILTINS = {
    "All": "REDUCE_ALL", "Any": "REDUCE_ANY", "AvgPool": "AVERAGE_POOL_2D", "BatchMatMulV2": "BATCH_MATMUL",
    "BatchToSpaceND": "BATCH_TO_SPACE_ND", "ConcatV2": "CONCATENATION", "Conv2D": "CONV_2D",
    "DepthwiseConv2dNative": "DEPTHWISE_CONV_2D", "GatherV2": "GATHER", "LRN": "LOCAL_RESPONSE_NORMALIZATION",
    "MatMul": "FULLY_CONNECTED", "Max": "REDUCE_MAX", "MaxPool": "MAX_POOL_2D", "Min": "REDUCE_MIN", "PadV2": "PADV2",
    "Prod": "REDUCE_PROD", "RealDiv": "DIV", "Sigmoid": "LOGISTIC", "SpaceToBatchND": "SPACE_TO_BATCH_ND",
    "TruncateDiv": "DIV",
}  # fmt: skip


@cache
def _builtin(op: str) -> str:
    name = op.removeprefix("tf.")
    return "tfl." + (_BUILTINS.get(name) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())


def has(b: RuleBuilder, *ops: str) -> bool:
    """Whether the target has any of `ops` in some form. A hub op counts if its builtin is there."""
    target = b.target
    return any(target.has(op) or (op.startswith("tf.") and target.has(_builtin(op))) for op in ops)
