"""What training leaves in a graph."""

from surgery.rewrite import Pass

PASSES: list[Pass] = []
