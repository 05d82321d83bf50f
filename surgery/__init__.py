"""Repair a trained model that its runtime refuses.

import surgery
surgery.fix("model.tflite", "fixed.tflite", target="tflite-micro")
"""

from . import ops as ops  # names the modules that describe each dialect
from .api import check, fix, load, save, verify
from .checking import Findings
from .errors import (
    Blocker,
    Decline,
    LimitError,
    MissingExtra,
    ModelError,
    PassError,
    Refusal,
    SurgeryError,
    UsageError,
    VerificationError,
)
from .ir import Builder, Graph, Model, Node, Type, Value
from .limits import Limits
from .results import Repaired
from .rewrite import Context, Phase, RuleBuilder, Runs, graph_pass, rule

__all__ = [
    "Blocker", "Builder", "Context", "Decline", "Findings", "Graph", "LimitError", "Limits", "MissingExtra", "Model", "ModelError",
    "Node", "PassError", "Phase", "Refusal", "Repaired", "RuleBuilder", "Runs", "SurgeryError", "Type", "UsageError",
    "Value", "VerificationError", "check", "fix", "graph_pass", "load", "rule", "save", "verify",
]  # fmt: skip
