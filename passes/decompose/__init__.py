"""Hub ops in terms of other hub ops, for targets that lack them."""

from surgery.rewrite import Pass

PASSES: list[Pass] = []
