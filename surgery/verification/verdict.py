"""What a comparison found."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from .diagnosis import Witness

Status = Literal["verified", "mismatch", "not verified"]


@dataclass
class OutputReport:
    """One output over all runs. `error` and `tolerance` are shares of its largest value.

    `steps` is the error of an integer output. `note` says why the output proves nothing, if it does not.
    """

    name: str
    signature: str | None = None
    error: float = 0.0
    tolerance: float = 0.0
    steps: int | None = None
    passed: bool = True
    note: str = ""


@dataclass
class Float16Report:
    """The result in float16 against itself in float32. If `error` is large, `overflow` may name the first cause.

    `simulated` says that there was no device, so the evaluator rounded each tensor.
    """

    error: float
    overflow: str | None
    simulated: bool


@dataclass
class Verdict:
    """`runtimes` ran the original and the result, in that order. `error` is the largest of any output.

    After a mismatch, `first_divergence` names the tensor where it starts, and `witness` holds the inputs that show it.
    `target_ran` says that the target's own runtime computed the result, and not one that stood in for it.
    """

    status: Status
    reason: str = ""
    runtimes: tuple[str, ...] = ()
    error: float | None = None
    tolerance: float | None = None
    runs: int = 0
    outputs: list[OutputReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    first_divergence: str | None = None
    witness: Witness | None = field(default=None, repr=False, compare=False)
    target_ran: bool = False
    float16: Float16Report | None = None  # only for a runtime that computes in it
    shapes: dict[str, list[tuple[int, ...]]] = field(default_factory=dict)  # by input, those that the runs had

    def as_dict(self) -> dict[str, Any]:
        """Ready for JSON: an error that is infinite, as when the shapes differ, is None."""
        return {
            "status": self.status,
            "reason": self.reason,
            "runtimes": list(self.runtimes),
            "target_ran": self.target_ran,
            "error": _finite(self.error),
            "tolerance": self.tolerance,
            "runs": self.runs,
            "shapes": {name: [list(shape) for shape in shapes] for name, shapes in self.shapes.items()},
            "outputs": [asdict(output) | {"error": _finite(output.error)} for output in self.outputs],
            "warnings": list(self.warnings),
            "first_divergence": self.first_divergence,
            **({"float16": asdict(self.float16) | {"error": _finite(self.float16.error)}} if self.float16 else {}),
        }

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None
