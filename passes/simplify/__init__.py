"""Folding and algebra."""

from surgery.rewrite import Pass

PASSES: list[Pass] = []
