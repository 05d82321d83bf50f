"""How long one file takes to run, over how long another does, each on one thread."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

LEAST_RUNS, LEAST_SECONDS, LOADINGS = 15, 1, 3


def _ratio(ours: Callable[[], object], theirs: Callable[[], object]) -> float:
    """The two run in turn, so that any drift hits them alike."""
    ratios: list[float] = []
    first = time.process_time()
    while len(ratios) < LEAST_RUNS or time.process_time() - first < LEAST_SECONDS:
        start = time.process_time()
        ours()
        between = time.process_time()
        theirs()
        ratios.append((between - start) / (time.process_time() - between))
    return statistics.median(ratios)


def _in_both_orders(load: Callable[[Path], Callable[[], object]], ours: Path, theirs: Path) -> float:
    """Where in memory the weights happen to lie is worth a percent or two, so each file is loaded several times."""
    pairs = [(_ratio(load(ours), load(theirs)), 1 / _ratio(load(theirs), load(ours))) for _ in range(LOADINGS)]
    return statistics.geometric_mean(ratio for pair in pairs for ratio in pair)


def _data(shape: Any) -> Any:
    return np.random.default_rng(0).random([size if isinstance(size, int) else 1 for size in shape], np.float32)


def _interpreter(path: Path) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], _data(port["shape"].tolist()))
    return interpreter


def in_litert(ours: Path, theirs: Path) -> float:
    """With the default delegate, XNNPACK."""
    return _in_both_orders(lambda path: _interpreter(path).invoke, ours, theirs)


def delegated_parts(path: Path) -> int:
    """The number of stretches that XNNPACK takes. Each op that it hands back ends one."""
    return sum(op["op_name"] == "DELEGATE" for op in _interpreter(path)._get_ops_details())


def in_onnx_runtime(ours: Path, theirs: Path) -> float:
    import onnxruntime

    def runner(path: Path) -> Callable[[], object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return partial(session.run, None, {port.name: _data(port.shape) for port in session.get_inputs()})

    return _in_both_orders(runner, ours, theirs)
