"""The real results of a TensorFlow graph, which does not say what they are."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from surgery.ext import CONST, INPUT, Graph, Node, Value

from ..control.regions import Guards, predicate_of
from ..training.editing import through_identities
from ..training.vocabulary import (
    ADDS,
    CHECKS,
    DEFAULTED,
    DIVIDES,
    EXITS,
    FEEDERS,
    FUSED_BATCH_NORMS,
    IDENTITIES,
    MERGES,
    SWITCHES,
    is_optimizer_step,
    is_summary,
    is_write,
    tf_ops,
)

_HOUSEKEEPING = CHECKS | tf_ops("NoOp ControlTrigger IsVariableInitialized VarIsInitializedOp")
_SAVING = ("tf.Save", "tf.Restore", "tf.MergeV2Checkpoints", "tf.ShardedFile", "tf.QueueEnqueue", "tf.StackPush")
_LOSSES = tf_ops("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits CTCLoss InTopK InTopKV2")
_LAYERS = tf_ops(
    "MatMul BatchMatMul BatchMatMulV2 Einsum Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput BlockLSTM "
    "BlockLSTMV2 LSTMBlockCell GRUBlockCell"
)
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_LABEL_NAME = re.compile(r"label|target|truth|(^|[/_])y_?$", re.IGNORECASE)
_TOTALS = tf_ops("Mean Sum L2Loss")
_ARITHMETIC = ADDS | DIVIDES | IDENTITIES | tf_ops("AddN Cast DivNoNan Mul Neg Select SelectV2 Sqrt Sub")
# What is done to a prediction on its way into a loss or a metric.
_PREPARING = ADDS | tf_ops("ArgMax Cast ClipByValue Log LogSoftmax Maximum Minimum Reshape Sub")
_FINAL = tf_ops("Identity Softmax Sigmoid ArgMax TopKV2")
_WHILES = tf_ops("While StatelessWhile")
_SIZES = tf_ops("Shape ShapeN Size Rank ZerosLike TensorArraySize TensorArraySizeV2 TensorArraySizeV3")


class Results(NamedTuple):
    candidates: list[Value]
    is_certain: bool


def likely_outputs(graph: Graph) -> Results:
    """The tensors that depend on the inputs and that nothing but training, saving or logging goes on from."""
    nodes = graph.nodes
    gradients = {node for node in nodes if is_optimizer_step(node.op) or _GRADIENT_SCOPE.search(node.name)}
    machinery = gradients | {node for node in nodes if _is_machinery(node)}
    is_unpruned = any(not graph.successors(node) for node in machinery)
    trains = bool(gradients) or any(node.op in _LOSSES for node in nodes)
    sources = [node for node in nodes if node.op == INPUT or node.op in FEEDERS or node.op == DEFAULTED]

    def computes(node: Node) -> bool:
        return node not in machinery or is_write(node.op)

    computed = _downstream(graph, sources, computes) - machinery
    ends, scored = _last_nodes(graph, computed.difference(sources), _scoring(graph, computed, trains), gradients)
    of_data = _downstream(graph, sources, lambda node: computes(node) and node.op not in _SIZES)
    wanted = _without_by_products(graph, ends, of_data, is_unpruned)
    predictions = {_prediction(node, computed) for node in scored if node in of_data}
    predictions -= graph.ancestors(before for node in predictions for before in graph.predecessors(node))
    found = set(filter(_is_written_by_hand, wanted) if predictions else wanted) or predictions or set(ends)
    if not sources:
        found = {node for node in nodes if node not in machinery and not graph.successors(node)}
    candidates = [value for node in nodes if node in found for value in _results(node)]
    has_leftovers = trains or (is_unpruned and not all(map(_is_named_on_purpose, found)))
    return Results(candidates, len(found) == 1 or not has_leftovers)


def _without_by_products(graph: Graph, ends: list[Node], of_data: set[Node], is_unpruned: bool) -> list[Node]:
    """A graph that was never pruned holds sizes, predicates, lists and loop values that nobody asked for."""
    predicates = {predicate_of(node) for node in graph.find(*SWITCHES)}

    def is_by_product(node: Node) -> bool:
        source = through_identities(node.output)
        if source.dtype in ("variant", "resource") or source.node.op in SWITCHES or source in predicates:
            return True
        # TensorFlow 2's loops return their own counter and its limit first.
        is_counter = source.index < 2 if source.node.op in _WHILES else source.node.op in EXITS and node not in of_data
        return is_counter and not _is_written_by_hand(node)

    sinks = [node for node in graph.nodes if node.outputs and not graph.successors(node)]
    if not is_unpruned and not any(map(is_by_product, sinks)):
        return ends
    kept = [node for node in ends if node in of_data and not is_by_product(node)]
    return [node for node in kept if _is_written_by_hand(node)] or kept


def _is_written_by_hand(node: Node) -> bool:
    """False for the nodes by which TensorFlow itself hands out each result of a loop or a condition."""
    if node.op != "tf.Identity":
        return node.op not in EXITS and node.op not in MERGES
    source = node.inputs[0].node
    return not (source.attrs.keys() & {"body", "then_branch", "branches"} and node.name.startswith(f"{source.name}/"))


def _is_named_on_purpose(node: Node) -> bool:
    stem = re.sub(r"_\d+$", "", node.name.rpartition("/")[2]).replace("_", "").lower()
    return node.op in _FINAL or not node.op[3:].lower().startswith(stem)


def _last_nodes(
    graph: Graph, computed: set[Node], scoring: set[Node], gradients: set[Node]
) -> tuple[list[Node], list[Node]]:
    """Where the forward computation ends: in nodes that nothing goes on from, and in those that are only scored."""
    guards = Guards(graph) if any(node.op in SWITCHES for node in computed) else None
    forward = computed - scoring
    ends, scored = [], []
    for node in reversed(graph.ordered()):
        users = graph.successors(node)
        if node not in forward or any(user in forward for user in users):
            continue
        is_fetchable = bool(node.outputs) and (guards is None or not guards.is_inside(node))
        if is_fetchable and any(user in scoring for user in users):
            scored.append(node)
        elif is_fetchable and not _closes_update(node) and not _is_a_means(users, gradients):
            ends.append(node)
        else:
            forward.remove(node)
    return ends, scored


def _is_a_means(users: list[Node], gradients: set[Node]) -> bool:
    """Whether a tensor with these users is there for a write, a gradient or an assertion rather than to be shown."""
    others = [user for user in users if user not in gradients]
    return bool(users) and not (others and all(user.op == "tf.NoOp" or is_summary(user.op) for user in others))


def _closes_update(node: Node) -> bool:
    """Whether a node is the Merge of a condition around a write or an assertion."""
    origins = [through_identities(value).node for value in node.inputs] if node.op in MERGES else []
    awaited = [before for value in node.inputs if origins for before in value.node.after]
    return any(is_write(origin.op) for origin in origins) or any(before.op in CHECKS for before in awaited)


def _is_machinery(node: Node) -> bool:
    op = node.op
    if op in _HOUSEKEEPING or op.startswith(_SAVING) or is_summary(op) or is_write(op):
        return True
    # A saver hands its file name on once it has saved, and is a function call in TensorFlow 2.
    if op in IDENTITIES and any(before.op.startswith(_SAVING) for before in node.after):
        return True
    return node.op in (INPUT, DEFAULTED) and bool(re.search(r"(^|/)save(_\d+)?/|^saver_filename$", node.name))


def _downstream(graph: Graph, starts: Iterable[Node], passes: Callable[[Node], bool]) -> set[Node]:
    seen = {node for node in starts if passes(node)}
    pending = list(seen)
    while pending:
        for value in pending.pop().outputs:
            for user, _ in value.uses:
                if user not in seen and passes(user):
                    seen.add(user)
                    pending.append(user)
    return seen


def _scoring(graph: Graph, computed: set[Node], trains: bool) -> set[Node]:
    """The losses and metrics, with whatever else needs labels."""
    starts = [node for node in computed if node.op in _LOSSES]
    ends = {node for node in computed if not any(user in computed for user in graph.successors(node))}
    layered = graph.ancestors(node for node in computed if node.op in _LAYERS)
    for node in computed - layered if layered else ():
        if node.op == INPUT and (trains or _LABEL_NAME.search(node.name)):
            reached = _downstream(graph, [node], lambda user: user in computed and user.op not in _SIZES) & ends
            if all(end.op in _LOSSES or _total_behind(end) for end in reached):
                starts.append(node)
    if trains:
        starts += [total for end in ends if (total := _total_behind(end)) and _has_gradient(graph, total)]
    return _downstream(graph, starts, computed.__contains__)


def _total_behind(node: Node) -> Node | None:
    """The sum or mean that a tensor is worked out from by plain arithmetic."""
    pending, seen = [node], {node}
    while pending:
        node = pending.pop()
        if node.op in _TOTALS:
            return node
        if node.op in _ARITHMETIC:
            fresh = {value.node for value in node.inputs} - seen
            seen |= fresh
            pending += [value.node for value in node.inputs if value.node in fresh]
    return None


def _has_gradient(graph: Graph, node: Node) -> bool:
    return any(f"/{node.name}_grad/" in other.name for other in graph.nodes)


def _prediction(node: Node, computed: set[Node]) -> Node:
    while node.op in _PREPARING:
        live = [value.node for value in node.inputs[: 1 if node.op == "tf.Reshape" else 2] if value.node in computed]
        # A sum with a variable is a layer's bias, not a guard against log(0).
        has_bias = node.op in ADDS and not any(value.node.op == CONST and not value.rank for value in node.inputs)
        if len(live) != 1 or has_bias:
            break
        node = live[0]
    return node


def _results(node: Node) -> list[Value]:
    has_one = node.op in MERGES or node.op in FUSED_BATCH_NORMS
    return list(node.outputs[:1] if has_one else node.outputs)
