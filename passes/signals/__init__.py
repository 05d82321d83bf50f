"""Fourier transforms and complex numbers, for targets that lack them."""
