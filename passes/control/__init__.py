"""Loops, branches, lists and state."""

from surgery.rewrite import Pass

PASSES: list[Pass] = []
