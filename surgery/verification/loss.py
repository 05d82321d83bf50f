"""What quantization cost: how far each output of the written file is from the original's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ..ir import Array
from .verdict import Verdict


@dataclass
class OutputLoss:
    """`error` is the root-mean-square error as a share of the original's; for labels, the share that changed.

    `changed_labels` is the share of samples whose largest element moved, for an output that is a row of scores.
    """

    name: str
    error: float
    changed_labels: float | None = None


@dataclass
class Loss:
    """Measured on `samples` inputs. `costliest` has, by layer, the output error that its rounding alone causes."""

    outputs: list[OutputLoss]
    samples: int
    held_out: bool
    limit: float
    costliest: dict[str, float] = field(default_factory=dict)
    layers: dict[str, float] = field(default_factory=dict)  # the same for every layer that was tried

    @property
    def worst(self) -> OutputLoss:
        return max(self.outputs, key=lambda output: output.error)


@dataclass
class QuantizedVerdict(Verdict):
    """The verdict on a quantized model. `error` is that of the worst output of `loss`."""

    loss: Loss | None = None

    def as_dict(self) -> dict[str, Any]:
        loss = asdict(self.loss) if self.loss else None
        for output in loss["outputs"] if loss else ():
            output["error"] = output["error"] if math.isfinite(output["error"]) else None
        return {**super().as_dict(), "loss": loss}


def output_loss(name: str, wanted: Sequence[Array], got: Sequence[Array]) -> OutputLoss:
    """Compare one output over all runs. Quantized outputs come as the real numbers that they stand for."""
    if any(first.shape != second.shape for first, second in zip(wanted, got)):
        return OutputLoss(name, math.inf)
    want, have = (np.concatenate([array.ravel() for array in side]) for side in (wanted, got))
    if want.dtype.kind != "f":
        share = float(np.mean(want != have)) if want.size else 0.0
        return OutputLoss(name, share, share)
    want = want.astype(np.float64)
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(have - want) / (np.linalg.norm(want) or 1.0))
    changed = None
    if all(1 <= array.ndim <= 2 and array.shape[-1] > 1 and array.size for array in wanted):
        changed = float(np.mean([np.mean(a.argmax(-1) != b.argmax(-1)) for a, b in zip(wanted, got)]))
    return OutputLoss(name, error if math.isfinite(error) else math.inf, changed)
