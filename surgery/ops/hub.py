"""Registers the hub op set, which is TensorFlow's."""
