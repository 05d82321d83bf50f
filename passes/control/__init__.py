"""Loops, branches and function calls."""
