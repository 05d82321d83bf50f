"""The model's inputs and outputs: choosing, cutting, pinning and shaping them."""

from surgery.rewrite import Pass

PASSES: list[Pass] = []
