"""Runs models for the tests. Each real runtime lives in one child process, so an abort fails only its own test."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from surgery import formats
from surgery.ir import Model
from surgery.runtimes import RUNTIMES, Call, Evaluator
from surgery.testing import shared_workers


def run_many(runtime, model, runs, outputs=None, signature=None):
    """The outputs of consecutive runs in "litert", "tflite-micro", "tensorflow" or "onnxruntime".

    `model` is a Model, a path, bytes or a protobuf message. Each run's inputs are a list, or a dict by name. `outputs`
    names the tensors to fetch, which a GraphDef needs; a `signature` takes both by its keys.
    """
    if isinstance(model, Model):
        loaded, data = model, b"".join(formats.serialize(model, RUNTIMES[runtime].format))
    else:
        data = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        data = Path(data).read_bytes() if isinstance(data, str | Path) else bytes(data)
        by_name = runtime in ("tensorflow", "onnxruntime") or signature
        loaded = None if by_name and isinstance(runs[0], Mapping) else formats.load(data)
    ports = [value.label for value in loaded.graph.inputs] if loaded else []
    fetched = list(outputs or (loaded.graph.output_names if loaded else ()))
    calls = []
    for inputs in runs:
        is_named = isinstance(inputs, Mapping)
        names = list(inputs) if is_named and (signature or RUNTIMES[runtime].format != "tflite") else ports
        arrays = [inputs[name] for name in names] if is_named else inputs
        calls.append(Call([np.asarray(array) for array in arrays], names, fetched, signature))
    return shared_workers()[runtime].run(data, calls)


def run_in(runtime, model, inputs, outputs=None, signature=None):
    """The outputs of one run; see `run_many`."""
    return run_many(runtime, model, [inputs], outputs, signature)[0]


def evaluate(model, inputs):
    """The outputs of one run in the NumPy evaluator."""
    if isinstance(inputs, Mapping):
        inputs = [inputs.get(value.label) for value in model.graph.inputs]
    return Evaluator(model).run(inputs)


def assert_close(actual, expected, tolerance=1e-5):
    """Equal dtypes and shapes; floats within a share of the largest expected value, all else exact. Takes lists too."""
    if isinstance(expected, list | tuple):
        for got, want in zip(actual, expected, strict=True):
            assert_close(got, want, tolerance)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * float(largest))
    else:
        np.testing.assert_array_equal(actual, expected)
