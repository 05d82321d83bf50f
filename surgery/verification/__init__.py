"""Shows that two models give the same numbers."""
