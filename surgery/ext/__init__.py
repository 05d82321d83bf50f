"""Everything that a plug-in imports. The built-in passes import nothing else. docs/writing-a-pass.md teaches it."""

from ..dialects.tflite import integers
from ..dialects.tflite.operands import bias_quant, quantized_as, real, real_operands
from ..errors import Blocker, Decline, LimitError, ModelError, Reason, Refusal, UsageError, did_you_mean
from ..formats.readers import Reader
from ..ir import (
    CONST,
    FLOATS,
    INPUT,
    INTEGERS,
    Array,
    Builder,
    Effect,
    Graph,
    Model,
    Node,
    Quant,
    Shape,
    Type,
    Value,
    Variable,
    build_graph,
    constant_node,
    infer_graph,
    infer_node,
    numpy_dtype,
    stored_bytes,
)
from ..ir.inference import evaluate
from ..ir.sharing import derived
from ..ir.traits import ops_with, spellings_of
from ..jobs.calibration import run_on_data
from ..ops import pictures, tables
from ..ops.declare import composite, expand, primitive
from ..ops.sizes import normalize_axes, product, shape_of_rank
from ..ops.traits import Convolution, FusesActivation, Layer, Recurrent, Slicing, Sliding
from ..ops.windows import Window, is_channels_first
from ..plugins import install
from ..rewrite import Context, Legalizer, Pass, Phase, Rule, RuleBuilder, Runs, graph_pass, passes_in, replace, rule
from ..rewrite.driver import simplified
from ..rewrite.passes import Role
from ..rewrite.terms import Term, formula
from ..runtimes.registry import Quirk, Runtime
from ..targets import Target, onnx, opencv, overstates_version
from ..targets.checks import check as target_check
from ..targets.loading import TargetFile

__all__ = [  # noqa: RUF022
    # The graph
    "CONST", "FLOATS", "INPUT", "INTEGERS", "Array", "Builder", "Effect", "Graph", "Model", "Node", "Quant", "Shape",
    "Type", "Value", "Variable", "build_graph", "constant_node", "evaluate", "infer_graph", "infer_node",
    # Sizes and weights
    "Window", "bias_quant", "derived", "is_channels_first", "normalize_axes", "numpy_dtype", "product", "quantized_as",
    "real", "real_operands", "shape_of_rank", "stored_bytes",
    # Quantizing
    "integers", "pictures", "run_on_data",
    # Ops and their traits
    "Convolution", "FusesActivation", "Layer", "Recurrent", "Slicing", "Sliding", "composite", "expand", "ops_with",
    "primitive", "spellings_of", "tables",
    # Passes
    "Context", "Legalizer", "Pass", "Phase", "Role", "Rule", "RuleBuilder", "Runs", "Term", "formula", "graph_pass",
    "passes_in", "replace", "rule", "simplified",
    # Targets, runtimes and readers
    "Quirk", "Reader", "Runtime", "Target", "TargetFile", "install", "onnx", "opencv", "overstates_version",
    "target_check",
    # Errors
    "Blocker", "Decline", "LimitError", "ModelError", "Reason", "Refusal", "UsageError", "did_you_mean",
]  # fmt: skip
