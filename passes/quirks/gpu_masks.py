"""Brings an attention mask within the range of float16, where -1e9 is infinite and 0 times that is NaN."""

from __future__ import annotations

import numpy as np

from surgery.ext import CONST, Context, Graph, Model, Node, Phase, RuleBuilder, Term, Value, graph_pass

from ..order import Fuse
from .gpu_float16 import computes_in_float16

_TOO_LARGE = 3e4  # two such masks would overflow when added
_SHRUNK = 1e4
_ABSORBING = 2.0**26  # in float32, adding this much to a score leaves nothing of the score
_SUMS = ("tf.Add", "tf.Sub")
_SELECTS = ("tf.Select", "tf.SelectV2")
_SCALINGS = ("tf.Mul", "tf.RealDiv")


@graph_pass("shrink-mask", Phase.FUSE, priority=Fuse.PADDING)
def shrink_masks(model: Model, context: Context) -> None:
    """Make a mask of -1e9 before a softmax one of -1e4, which float16 holds. This is not exact.

    scores + mask * -1e9 -> Softmax   =>   scores * unmasked + mask * -1e4 -> Softmax

    The huge mask wipes out the scores, so a row that is all masked gets equal weights. `unmasked` keeps that so.
    """
    for graph in model.all_graphs() if computes_in_float16(context) else ():
        masks: dict[Value, float] = {}  # each value that carries a mask, and how large that was
        for node in graph.nodes:
            if node.op == CONST and (size := _excess(node.output)):
                for user, slot in node.output.uses:
                    if (carriers := _way_to_softmax(user, slot)) is not None:
                        shrunk = _shrink(graph, user, slot, size, context)
                        masks |= dict.fromkeys([shrunk, *carriers], size)
        for node in graph.find(*_SUMS):
            _wipe_scores(graph, node, masks, context)


def _excess(constant: Value) -> float:
    """The largest finite magnitude, if that is too large; otherwise 0. An infinity is the same in float16."""
    array = constant.constant()
    if constant.dtype != "float32" or not any(_carries(user, slot) for user, slot in constant.uses):
        return 0
    largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    return largest if largest > _TOO_LARGE else 0


def _carries(node: Node, slot: int) -> bool:
    """Whether a huge operand stays huge in the result."""
    if node.op in _SCALINGS:
        other = node.inputs[1 - slot].const
        is_mild = other is None or bool(np.all((np.abs(other) > 1 / 64) & (np.abs(other) < 64)))
        return is_mild and (node.op == "tf.Mul" or slot == 0)
    moves = node.spec is not None and node.spec.moves_data and node.inputs[slot] in node.data_inputs()
    return not node.is_quantized and (moves or node.op in (*_SUMS, *_SELECTS, "tf.Maximum", "tf.Minimum"))


def _way_to_softmax(first: Node, slot: int) -> set[Value] | None:
    """The values between an operand and the softmaxes that are its only end. None if it has another, or is no mask."""
    values: set[Value] = set()
    pending, ends, is_joined = [(first, slot)], 0, False
    while pending:
        node, slot = pending.pop()
        if node.hub_op == "tf.Softmax":
            ends += 1
            continue
        if not _carries(node, slot) or any(value.is_output for value in node.outputs):
            return None
        is_joined |= node.op in (*_SUMS, *_SELECTS)  # scores that are only scaled are no mask
        pending += [use for value in node.outputs if value not in values for use in value.uses]
        values.update(node.outputs)
    return values if ends and is_joined else None


def _shrink(graph: Graph, user: Node, slot: int, size: float, context: Context) -> Value:
    b, old = RuleBuilder(context), user.inputs[slot]
    array = old.constant()
    shrunk = b.const(np.where(np.abs(array) > _TOO_LARGE, np.copysign(_SHRUNK, array), array), old.dtype)
    b.add_to(graph)
    graph.set_input(user, slot, shrunk)
    context.record([*graph.remove_if_unused([old.node]), user], [user])
    context.inexact(
        f"a mask of magnitude {size:.3g} before a softmax is now {_SHRUNK:.0f}, so that float16 holds it; "
        "the result is the same while the scores stay far below that"
    )
    return shrunk


def _wipe_scores(graph: Graph, node: Node, masks: dict[Value, float], context: Context) -> None:
    places = [slot for slot, value in enumerate(node.inputs) if value in masks]
    if len(places) != 1 or masks[node.inputs[places[0]]] < _ABSORBING:
        return
    b, slot = RuleBuilder(context), 1 - places[0]
    mask, scores = Term(b, node.inputs[places[0]]), node.inputs[slot]
    if scores.const is not None and scores.type.size == 1:
        return
    if mask.const is not None and (np.abs(np.atleast_1d(mask.const)) < _SHRUNK).any(axis=-1).all():
        return  # no row is all masked
    wiped = abs(mask).below(_SHRUNK / 2) * scores
    for new in b.nodes:
        new.name, new.source = f"{node.name}/{new.op.rpartition('.')[2]}", node.source
    b.add_to(graph)
    graph.set_input(node, slot, wiped.value)
    context.record([], b.nodes)
