"""What training leaves in a graph."""

from surgery.rewrite import Pass, passes_in

from . import branches, freeze

PASSES: list[Pass] = passes_in(freeze, branches)
