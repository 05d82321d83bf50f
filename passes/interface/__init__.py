"""The model's inputs and outputs: choosing, cutting, pinning and shaping them."""

from surgery.rewrite import Pass, passes_in

from . import binding, shapes, subgraphs

PASSES: list[Pass] = passes_in(binding, shapes, subgraphs)
