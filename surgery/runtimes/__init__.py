"""What runs a model: the NumPy evaluator, and the real runtimes, each in a child process."""

from .arena import arena_size
from .evaluator import Evaluator
from .evaluator.values import CannotEvaluate, EvaluationError
from .process import Call, RuntimeFailure, RuntimeUnavailable, Worker, Workers
from .registry import RUNTIMES, is_installed

__all__ = [
    "RUNTIMES", "Call", "CannotEvaluate", "EvaluationError", "Evaluator", "RuntimeFailure", "RuntimeUnavailable",
    "Worker", "Workers", "arena_size", "is_installed",
]  # fmt: skip
