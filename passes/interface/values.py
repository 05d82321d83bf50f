"""`--set`, and the values of state that only an initializer gives."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from surgery.ext import (
    CONST,
    FLOATS,
    INTEGERS,
    Array,
    Builder,
    Context,
    Graph,
    Model,
    Node,
    Type,
    UsageError,
    Value,
    Variable,
    numpy_dtype,
)

from ..training.editing import add_constant, graph_holding, pin, substitute
from ..training.handles import Handles, handed_on
from ..training.prediction import Prediction
from ..training.vocabulary import ASSIGNS, IS_INITIALIZED, VARIABLES, is_write

_TRUTH = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}


def parse_value(name: str, given: Any, type: Type) -> Array:
    """What the user gave, as an array of a tensor's type. One number fills the whole tensor."""
    problem = f"--set {name}: {given!r} is not a value of type {type}"
    try:
        array = _as_strings(given) if type.dtype == "string" else _as_numbers(given, type.dtype)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(problem) from error
    if type.shape is None:
        return array
    if len(type.shape) == array.ndim and all(size in (None, own) for size, own in zip(type.shape, array.shape)):
        return array
    if array.size == 1:
        return np.broadcast_to(array.reshape(()), [1 if size is None else size for size in type.shape])
    if array.ndim == 1 and array.size == type.size:
        return array.reshape(type.shape)
    raise UsageError(f"{problem}: it has the shape {list(array.shape)}")


def _as_strings(given: Any) -> Array:
    array = np.array(given, object)
    encoded = [item if isinstance(item, bytes) else str(item).encode() for item in array.flat]
    return np.array(encoded, object).reshape(array.shape)


def _as_numbers(given: Any, dtype: str) -> Array:
    if isinstance(given, str):
        text = given.strip().lower()
        if text.startswith("["):
            given = json.loads(text)
        else:
            given = [_as_number(word.strip()) for word in text.split(",")] if "," in text else _as_number(text)
    exact = np.asarray(given)
    if exact.dtype.kind not in "biuf" or not (dtype == "bool" or dtype in INTEGERS or dtype in FLOATS):
        raise TypeError(dtype)
    with np.errstate(all="ignore"):
        array = exact.astype(numpy_dtype(dtype))
    if dtype not in FLOATS and not np.array_equal(array, exact):
        raise ValueError(given)
    return array


def _as_number(word: str) -> float:
    if word in _TRUTH:
        return _TRUTH[word]
    return int(word) if word.lstrip("+-").isdigit() else float(word)


def set_tensor(model: Model, value: Value, name: str, given: Any, context: Context) -> None:
    node = value.node
    if node.op in VARIABLES:
        stored = model.variables.get(node.name)
        type = stored.type if stored else Type(node.attrs.get("dtype", "unknown"), node.attrs.get("shape"))
        # The variable stays for now: the graph that verification runs may write to it.
        array = context.pinned[node.name] = parse_value(name, given, type)
        model.variables[node.name] = Variable(type.with_shape(array.shape), array)
        context.record(name="set-values")
        return
    array = context.pinned[value.label] = parse_value(name, given, value.type)
    pin(model, value, array)
    context.record([node], name="set-values")


def set_tflite_variable(model: Model, name: str, given: Any, context: Context) -> bool:
    """Replace a .tflite's resource variable by a constant. Returns whether there is one of that name."""
    handles = [node for node in model.find("tfl.VAR_HANDLE") if node.attrs.get("shared_name") == name]
    for handle in handles:
        graph = graph_holding(handle)
        for user, _ in handle.output.uses:
            if user.op == "tfl.READ_VARIABLE":
                array = context.pinned[name] = parse_value(name, given, user.output.type)
                graph.replace_uses(user.output, add_constant(user, array, user.output.type.with_shape(array.shape)))
            elif user.op != "tfl.ASSIGN_VARIABLE":
                raise UsageError(f"--set {name}: the variable is handed to {user.op} '{user.name}', and cannot be set")
            graph.remove(user)
            context.record([user], name="set-values")
    return bool(handles)


def revive_frozen_state(model: Model, graph: Graph) -> None:
    """A constant that a run writes to was a variable before a naive freeze. Only moving averages were meant to stop."""
    if not graph.find(is_write):
        return
    handles = Handles(graph)
    for node, writes in handles.writes.items():
        if node.op == CONST and not all(map(handles.is_moving_average, writes)):
            type = node.output.type
            model.variables[node.name] = Variable(type, node.output.const)
            substitute(node, Node("tf.VariableV2", (), [type], {"dtype": type.dtype, "shape": type.shape}))


def take_initial_state(model: Model, graph: Graph, context: Context) -> None:
    """State that no checkpoint holds starts as its initializer says, if that is constant. Weights never do."""
    known = {name for name, variable in model.variables.items() if variable.initial is not None}
    if all(node.name in known for node in graph.find(*VARIABLES)):
        return
    handles, run = Handles(graph), graph.ancestors(value.node for value in graph.outputs)
    first_run = Prediction(graph).dead if any(node.op in IS_INITIALIZED for node in run) else set()
    for variable, writes in handles.writes.items():
        if variable.op not in VARIABLES or variable.name in known:
            continue
        is_state = any(write in run and not handles.is_moving_average(write) for write in writes)
        # A graph may also initialize a variable itself, in a branch that only the first run takes.
        initializers = [write for write in writes if write.op in ASSIGNS and (write not in run or write in first_run)]
        for write in initializers if is_state else ():
            if (array := _computed_from_constants(handed_on(write.inputs[1]), context)) is not None:
                model.variables[variable.name] = Variable(Type.of(array), array)
                context.assume(f"the state '{variable.name}' starts with the value that '{write.name}' gives it")
                break


def _computed_from_constants(value: Value, context: Context) -> Array | None:
    b = Builder(context.limits.folded_bytes)
    results: dict[Value, Value] = {}
    pending = [value.node]
    while pending:
        node = pending[-1]
        if node.closes_loop or not node.outputs or (not node.inputs and node.output.const is None):
            return None
        if missing := [operand.node for operand in node.inputs if operand not in results]:
            pending += missing
        else:
            results.update(zip(pending.pop().outputs, b.copy(node, [results[operand] for operand in node.inputs])))
    return results[value].const
