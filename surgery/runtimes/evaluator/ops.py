"""The ops that have no kernel because they need the evaluator: calls, loops, variables and chance."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir import CONST, Array, Node, numpy_dtype
from .kernels import check_size
from .values import DEAD, CannotEvaluate, Cell, EvaluationError, Failed, Maybe, Reference, describe

if TYPE_CHECKING:
    from . import Evaluator

Handler = Callable[..., Sequence[Any]]
HANDLERS: dict[str, Handler] = {}
TAKE_REFERENCES: set[str] = set()
TAKE_FAILURES: set[str] = set()
RANDOM_OPS = (
    "tf.RandomUniform", "tf.RandomStandardNormal", "tf.TruncatedNormal", "tf.RandomUniformInt", "tfl.RANDOM_UNIFORM",
    "tfl.RANDOM_STANDARD_NORMAL",
)  # fmt: skip


def handles(*ops: str, references: bool = False, failures: bool = False) -> Callable[[Handler], Handler]:
    """Register `function(evaluator, node, *operands)`. It may ask for variables unread, and for failed operands."""

    def register(function: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(ops, function))
        TAKE_REFERENCES.update(ops if references else ())
        TAKE_FAILURES.update(ops if failures else ())
        return function

    return register


def _holds(condition: Any) -> bool:
    """TensorFlow's truth: a single element's value, or else whether there are any elements."""
    if isinstance(condition, Failed):
        raise condition.error
    return bool(condition.item()) if condition.size == 1 else condition.size > 0


@handles(CONST)
def _constant(evaluator: Evaluator, node: Node) -> list[Any]:
    return [node.output.constant()]


@handles("tf.NoOp", "tf.ControlTrigger")
def _nothing(evaluator: Evaluator, node: Node) -> list[Any]:
    return []


@handles("tf.PlaceholderWithDefault", "tf.LoopCond", "tf.Exit", "tf.NextIteration", "tf.Snapshot")
@handles("tf.Identity", "tf.IdentityN", "tf.StopGradient", references=True)
@handles("tf.RefIdentity", "tf.RefEnter", "tf.RefExit", "tf.RefNextIteration", references=True)
def _pass_on(evaluator: Evaluator, node: Node, *operands: Any) -> Sequence[Any]:
    """An Identity shares a ref variable's memory, so its readers see the writes that came before them."""
    return operands


@handles("tf.Enter", references=True)
def _enter(evaluator: Evaluator, node: Node, operand: Any) -> list[Any]:
    is_copied = isinstance(operand, Reference) and not node.attrs.get("is_constant")
    return [operand.cell.read() if is_copied else operand]


@handles("tf.Print", "tf.PrintV2", failures=True)
def _print(evaluator: Evaluator, node: Node, *operands: Any) -> Sequence[Any]:
    return operands[: len(node.outputs)]


@handles("tf.Assert", failures=True)
def _assert(evaluator: Evaluator, node: Node, condition: Any, *data: Any) -> list[Any]:
    if not isinstance(condition, Failed) and not condition.all():
        raise EvaluationError(f"the assertion '{node.name}' does not hold")
    return []


@handles("while", "tf.While", "tf.StatelessWhile", failures=True)
def _while(evaluator: Evaluator, node: Node, *initial: Any) -> Sequence[Any]:
    condition, body = node.graphs or [evaluator.function(node.attrs[key]) for key in ("cond", "body")]
    values: Sequence[Any] = initial
    while _holds(evaluator.call(condition, values)[0]):
        values = evaluator.call(body, values)
    return values


@handles("if", "tf.If", "tf.StatelessIf", failures=True)
def _if(evaluator: Evaluator, node: Node, condition: Any, *operands: Any) -> Sequence[Any]:
    then, otherwise = node.graphs or [evaluator.function(node.attrs[key]) for key in ("then_branch", "else_branch")]
    holds = _holds(condition)
    evaluator.branches_taken.add((node.inputs[0], holds))
    return evaluator.call(then if holds else otherwise, operands)


@handles("tf.Switch", "tf.RefSwitch", references=True)
def _switch(evaluator: Evaluator, node: Node, data: Any, predicate: Any) -> list[Any]:
    holds = _holds(_content(predicate))
    evaluator.branches_taken.add((node.inputs[1], holds))
    return [DEAD, data] if holds else [data, DEAD]


@handles("tf.Merge")
@handles("tf.RefMerge", references=True)
def _merge(evaluator: Evaluator, node: Node, *operands: Any) -> list[Any]:
    position = next(position for position, operand in enumerate(operands) if operand is not DEAD)
    return [operands[position], np.array(position, np.int32)]


@handles("tf.Case", "tf.StatelessCase")
def _case(evaluator: Evaluator, node: Node, index: Array, *operands: Any) -> Sequence[Any]:
    branches = node.attrs["branches"]
    chosen = branches[index.item()] if 0 <= index.item() < len(branches) else branches[-1]
    return evaluator.call(evaluator.function(chosen), operands)


@handles("tf.PartitionedCall", "tf.StatefulPartitionedCall", failures=True)
def _call(evaluator: Evaluator, node: Node, *operands: Any) -> Sequence[Any]:
    return evaluator.call(evaluator.function(node.attrs["f"]), operands)


def call_by_op_name(evaluator: Evaluator, node: Node, *operands: Any) -> Sequence[Any]:
    """TensorFlow 1 calls a function by using its name as the op."""
    return evaluator.call(evaluator.function(node.op.removeprefix("tf.")), operands)


@handles("tfl.CALL_ONCE")
def _call_once(evaluator: Evaluator, node: Node) -> list[Any]:
    if node not in evaluator.initialized:
        evaluator.initialized.add(node)
        evaluator.call(node.graphs[0], [])
    return []


