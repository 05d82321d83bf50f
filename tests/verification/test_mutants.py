"""No planted fault that moves an output by more than ten times the model's own rounding may pass verification."""

import pytest
from verification.mutants import REPAIRS, campaign


@pytest.mark.parametrize("kind", REPAIRS)
def test_planted_faults_are_caught(kind, tmp_path):
    figures, missed = campaign(kind, 48 // len(REPAIRS[kind]), tmp_path)
    assert missed == []
    assert figures["counted"] >= 12
