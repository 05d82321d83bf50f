"""What a rule and a pass are, and the code that applies them."""

from .changes import Change, Example, Sketch
from .context import Bindings, Carried, Context, Note, RuleBuilder
from .driver import RuleIndex, sweep
from .legalize import Failure, Legalizer
from .passes import GraphPass, Pass, Phase, Rule, Runs, graph_pass, passes_in, rule
from .replacement import replace

__all__ = [
    "Bindings", "Carried", "Change", "Context", "Example", "Failure", "GraphPass", "Legalizer", "Note", "Pass", "Phase",
    "Rule", "RuleBuilder", "RuleIndex", "Runs", "Sketch", "graph_pass", "passes_in", "replace", "rule", "sweep",
]  # fmt: skip
