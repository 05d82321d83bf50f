"""Quantized and half-precision forms."""
