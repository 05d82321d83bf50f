"""Targets for ONNX files, and what passes need to know of ONNX's ops. Importing this does not import `onnx`."""
