"""Passes that make a model fit a budget of RAM or flash."""
