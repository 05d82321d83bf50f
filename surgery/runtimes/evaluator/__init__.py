"""Runs a model in NumPy, as it was read or at any point of its repair."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import Decline, LimitError, ModelError
from ...ir import UNKNOWN, Array, Effect, Graph, Model, Node, Value, constant_node, find_spec
from ...ir.inference import MALFORMED
from ...limits import Limits
from . import arrays as evaluator_arrays  # noqa: F401
from .kernels import DefinitionCall, KernelCall, check_size
from .lookups import Table
from .ops import HANDLERS, TAKE_FAILURES, TAKE_REFERENCES, call_by_op_name
from .plan import Frame, Plan, Step
from .values import DEAD, CannotEvaluate, Cell, EvaluationError, Failed, Reference, describe

Observer = Callable[[Value, Array], Array | None]

_SWITCH = ("tf.Switch", "tf.RefSwitch")
_MERGE = ("tf.Merge", "tf.RefMerge")
_KERNEL_FAULTS = (*MALFORMED, AttributeError, MemoryError, ModelError)
_NO_LIMITS_GIVEN = Limits()


class Evaluator:
    """State lasts from one `run` to the next. The model must not change while this is in use.

    `pinned` fixes variables and tensors, by name. `observer` sees each array that a node computes, and may return
    another to stand in its place. Random ops draw from `seed`. `drew_random`, `wrote_state` and `branches_taken`
    (each condition with each truth value that it has had) tell what the runs so far have done.
    """

    def __init__(
        self, model: Model, limits: Limits = _NO_LIMITS_GIVEN, pinned: Mapping[str, Array] | None = None
    ) -> None:
        self.model, self.limits = model, limits
        self.observer: Observer | None = None
        self.seed = 0
        self.drew_random = self.wrote_state = False
        self.branches_taken: set[tuple[Value, bool]] = set()
        self.variable_tensors: dict[Node, Cell] = {}
        self.initialized: set[Node] = set()
        self.tables: dict[Hashable, Table] = {}
        self._pinned = {name.removesuffix(":0"): value for name, value in (pinned or {}).items()}
        self._variables: dict[str, Cell] = {}
        self._plans: dict[Graph, Plan] = {}
        self._steps_left = 0
        self._depth = 0

    def run(self, inputs: Sequence[Array | None], graph: int = 0) -> list[Array]:
        """One run of an entry point. An input that the outputs do not need may be None."""
        entry = self.model.graphs[graph]
        if len(inputs) != len(entry.inputs):
            raise EvaluationError(f"the model takes {len(entry.inputs)} inputs, and {len(inputs)} were given")
        self._steps_left, self._depth = self.limits.evaluation_steps, 0
        with np.errstate(all="ignore"):
            results = self.call(entry, [self._feed(value, given) for value, given in zip(entry.inputs, inputs)])
        return [self._output(entry, position, result) for position, result in enumerate(results)]

    def trace(self, inputs: Sequence[Array | None], names: Iterable[str], graph: int = 0) -> dict[str, list[Array]]:
        """Run once, and return each value that the named tensors took: one per iteration in a loop."""
        seen: dict[str, list[Array]] = {name: [] for name in names}
        previous, self.observer = self.observer, lambda value, array: seen.get(value.label, []).append(array)
        try:
            self.run(inputs, graph)
        finally:
            self.observer = previous
        return seen

    def reset(self) -> None:
        """Forget all state, as if the model had just been loaded."""
        self._variables.clear()
        self.variable_tensors.clear()
        self.initialized.clear()
        self.tables.clear()

    def variable(self, name: str, shared_name: str | None = None) -> Cell:
        """Handles with one `shared_name` are one variable."""
        key = shared_name or name
        if key not in self._variables:
            stored = self.model.variables.get(name) or self.model.variables.get(key)
            self._variables[key] = Cell(name, self._pinned.get(name, stored.initial if stored else None))
        return self._variables[key]

    def assign(self, cell: Cell, value: Array) -> None:
        if cell.name not in self._pinned:
            cell.content, self.wrote_state = value, True

    def function(self, name: str) -> Graph:
        if name not in self.model.functions:
            raise CannotEvaluate(f"the model calls the function '{name}', which it does not hold")
        return self.model.functions[name]

    def call(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        """Run a graph within the current run."""
        plan = self._plans.get(graph) or self._plan(graph)
        slots = plan.slots.copy()
        for slot, argument in zip(plan.inputs, arguments, strict=True):
            slots[slot] = argument
        self._depth += 1
        try:
            if self._depth > self.limits.nesting_depth + 1:
                raise LimitError(f"calls and loops nest too deeply; {self.limits.describe('nesting_depth')}")
            self._run_steps(plan.root, slots)
        finally:
            self._depth -= 1
        return [slots[slot] for slot in plan.outputs]

    def apply(self, op: str, *operands: Array, **attrs: Any) -> list[Any]:
        """Run one op that has a kernel and one result."""
        node = Node(op, [constant_node(array).output for array in operands], [UNKNOWN], attrs, op)
        return list(self._choose(node)(operands))

    def _feed(self, value: Value, given: Array | None) -> Any:
        given = self._pinned.get(value.label.removesuffix(":0")) if given is None else given
        if given is None:
            return Failed(CannotEvaluate(f"the input '{value.label}' has no value"))
        return np.asarray(given)

    def _output(self, graph: Graph, position: int, result: Any) -> Array:
        name = graph.output_names[position]
        if isinstance(result, Failed):
            raise result.error
        if result is DEAD:
            raise EvaluationError(f"the output '{name}' lies in a branch that is not taken")
        result = result.cell.read() if isinstance(result, Reference) else result
        if not isinstance(result, np.ndarray):
            raise CannotEvaluate(f"the output '{name}' is a list or a resource, not a tensor")
        check_size(graph.outputs[position].node, result.nbytes, self.limits)
        return result

    def _plan(self, graph: Graph) -> Plan:
        writes = [node for node in graph.nodes if (node.effect or node.graphs) and node.total_effect == Effect.WRITES]
        if self.model.dialect == "tf" and graph in self.model.graphs:
            # A session runs only what is fetched: not the initializers and optimizers that lie beside it.
            writes = [node for node in writes if not node.op.startswith("tf.")]
        elif self.model.dialect == "tf" and not graph.outputs:
            writes = graph.nodes  # a function without results is called for its effects
        plan = self._plans[graph] = Plan(graph, [*(value.node for value in graph.outputs), *writes])
        return plan

    def _run_steps(self, frame: Frame, slots: list[Any]) -> None:
        self._steps_left -= len(frame.steps) or 1
        if self._steps_left < 0:
            raise LimitError(f"one run evaluates too many nodes; {self.limits.describe('evaluation_steps')}")
        for step in frame.steps:
            if isinstance(step, Frame):
                self._run_frame(step, slots)
            else:
                self._run_step(step, slots)
            for slot in step.frees:
                slots[slot] = None

    def _run_frame(self, frame: Frame, slots: list[Any]) -> None:
        for _, visible in frame.carried:
            slots[visible] = DEAD
        while True:
            self._run_steps(frame, slots)
            has_left = any(slots[own] is not DEAD for own, _ in frame.leaving)
            if has_left or all(slots[own] is DEAD for own, _ in frame.carried):
                break
            for own, visible in frame.carried:
                slots[visible] = slots[own]
            for slot in frame.first_only:
                slots[slot] = DEAD
        for own, visible in frame.leaving:
            slots[visible] = slots[own]

    def _run_step(self, step: Step, slots: list[Any]) -> None:
        node = step.node
        operands = [slots[slot] for slot in step.reads]
        skipped = None
        if step.waits or not all(type(operand) is np.ndarray for operand in operands):
            skipped = _reason_to_skip(node, operands, [slots[slot] for slot in step.waits])
        if skipped is None:
            try:
                results = self._compute(step, operands)
            except EvaluationError as error:
                if node.op == "tf.Assert":
                    raise
                skipped = Failed(error)
        if skipped is not None:
            if isinstance(skipped, Failed) and node.total_effect == Effect.WRITES:
                raise skipped.error
            results = [skipped] * len(step.writes)
        elif self.observer:
            results = [self._observed(value, result) for value, result in zip(node.outputs, results)]
        for slot, result in zip(step.writes, results):
            slots[slot] = result
        if step.done is not None:
            slots[step.done] = skipped

    def _observed(self, value: Value, result: Any) -> Any:
        other = self.observer(value, result) if self.observer and isinstance(result, np.ndarray) else None
        return result if other is None else other

    def _compute(self, step: Step, operands: list[Any]) -> Sequence[Any]:
        node = step.node
        if step.memo is None:
            step.memo = self._choose(node)
        references = [operand for operand in operands if type(operand) is Reference]
        if references and node.op not in TAKE_REFERENCES:
            operands = [operand.cell.read() if type(operand) is Reference else operand for operand in operands]
        try:
            results = step.memo(operands)
        except Decline as reason:
            raise CannotEvaluate(f"the evaluator cannot run {describe(node)}: {reason}") from reason
        except _KERNEL_FAULTS as error:
            given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in operands if isinstance(x, np.ndarray))
            raise EvaluationError(f"{describe(node)} cannot take its operands ({given}): {error}") from error
        if len(results) < len(node.outputs):
            missing = Failed(CannotEvaluate(f"the evaluator gives only {len(results)} results of {describe(node)}"))
            return [*results, *[missing] * len(node.outputs)]
        if references and node.op.startswith("tfl."):
            # A fused cell's kernel gives its new state after its own results.
            for reference, state in zip(references, results[len(node.outputs) :]):
                self.assign(reference.cell, state)
        return results

    def _choose(self, node: Node) -> Callable[[Sequence[Any]], Sequence[Any]]:
        if node.op == "tf.PlaceholderWithDefault" and node.name in self._pinned:
            return lambda operands: [self._pinned[node.name]]
        is_function = node.op.removeprefix("tf.") in self.model.functions
        handler = HANDLERS.get(node.op, call_by_op_name if is_function else None)
        if handler is not None:
            return lambda operands: handler(self, node, *operands)
        return self.kernel(node)

    def kernel(self, node: Node) -> Callable[[Sequence[Any]], Sequence[Any]]:
        spec = find_spec(node.op)
        if spec is None or spec.kernel is None:
            raise CannotEvaluate(f"the evaluator does not know the op {describe(node)}")
        return (DefinitionCall if spec.definition and spec.pure else KernelCall)(node, spec, self.limits)


def _reason_to_skip(node: Node, operands: Sequence[Any], leaders: Sequence[Any]) -> Any:
    """DEAD or a `Failed` if that is what the node's results are; None if it runs."""
    if node.op in _MERGE:
        return DEAD if all(operand is DEAD for operand in operands) else None
    if node.op == "tf.ControlTrigger":
        return None
    if any(item is DEAD for item in (*operands, *leaders)):
        return DEAD
    # What goes into a branch may be needed only on the side that is not taken.
    vital = () if node.op in TAKE_FAILURES else operands[1:] if node.op in _SWITCH else operands
    return next((item for item in (*vital, *leaders) if isinstance(item, Failed)), None)
