"""Holds each op of a quantized file, as a real runtime computes it, to a simulation of that op alone.

Compared from end to end, two right computations drift apart by as much as the rounding itself, and a faulty kernel
could hide in that. So every tensor is made an output, and each op is simulated on the runtime's own operands.
"""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import formats
from ..ir import CONST, Array, Graph, Model, Node, Value, numpy_dtype
from ..limits import Limits
from ..ops.traits import Recurrent
from ..runtimes import Workers
from ..targets.op_names import display_name
from .calibration import Lenient
from .pairing import pair
from .runners import Evaluated, Outputs, Run, Side, Trial, runners

_NESTED_CALLS = 12  # of a loop's body or a branch
_STEPS = 2  # fixed-point kernels round twice
_TABLE_STEPS = 128  # 16-bit kernels interpolate in tables; this is half a step of 8 bits
# Near zero these are too steep for their tables. That is the kernel's way, and it shows in the loss.
_STEEP, _STEEP_STEPS = ("tfl.RSQRT", "tfl.LOG"), 2048
_DRIFT = 0.03  # of its range: the root-mean-square error of an op that rounds inside as well
_FLOAT_SHARE, _HYBRID_SHARE, _FLIPS = 1e-3, 0.05, 0.05


@dataclass
class Inspection:
    """`steps` is the largest difference of an 8-bit result. `outputs` are the main graph's, in the runtime."""

    fault: str = ""
    tensor: str | None = None
    steps: int = 0
    outputs: Outputs | None = None


class _Recorder(Lenient):
    """Notes what each graph is called with."""

    def __init__(self, model: Model, limits: Limits) -> None:
        super().__init__(model, limits)
        self.calls: dict[Graph, list[Sequence[Array]]] = defaultdict(list)

    def call(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        if len(self.calls[graph]) < _NESTED_CALLS and all(isinstance(x, np.ndarray) for x in arguments):
            self.calls[graph].append(arguments)
        return super().call(graph, arguments)


def inspect_ops(side: Side, calls: dict[int, list[list[Array]]], workers: Workers) -> Inspection:
    """`calls` has, for each entry point of the side's model, the inputs of some consecutive runs."""
    model, found = side.subject.model, Inspection()
    recorder = _Recorder(model, side.limits)
    for index, runs in calls.items():
        recorder.calls[model.graphs[index]] = [*runs]
        for inputs in runs[:2] if any(node.graphs for node in model.graphs[index].nodes) else ():
            recorder.run(inputs, index)
        recorder.calls[model.graphs[index]] = [*runs]
    for graph, arguments in recorder.calls.items():
        if arguments and not found.fault:
            _inspect_graph(graph, arguments, side, workers, found)
    return found


def _inspect_graph(
    graph: Graph, runs: Sequence[Sequence[Array]], side: Side, workers: Workers, found: Inspection
) -> None:
    probe, is_main = graph.copy(), graph is side.subject.model.graph
    own = probe.outputs if is_main else []
    values = list(dict.fromkeys([*own, *_computed(probe)]))
    if not values:
        return
    for position, value in enumerate(probe.inputs):
        value.name = f"probe_input_{position}"
    probe.set_outputs(values, [f"probe_{position}" for position in range(len(values))])
    model = replace(side.subject.model, graphs=[probe], signatures=[])
    results = _run(model, runs, side, workers)
    if is_main:
        found.outputs = [[arrays[values.index(value)] for value in own] for arrays in results]
    evaluator = Lenient(model, side.limits)
    computed: dict[Value, Array] = {}

    def compare(value: Value, simulated: Array) -> Array | None:
        if value in computed and not found.fault:
            if value.dtype == "int16" and value.node.op in _STEEP and value.node.inputs[0] in computed:
                simulated = np.where(computed[value.node.inputs[0]] < _STEEP_STEPS, computed[value], simulated)
            _judge(value, simulated, computed[value], found)
        return computed.get(value)

    evaluator.observer = compare
    for inputs, arrays in zip(runs, results):
        computed = dict(zip(values, arrays))
        if side.clears:
            evaluator.variable_tensors.clear()
        evaluator.run(inputs)


def _computed(graph: Graph) -> Iterator[Value]:
    for node in graph.ordered():
        if node.op == "state.read" or any(value.node.op != CONST for value in node.inputs):
            yield from (value for value in node.outputs if value.dtype not in ("resource", "variant", "string"))


def _run(model: Model, runs: Sequence[Sequence[Array]], like: Side, workers: Workers) -> Outputs:
    with tempfile.TemporaryDirectory(prefix="surgery-") as folder:
        path = Path(folder) / "probe.tflite"
        formats.save(model, path, model.format, like.limits)
        side = replace(
            like, subject=replace(like.subject, model=model, path=path), entries=pair(model, model, {}).before
        )
        runner = next(runners(Evaluated(side), [0], workers, is_original=False))
        (outcome,) = runner.run([Trial([Run(0, inputs) for inputs in runs])])
    if not isinstance(outcome, list):
        raise outcome
    return outcome


def _widest_range_within(node: Node) -> float:
    """A loop or a branch may give floats that it has computed in integers."""
    types = (inner.inputs[0].type for graph in node.graphs for inner in graph.find("tfl.DEQUANTIZE", nested=True))
    return max((max(t.quant.scale) * 256 ** numpy_dtype(t.dtype).itemsize for t in types if t.quant), default=0.0)


def _judge(value: Value, simulated: Array, computed: Array, found: Inspection) -> None:
    node, fault = value.node, ""
    if simulated.shape != computed.shape:
        fault = f"has the shape {list(computed.shape)}, not {list(simulated.shape)}"
    elif simulated.size:
        gaps = np.nan_to_num(np.abs(simulated.astype(np.float64) - computed))
        largest = float(gaps.max())
        if value.is_quantized and (node.trait(Recurrent) is not None or node.graphs):
            is_wrong = np.sqrt(np.mean(gaps**2)) > _DRIFT * 256**computed.itemsize
        elif value.is_quantized:
            is_wrong = largest > (_STEPS if computed.itemsize == 1 else _TABLE_STEPS)
            found.steps = max(found.steps, int(largest) if computed.itemsize == 1 else 0)
        elif computed.dtype.kind == "f":
            share = _HYBRID_SHARE if node.is_hybrid or node.graphs else _FLOAT_SHARE
            size = max(float(np.nan_to_num(np.abs(simulated), posinf=0).max()), 1e-3)
            is_wrong = largest > max(share * size, _DRIFT * _widest_range_within(node))
        else:
            is_wrong = np.count_nonzero(gaps) > (np.ceil(_FLIPS * gaps.size) if node.is_quantized else 0)
        fault = f"is off by {largest:.3g}{' steps' * value.is_quantized}" if is_wrong else ""
    if fault:
        found.fault, found.tensor = f"the result of {display_name(node.op, 'tflite')} '{node.name}' {fault}", node.name
