"""Bounds on the search for sizes and inputs. The first runs of a model are not part of that search."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from ..errors import LimitError
from ..limits import Limits
from ..runtimes import EvaluationError
from .runners import Evaluated, Outcome, Side, Trial

Item = TypeVar("Item")

# All the tensors of one run, at a size that verification chose.
RUN_BYTES = 256 << 20
_TENSOR_BYTES = 128 << 20
_STEPS = 100_000  # a made-up scale factor or threshold can keep a loop from ending
_CPU_SECONDS = 4.0
_WALL_SECONDS = 20.0  # a runtime's own process does not count as ours, so the clock bounds that


class Budget:
    """The time that one comparison may spend on looking for inputs."""

    def __init__(self) -> None:
        self._cpu = self._wall = 0.0
        self.ran_out = False

    def within(self, attempts: Iterable[Item]) -> Iterator[Item]:
        """The attempts, until the time that the caller has spent on them is used up."""
        for attempt in attempts:
            if self._cpu >= _CPU_SECONDS or self._wall >= _WALL_SECONDS:
                self.ran_out = True
                return
            cpu, wall = time.thread_time(), time.monotonic()
            yield attempt
            self._cpu += time.thread_time() - cpu
            self._wall += time.monotonic() - wall


class Thrifty(Evaluated):
    """For a model whose cost follows from made-up inputs. It refuses those on which a run grows too long or large.

    Limits that the user has set stay as they are.
    """

    def __init__(self, side: Side, bounds_steps: bool) -> None:
        subject = side.subject
        lower = {
            "folded_bytes": _TENSOR_BYTES + 4 * subject.weight_bytes,
            "evaluation_steps": _STEPS + 20 * len(subject.nodes) if bounds_steps else side.limits.evaluation_steps,
        }
        super().__init__(side)
        self._is_lowered = side.limits == Limits()
        if self._is_lowered:
            self.evaluator.limits = Limits(
                **{name: min(low, getattr(side.limits, name)) for name, low in lower.items()}
            )

    def outcome(self, trial: Trial) -> Outcome:
        try:
            return super().outcome(trial)
        except LimitError:
            if not self._is_lowered:
                raise
            return EvaluationError("on the inputs that were made up, a run takes too much time or memory")
