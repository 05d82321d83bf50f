"""Training flags, recognised by what they gate."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from surgery.ext import CONST, FLOATS, INPUT, INTEGERS, Array, Graph, Model, Node, Type, Value, numpy_dtype

from .dropout import find_dropout
from .editing import through_identities
from .handles import Handles, handed_on
from .prediction import Prediction
from .vocabulary import (
    DEFAULTED,
    FUSED_BATCH_NORMS,
    HANDING_ON,
    MERGES,
    NOISE,
    READ,
    SELECTS,
    SMALL_ARITHMETIC,
    SWITCHES,
    UNIFORM_NOISE,
    VARIABLES,
    is_write,
)

_CARRYING = SMALL_ARITHMETIC | HANDING_ON | MERGES | {READ, "tf.IdentityN"}
_LARGEST_FLAG = 16  # one vector may hold the rates of several dropouts
_CONSTANTS_TRIED = 4  # each trial walks the graph, and a frozen flag is one constant
_TELLING_NAME = re.compile("train|phase|learn|test|infer", re.IGNORECASE)

_DROPOUT, _STATISTICS, _UPDATES = "dropout", "batch statistics", "moving-average updates"
# These also occur in inference, so they count only for a flag whose name says the same.
_MOMENTS, _RANDOMNESS, _WRITES = "statistics", "randomness", "updates"
_CONCLUSIVE = (_DROPOUT, _STATISTICS, _UPDATES)


class Flag(NamedTuple):
    """`tensor` means inference when it holds `inference`; otherwise it turns on what `gates` names."""

    tensor: Value
    inference: Array
    gates: tuple[str, ...]


def training_flags(model: Model, graph: Graph, ignored: Container[str] = ()) -> list[Flag]:
    """The inputs, defaults and variables of a TensorFlow graph without calls that choose between its two modes.

    A constant is among them only if it chooses training.
    """
    settings = [value for value in _settings(graph) if value.label not in ignored]
    constants = [value for value in settings if value.const is not None][:_CONSTANTS_TRIED]
    settings = [value for value in settings if value.const is None] + constants
    candidates = [(value, trials) for value in settings if (trials := _trials(model, value))]
    if not candidates:
        return []
    handles = Handles(graph)
    unwritten = [(value, trials) for value, trials in candidates if not handles.writes.get(value.node)]
    flags = [flag for value, trials in unwritten if (flag := _as_flag(graph, value, trials, handles))]
    return [flag for flag in flags if flag.tensor.const is None or flag.tensor.const != flag.inference]


def _settings(graph: Graph) -> list[Value]:
    """The tensors that a user could set, and that a condition or a dropout rate may be computed from."""
    # A flag may also be cast to a number that weighs the two modes.
    pending = [node.output for node in graph.find(INPUT, DEFAULTED) if node.output.dtype == "bool"]
    pending += {node.inputs[1] for node in graph.find(*SWITCHES)}
    pending += [node.inputs[0] for node in graph.find(*SELECTS)]
    pending += [operand for node in graph.find("if", "while") for operand in node.inputs]
    view = Prediction(Graph())
    for node in graph.find(*UNIFORM_NOISE):
        pending += dropout.settings if (dropout := find_dropout(node, view)) else ()
    seen: set[Node] = set()
    while pending:
        node = pending.pop().node
        if node not in seen:
            seen.add(node)
            pending += node.inputs if node.op in _CARRYING else ()
    return [node.output for node in graph.nodes if node in seen and _is_settable(node)]


def _is_settable(node: Node) -> bool:
    if node.op == CONST:
        return node.output.type == Type("bool", ()) and bool(node.output.const)
    return node.op in (INPUT, DEFAULTED) or node.op in VARIABLES


def _contents_type(model: Model, value: Value) -> Type:
    node = value.node
    if node.op in VARIABLES:
        stored = model.variables.get(node.name)
        type = stored.type if stored else Type(node.attrs.get("dtype", "unknown"), node.attrs.get("shape"))
        return type if type.size == 1 else Type()
    return value.type.refine(node.inputs[0].type) if node.op == DEFAULTED else value.type


def _trials(model: Model, tensor: Value) -> list[Array]:
    """Two values, of which one would mean inference; none if the tensor cannot be a flag."""
    type = _contents_type(model, tensor)
    if type.shape is not None and not 0 < (type.size or 0) <= _LARGEST_FLAG:
        return []
    if type.dtype == "string":
        others = (through_identities(x).const for user, _ in tensor.uses for x in user.inputs)
        modes = [array.item() for array in others if array is not None and array.size == 1]
        words = list(dict.fromkeys([*modes, b"infer", b"train"]))
        return [np.full(type.shape or (), word, object) for word in words[:2]] if modes else []
    if type.dtype != "bool" and type.dtype not in INTEGERS and type.dtype not in FLOATS:
        return []
    return [np.full(type.shape or (), number, numpy_dtype(type.dtype)) for number in (0, 1)]


def _as_flag(graph: Graph, tensor: Value, trials: list[Array], handles: Handles) -> Flag | None:
    runs = [Prediction(graph, {tensor: trial}).needed() for trial in trials]
    residues = [_residue(run, other, handles) for run, other in zip(runs, runs[::-1])]
    for trial, own, other in zip(trials, residues, residues[::-1]):
        gated = {kind for node, kind in other.items() if node not in own}
        own_kinds = {kind for node, kind in own.items() if node not in other}
        if gated.intersection(_CONCLUSIVE) and not own_kinds.intersection(_CONCLUSIVE):
            return Flag(tensor, trial, tuple(kind for kind in _CONCLUSIVE if kind in gated))
        if gated and not own_kinds and _TELLING_NAME.search(tensor.label):
            return Flag(tensor, trial, tuple(sorted(gated)))
    return None


def _residue(run: dict[Node, Prediction], other: dict[Node, Prediction], handles: Handles) -> dict[Node, str]:
    """The nodes of one run that belong to training, each with its kind. `other` is the run in the opposite mode."""
    found = {}
    # Statistics are the batch's, rather than a layer's own, if the other mode has stored ones instead.
    has_stored = any(_is_table(node) for node in other if node not in run)
    for node, view in run.items():
        if node.op in FUSED_BATCH_NORMS and node.attrs.get("is_training", True):
            found[node] = _STATISTICS
        elif node.op in NOISE:
            dropout = find_dropout(node, view)
            if dropout is None or not dropout.keeps_all:
                found[node] = _DROPOUT if dropout else _RANDOMNESS
        elif node.op in ("tf.Mean", "tf.Sum") and _is_variance(node):
            found[node] = _STATISTICS if has_stored and _spans_batch(node, view) else _MOMENTS
        elif node.inputs and is_write(node.op) and not changes_nothing(node, view, handles):
            found[node] = _UPDATES if handles.is_moving_average(node) else _WRITES
    return found


def _is_table(node: Node) -> bool:
    return node.op in VARIABLES or (node.op == CONST and node.output.dtype in FLOATS and bool(node.output.rank))


def _is_variance(node: Node) -> bool:
    return handed_on(node.inputs[0]).node.op in ("tf.SquaredDifference", "tf.Square")


def _spans_batch(reduction: Node, view: Prediction) -> bool:
    axes = view.value(reduction.inputs[1])
    return axes is not None and 0 in axes


def changes_nothing(write: Node, view: Prediction, handles: Handles) -> bool:
    """Whether a write moves an average at a rate of zero, or towards itself."""
    step = handed_on(write.inputs[-1]).node
    if step.op != "tf.Mul" or not handles.is_moving_average(write):
        return False
    variable = handles.variable_of[write.inputs[0]]
    for factor in step.inputs:
        rate, difference = view.value(factor), handed_on(factor).node
        if rate is not None and not rate.any():
            return True
        if difference.op == "tf.Sub" and all(handles.read_variable(x) is variable for x in difference.inputs):
            return True
    return False
