"""Folding arithmetic into weights."""

from surgery.rewrite import Pass

PASSES: list[Pass] = []
