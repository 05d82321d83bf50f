"""What runs a model: the NumPy evaluator, and the real runtimes, each in a child process."""

from typing import TYPE_CHECKING

from ..lazy import lazy_names
from .registry import RUNTIMES, is_installed

if TYPE_CHECKING:
    from .arena import arena_size
    from .evaluator import Evaluator
    from .evaluator.values import CannotEvaluate, EvaluationError
    from .process import Call, RuntimeFailure, RuntimeUnavailable, Worker, Workers
else:
    __getattr__ = lazy_names(
        __name__,
        {
            ".arena": ("arena_size",),
            ".evaluator": ("Evaluator",),
            ".evaluator.values": ("CannotEvaluate", "EvaluationError"),
            ".process": ("Call", "RuntimeFailure", "RuntimeUnavailable", "Worker", "Workers"),
        },
    )

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "RUNTIMES", "Call", "CannotEvaluate", "EvaluationError", "Evaluator", "RuntimeFailure", "RuntimeUnavailable",
    "Worker", "Workers", "arena_size", "is_installed",
]  # fmt: skip
