"""Keeps each real runtime loaded from one repair to the next, which saves most of these tests' time."""

from contextlib import nullcontext

import pytest

from surgery import runtimes
from surgery.testing import shared_workers
from surgery.verification import quantized


@pytest.fixture(autouse=True)
def _shared_runtimes(monkeypatch):
    monkeypatch.setattr(quantized, "open_workers", lambda *_: nullcontext(shared_workers()))
    monkeypatch.setattr(runtimes, "Workers", lambda: nullcontext(shared_workers()))
