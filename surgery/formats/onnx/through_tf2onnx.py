"""One straight-line graph of TensorFlow ops, through tf2onnx."""

from __future__ import annotations

import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import Refusal
from ...ir import Graph, Model
from ...limits import Limits
from .. import serialize
from . import require
from .reader import read_graph

_QUIET_LOGGERS = ("tf2onnx", "tensorflow", "absl")


def convert(graph: Graph, opset: int, limits: Limits) -> Graph:
    """The same computation in `onnx.*` nodes. Inputs keep their names, and outputs their order."""
    ops = {node.op.removeprefix("tf.") for node in graph.nodes if node.inputs} - {"Identity"}
    for module in ("tensorflow", "tf2onnx"):
        require(module, f"Writing {', '.join(sorted(ops))} as ONNX", "tensorflow")
    frozen = b"".join(serialize(Model("pb", [graph]), "pb", limits))
    with _silence():
        tensorflow, tf2onnx = map(importlib.import_module, ("tensorflow", "tf2onnx"))
        try:
            proto = _run(tensorflow, tf2onnx, graph, frozen, opset)
        except MemoryError:
            raise
        except Exception as error:  # it reports what it cannot convert with any exception at hand
            raise Refusal(f"tf2onnx cannot convert the repaired graph: {error}") from error
    converted = read_graph(proto, limits)
    for node in converted.nodes:
        if node.op.startswith("onnx.") and node.spec is None:
            raise Refusal(f"tf2onnx has no ONNX op for {node.op.rpartition('.')[2]} '{node.name}'")
    return converted


def _run(tensorflow: Any, tf2onnx: Any, graph: Graph, frozen: bytes, opset: int) -> Any:
    inputs = {f"{value.name}:0": value.name for value in graph.inputs}
    outputs = [f"{name}:0" for name in graph.output_names]
    shapes = {
        f"{node.name}:{value.index}": value.shape for node in graph.nodes if node.inputs for value in node.outputs
    }
    with tensorflow.Graph().as_default() as imported:
        tensorflow.import_graph_def(tensorflow.compat.v1.GraphDef.FromString(frozen), name="")
        # TensorFlow cannot see the sizes that come from outside this graph, and tf2onnx needs many of them.
        for tensor in (tensor for op in imported.get_operations() for tensor in op.outputs):
            tensor.set_shape(shapes.get(tensor.name))

    def converted() -> Any:
        return tf2onnx.tfonnx.process_tf_graph(
            imported, opset=opset, input_names=list(inputs), output_names=outputs, tensors_to_rename=inputs
        )

    plain = converted()
    try:
        # Left to catch errors itself, it copies all the weights before each of its hundred steps.
        return tf2onnx.optimizer.optimize_graph(plain, catch_errors=False).make_model("")
    except Exception:
        return converted().make_model("")


@contextmanager
def _silence() -> Iterator[None]:
    """TensorFlow's C++ writes straight to the standard error stream, so that is diverted too."""
    loggers = [logging.getLogger(name) for name in _QUIET_LOGGERS]
    levels = [logger.level for logger in loggers]
    sys.stderr.flush()
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, warnings.catch_warnings(action="ignore"):
            os.dup2(sink.fileno(), 2)
            for logger in loggers:
                logger.setLevel(logging.CRITICAL + 1)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(standard_error, 2)
        os.close(standard_error)
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