@handles("tf.Variable", "tf.VariableV2")
def _variable(evaluator: Evaluator, node: Node) -> list[Any]:
    return [Reference(evaluator.variable(node.name))]


@handles("tf.VarHandleOp")
def _handle(evaluator: Evaluator, node: Node) -> list[Any]:
    return [evaluator.variable(node.name, node.attrs.get("shared_name"))]


@handles("tfl.VAR_HANDLE")
def _tflite_handle(evaluator: Evaluator, node: Node) -> list[Any]:
    name, container = node.attrs.get("shared_name") or "", node.attrs.get("container")
    return [evaluator.variable(f"{container}/{name}" if container else name)]


@handles("tfl.VARIABLE_TENSOR")
def _variable_tensor(evaluator: Evaluator, node: Node) -> list[Any]:
    if node not in evaluator.variable_tensors:
        evaluator.variable_tensors[node] = Cell(node.output.label, evaluator.kernel(node)([])[0])
    return [Reference(evaluator.variable_tensors[node])]


@handles("state.read")
def _read_state(evaluator: Evaluator, node: Node) -> list[Any]:
    return [evaluator.variable(node.attrs["variable"]).read()]


@handles("state.write")
def _write_state(evaluator: Evaluator, node: Node, value: Array) -> list[Any]:
    evaluator.assign(evaluator.variable(node.attrs["variable"]), value)
    return []


def _content(variable: Cell | Reference | Array) -> Array:
    """A naive freeze leaves a constant where an op expects a variable."""
    cell = variable.cell if isinstance(variable, Reference) else variable
    return cell.read() if isinstance(cell, Cell) else cell


@handles("tf.ReadVariableOp", "tfl.READ_VARIABLE")
def _read(evaluator: Evaluator, node: Node, variable: Any) -> list[Any]:
    return [_content(variable)]


@handles("tf.VariableShape")
def _variable_shape(evaluator: Evaluator, node: Node, variable: Any) -> list[Any]:
    return [np.array(_content(variable).shape, node.attrs.get("out_type", "int32"))]


@handles("tf.VarIsInitializedOp", "tf.IsVariableInitialized", references=True)
def _is_initialized(evaluator: Evaluator, node: Node, variable: Any) -> list[Any]:
    cell = variable.cell if isinstance(variable, Reference) else variable
    return [np.array(not isinstance(cell, Cell) or cell.content is not None)]


@handles("tf.ResourceGather")
def _gather(evaluator: Evaluator, node: Node, variable: Any, indices: Array) -> Sequence[Any]:
    batch = node.attrs.get("batch_dims", 0)
    return evaluator.apply("tf.GatherV2", _content(variable), indices, np.array(batch, np.int32), batch_dims=batch)


@handles("tf.ResourceGatherNd")
def _gather_nd(evaluator: Evaluator, node: Node, variable: Any, indices: Array) -> Sequence[Any]:
    return evaluator.apply("tf.GatherNd", _content(variable), indices)


@handles("tf.Assign", "tf.AssignAdd", "tf.AssignSub", references=True)
@handles("tf.AssignVariableOp", "tf.AssignAddVariableOp", "tf.AssignSubVariableOp", "tfl.ASSIGN_VARIABLE")
def _assign(evaluator: Evaluator, node: Node, variable: Any, operand: Any) -> list[Any]:
    value = _content(operand)
    if node.op.startswith(("tf.AssignAdd", "tf.AssignSub")):
        combine = np.add if node.op.startswith("tf.AssignAdd") else np.subtract
        value = np.asarray(combine(_content(variable), value))
    if isinstance(variable, np.ndarray):
        return [value]
    evaluator.assign(variable.cell if isinstance(variable, Reference) else variable, value)
    return [variable]


@handles(*RANDOM_OPS)
def _random(evaluator: Evaluator, node: Node, shape: Array, *bounds: Array) -> list[Any]:
    """These are not the runtime's numbers, so they serve only where they do not matter: dropout that keeps all."""
    sizes = shape.tolist()
    check_size(node, 4 * math.prod(sizes), evaluator.limits)
    evaluator.drew_random = True
    generator = np.random.default_rng([evaluator.seed, zlib.crc32(node.name.encode())])
    if bounds:
        return [generator.integers(bounds[0], bounds[1], sizes).astype(bounds[0].dtype)]
    if "uniform" in node.op.lower():
        # Short of 1 even in float16, so that floor(1 + draw) stays 1.
        drawn = generator.random(sizes) * 0.999
    else:
        drawn = generator.standard_normal(sizes).clip(-2, 2)
    dtype = node.attrs.get("dtype", "float32")
    return [np.asarray(drawn, numpy_dtype(dtype))]


@handles("tf.OptionalFromValue", "tf.OptionalNone", failures=True)
def _optional(evaluator: Evaluator, node: Node, *values: Any) -> list[Any]:
    return [Maybe(list(values) if node.op == "tf.OptionalFromValue" else None)]


@handles("tf.OptionalHasValue")
def _has_value(evaluator: Evaluator, node: Node, optional: Maybe) -> list[Any]:
    return [np.array(optional.values is not None)]


@handles("tf.OptionalGetValue")
def _get_value(evaluator: Evaluator, node: Node, optional: Maybe) -> list[Any]:
    if optional.values is None:
        raise EvaluationError(f"{describe(node)} reads an optional that is empty")
    return optional.values


@handles("tf.FakeParam")
def _fake_parameter(evaluator: Evaluator, node: Node) -> list[Any]:
    return [Failed(CannotEvaluate(f"{describe(node)} has no value"))]
