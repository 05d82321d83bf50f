"""Families of ops in a TensorFlow graph as it was read, before the hub's names are put in."""

from __future__ import annotations

from functools import cache


def tf_ops(names: str) -> frozenset[str]:
    return frozenset(f"tf.{name}" for name in names.split())


SWITCHES = tf_ops("Switch RefSwitch")
MERGES = tf_ops("Merge RefMerge")
ENTERS = tf_ops("Enter RefEnter")
EXITS = tf_ops("Exit RefExit")
NEXT_ITERATIONS = tf_ops("NextIteration RefNextIteration")
IDENTITIES = tf_ops("Identity RefIdentity Snapshot StopGradient")
HANDING_ON = IDENTITIES | SWITCHES | ENTERS  # each result is the first operand
SELECTS = tf_ops("Select SelectV2")
DEFAULTED = "tf.PlaceholderWithDefault"

RESOURCE = "tf.VarHandleOp"
VARIABLES = tf_ops("Variable VariableV2 VarHandleOp")
READ = "tf.ReadVariableOp"
IS_INITIALIZED = tf_ops("IsVariableInitialized VarIsInitializedOp")
ASSIGNS = tf_ops("Assign AssignVariableOp")
INCREMENTS = tf_ops("AssignAdd AssignAddVariableOp")
DECREMENTS = tf_ops("AssignSub AssignSubVariableOp")
_WRITES = ASSIGNS | INCREMENTS | DECREMENTS | tf_ops("CountUpTo ResourceCountUpTo DestroyResourceOp RngReadAndSkip")
_WRITES |= tf_ops("LookupTableInsert LookupTableInsertV2 LookupTableRemoveV2 LookupTableImport LookupTableImportV2")
_OPTIMIZER_STEPS = ("tf.Apply", "tf.SparseApply", "tf.ResourceApply", "tf.ResourceSparseApply")
_PARTIAL_WRITES = ("tf.Scatter", "tf.ResourceScatter", "tf.StridedSliceAssign", "tf.ResourceStridedSliceAssign")
_PURE_SCATTERS = tf_ops("ScatterNd ScatterNdNonAliasingAdd")

ADDS = tf_ops("Add AddV2")
DIVIDES = tf_ops("Div RealDiv")
ORDERINGS = tf_ops("Less LessEqual Greater GreaterEqual")
# What a condition or a dropout rate is computed with. None of these makes a large tensor from small ones.
SMALL_ARITHMETIC = (ADDS | DIVIDES | ORDERINGS | SELECTS) | tf_ops(
    "Abs All Any Cast Equal ExpandDims Floor Gather GatherV2 Inv LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul "
    "Neg NotEqual Pack Reciprocal Reshape Squeeze StridedSlice Sub Unpack"
)

FUSED_BATCH_NORMS = tf_ops("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
UNIFORM_NOISE = tf_ops("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
NOISE = UNIFORM_NOISE | tf_ops(
    "RandomStandardNormal TruncatedNormal RandomUniformInt RandomShuffle RandomCrop Multinomial StatelessRandomNormal "
    "StatelessRandomNormalV2 StatelessTruncatedNormal StatelessTruncatedNormalV2"
)
CHECKS = tf_ops("Assert PrintV2")
FEEDERS = tf_ops(
    "QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 ReaderRead "
    "ReaderReadV2 ReaderReadUpTo ReaderReadUpToV2 IteratorGetNext IteratorGetNextSync Unstage"
)


def is_optimizer_step(op: str) -> bool:
    return op.startswith(_OPTIMIZER_STEPS)


@cache
def is_write(op: str) -> bool:
    """Whether an op changes the variable or table that is its first operand."""
    return op in _WRITES or (op.startswith(_OPTIMIZER_STEPS + _PARTIAL_WRITES) and op not in _PURE_SCATTERS)


def is_summary(op: str) -> bool:
    return op.startswith("tf.") and "Summary" in op
