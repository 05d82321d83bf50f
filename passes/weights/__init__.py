"""Folding arithmetic into weights."""

from surgery.rewrite import Pass, passes_in

from . import batch_norm, embeddings

PASSES: list[Pass] = passes_in(batch_norm, embeddings)
