"""Runs models for the tests. Each real runtime lives in one child process, so an abort fails only its own test."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

from surgery import formats
from surgery.ir import Model, infer_graph
from surgery.jobs.verify import bind_as_it_is
from surgery.limits import Limits
from surgery.rewrite import Bindings
from surgery.runtimes import RUNTIMES, Call, Evaluator
from surgery.runtimes.choice import choices
from surgery.testing import shared_workers


def interpreter_of(runtime):
    """The interpreter that `.ci/runtimes` made for a runtime; None if there is none."""
    folder = os.environ.get("SURGERY_TEST_RUNTIMES")
    python = Path(folder or "", runtime, "bin", "python")
    return str(python) if folder and python.exists() else None


def _best_choice(runtime):
    return next(choices(runtime, RUNTIMES[runtime].format, shared_workers(), interpreter_of(runtime)), None)


def require(runtime):
    """Skips the test, or fails it in CI, unless that very runtime is at hand. Gives its `runtime_python`."""
    choice = _best_choice(runtime)
    if not (choice and choice.is_target):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{runtime} is missing; see .ci/runtimes")
    return choice.python


def _output_types(model, names):
    """A GraphDef does not say what its outputs are, nor their shapes."""
    model = model.copy()
    if not model.graph.outputs:
        model = bind_as_it_is(model, Bindings(outputs=tuple(names)), Limits()).model
    infer_graph(model.graph)
    types = {name: (value.dtype, value.shape) for name, value in zip(model.graph.output_names, model.graph.outputs)}
    return [types[name] for name in names]


def run_many(runtime, model, runs, outputs=None, signature=None):
    """The outputs of consecutive runs in a runtime, such as "litert". If it is missing, its stand-in runs them.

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
    types = _output_types(loaded, fetched) if loaded and runtime.startswith(("opencv", "armnn-parser")) else ()
    calls = []
    for inputs in runs:
        is_named = isinstance(inputs, Mapping)
        names = list(inputs) if is_named and (signature or RUNTIMES[runtime].format != "tflite") else ports
        arrays = [inputs[name] for name in names] if is_named else inputs
        calls.append(Call([np.asarray(array) for array in arrays], names, fetched, signature, False, types))
    if (choice := _best_choice(runtime)) is None:
        require(runtime)
    return choice.worker(shared_workers()).run(data, calls)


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
