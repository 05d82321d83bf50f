"""Runs two models on the same inputs and says whether they agree. docs/verification.md gives the rules."""

from .comparison import compare
from .diagnosis import Witness
from .subject import Subject
from .verdict import OutputReport, Verdict

__all__ = ["OutputReport", "Subject", "Verdict", "Witness", "compare"]
