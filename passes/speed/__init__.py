"""Rewrites that make a converted model run faster in XNNPACK, which is where LiteRT runs float models."""
