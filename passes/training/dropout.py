"""Dropout, in whichever spelling: uniform noise, turned into a mask by a threshold or by Floor."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from surgery.ext import Array, Context, Node, Type, Value, constant_node, numpy_dtype

from .editing import add_constant, graph_holding, substitute
from .handles import handed_on
from .prediction import Prediction, compute
from .vocabulary import ADDS, HANDING_ON, ORDERINGS, SELECTS, UNIFORM_NOISE

_THRESHOLDS = ORDERINGS | {"tf.Floor"}
# Each only rises or only falls with one operand, so a result that is the same at both ends is the same in between.
_MONOTONE = ADDS | _THRESHOLDS | {"tf.Sub", "tf.Mul", "tf.Cast"}

_Ends = tuple[Array, Array] | None


class Dropout(NamedTuple):
    """`settings` are what the noise is combined with. `keeps_all` says that nothing is dropped, whatever the noise."""

    noise: Node
    masks: list[Value]
    settings: list[Value]
    keeps_all: bool


def find_dropout(noise: Node, view: Prediction) -> Dropout | None:
    """The dropout that a node draws the noise for; None if its result is used in any other way."""
    if noise.op not in UNIFORM_NOISE:
        return None
    masks, settings, keeps_all = [], [], True
    dtype = numpy_dtype(noise.output.dtype)
    step = np.finfo(dtype).eps
    pending: list[tuple[Value, _Ends]] = [(noise.output, (np.array(step / 2, dtype), np.array(1 - step, dtype)))]
    seen: set[Node] = set()
    while pending:
        value, ends = pending.pop()
        if value.is_output:
            return None
        for user, slot in value.uses:
            if user in view.dead:
                continue
            if user in seen:
                return None
            seen.add(user)
            if user.op in HANDING_ON and slot == 0:
                pending += [(result, ends) for result in user.outputs]
                continue
            if user.op not in _MONOTONE:
                return None
            settings += [other for other in user.inputs if other is not value]
            result_ends = _carry(user, slot, ends, view)
            if user.op in _THRESHOLDS:
                masks.append(user.output)
                keeps_all &= result_ends is not None and all((end == _keeping(user, view)).all() for end in result_ends)
            else:
                pending.append((user.output, result_ends))
    return Dropout(noise, masks, settings, keeps_all) if masks else None


def _carry(node: Node, slot: int, ends: _Ends, view: Prediction) -> _Ends:
    if ends is None:
        return None
    operands = [view.value(value) for value in node.inputs]
    low, high = (compute(node, [*operands[:slot], end, *operands[slot + 1 :]]) for end in ends)
    return (low[0], high[0]) if low and high else None


def _keeping(mask: Node, view: Prediction) -> int:
    """The value by which a mask keeps an element: 1, unless it is written the other way round."""
    for user, slot in mask.output.uses:
        if user.op == "tf.LogicalNot":
            return 0
        if user.op in SELECTS and slot == 0:
            chosen = view.value(user.inputs[1])
            if handed_on(user.inputs[1]).node.op == "tf.ZerosLike" or (chosen is not None and not chosen.any()):
                return 0
    return 1


def _only_masks_data(mask: Value, view: Prediction) -> bool:
    """Whether a mask is only broadcast over computed tensors, so that its own shape does not matter."""
    pending = [mask]
    while pending:
        value = pending.pop()
        if value.is_output:
            return False
        for user, slot in value.uses:
            is_applied = user.op == "tf.Mul" or (user.op in SELECTS and slot == 0)
            others = [other for other in user.inputs if other is not value]
            if is_applied and any(view.value(other) is None for other in others):
                continue
            if user.op in ("tf.Mul", "tf.Cast", "tf.LogicalNot") or (user.op in HANDING_ON and slot == 0):
                pending += user.outputs
            else:
                return False
    return True


def remove_idle_dropout(view: Prediction, context: Context) -> None:
    """Replace the noise of each dropout that keeps everything by a constant. Folding then removes the rest."""
    found = [(find_dropout(node, owner), owner) for node, owner in view.needed().items() if node.op in UNIFORM_NOISE]
    active = [dropout for dropout, _ in found if dropout and not dropout.keeps_all]
    idle = [
        (dropout.noise, all(_only_masks_data(mask, owner) for mask in dropout.masks))
        for dropout, owner in found
        if dropout and dropout.keeps_all
    ]
    for noise, may_be_scalar in idle:
        graph, half = graph_holding(noise), np.array(0.5, numpy_dtype(noise.output.dtype))
        if may_be_scalar:
            substitute(noise, constant_node(half, Type(noise.output.dtype, ())))
        else:
            substitute(noise, Node("tf.Fill", [noise.inputs[0], add_constant(noise, half)], [noise.output.type]))
        context.record([noise, *graph.remove_if_unused(value.node for value in noise.inputs)])
    if active:
        first = min(active, key=lambda dropout: dropout.noise.name)
        more = f" and {len(active) - 1} more" if len(active) > 1 else ""
        context.warn(
            f"the dropout at '{first.noise.name}'{more} has no training flag, so the model is random at every run, and "
            "stays so. To turn it off, give its keep probability (1) or its rate (0) with --set NAME=VALUE"
        )
