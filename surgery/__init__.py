"""Repair a trained model that its runtime refuses.

import surgery
surgery.fix("model.tflite", "fixed.tflite", target="tflite-micro")
"""

from importlib import import_module
from typing import TYPE_CHECKING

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
from .lazy import lazy_names
from .limits import Limits

# Imported on first use, so that the command line can set NumPy up before it is loaded.
_LAZY = {
    ".api": ("check", "fix", "load", "save", "verify"),
    ".jobs.check": ("Findings",),
    ".ir": ("Builder", "Graph", "Model", "Node", "Type", "Value"),
    ".jobs.results": ("Repaired",),
    ".rewrite": ("Context", "Phase", "RuleBuilder", "Runs", "graph_pass", "rule"),
    ".verification": ("Verdict",),
}

if TYPE_CHECKING:
    from .api import check, fix, load, save, verify
    from .ir import Builder, Graph, Model, Node, Type, Value
    from .jobs.check import Findings
    from .jobs.results import Repaired
    from .rewrite import Context, Phase, RuleBuilder, Runs, graph_pass, rule
    from .verification import Verdict
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("model-surgery")
        return lazy_names(__name__, _LAZY)(name)

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "Blocker", "Builder", "Context", "Decline", "Findings", "Graph", "LimitError", "Limits", "MissingExtra", "Model",
    "ModelError", "Node", "PassError", "Phase", "Refusal", "Repaired", "RuleBuilder", "Runs", "SurgeryError", "Type",
    "UsageError", "Value", "Verdict", "VerificationError", "check", "fix", "graph_pass", "load", "rule", "save",
    "verify",
]  # fmt: skip
