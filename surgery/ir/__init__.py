"""The graph that every model is lifted into. It knows no file format."""

from .builder import Builder, add_staged, as_values, build_graph, live_nodes
from .graph import Graph
from .inference import constant_results, infer_graph, infer_node, run_kernel, stored_bytes
from .model import Model, Signature, Variable
from .node import CONST, INPUT, NONE, Effect, Node, Value, constant_node
from .opspec import OpSpec, find_spec, specs
from .printer import format_graph, format_node
from .types import FLOATS, INTEGERS, UNKNOWN, Array, Quant, Shape, Type, dtype_name, numpy_dtype

__all__ = [
    "CONST", "FLOATS", "INPUT", "INTEGERS", "NONE", "UNKNOWN", "Array", "Builder", "Effect", "Graph", "Model", "Node",
    "OpSpec", "Quant", "Shape", "Signature", "Type", "Value", "Variable", "add_staged", "as_values", "build_graph",
    "constant_node", "constant_results", "dtype_name", "find_spec", "format_graph", "format_node", "infer_graph",
    "infer_node", "live_nodes", "numpy_dtype", "run_kernel", "specs", "stored_bytes",
]  # fmt: skip
