"""Folding and algebra."""
