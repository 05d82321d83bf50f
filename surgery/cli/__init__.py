"""The command line."""

from __future__ import annotations

import gc
import os
from collections.abc import Sequence

from ..collector import collector_paused


def main(argv: Sequence[str] | None = None) -> int:
    # Waiting BLAS threads spin, which doubles the cost of verification; the real runtime uses another core meanwhile.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for ONNX Runtime, if this process imports it
    with collector_paused():
        from .dispatch import run

        status = run(argv)
        if argv is None:
            gc.freeze()  # the process is about to end, and need not take the graph apart first
        return status
