"""Folding and algebra."""

from surgery.rewrite import Pass, passes_in

from . import algebra, constants, duplicates, rows

PASSES: list[Pass] = passes_in(
    constants,
    algebra,
    rows,
    duplicates,
)
