"""TFLite's builtins, to and from the hub."""
