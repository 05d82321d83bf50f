"""What runs a model: the NumPy evaluator, and the real runtimes, each in a child process."""

from .arena import arena_size
from .evaluator import Evaluator
from .evaluator_values import CannotEvaluate, EvaluationError
from .process import RUNTIMES, Call, RuntimeFailure, RuntimeUnavailable, Worker, Workers, is_installed

__all__ = [
    "RUNTIMES", "Call", "CannotEvaluate", "EvaluationError", "Evaluator", "RuntimeFailure", "RuntimeUnavailable",
    "Worker", "Workers", "arena_size", "is_installed",
]  # fmt: skip
