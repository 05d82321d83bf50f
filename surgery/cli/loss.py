"""Prints what quantization cost."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .terminal import heading, plural, table

if TYPE_CHECKING:
    from ..verification import Verdict
    from ..verification.loss import Loss


def say_loss(verdict: Verdict | None) -> None:
    loss: Loss | None = getattr(verdict, "loss", None)
    if loss is None:
        return
    apart = " kept out of the calibration" if loss.held_out else ""
    heading(f"Loss against the original, on {plural(loss.samples, 'sample')}{apart}")
    labels = ["" if o.changed_labels is None else f"top label changed in {o.changed_labels:.1%}" for o in loss.outputs]
    table([[output.name, f"error {output.error:.2%}", changed] for output, changed in zip(loss.outputs, labels)])
    if loss.costliest:
        heading("Layers whose rounding costs most")
        table([[name, f"{cost:.2%}"] for name, cost in loss.costliest.items()])
