"""The models in fixtures/, and the runs that TensorFlow recorded for them."""

from pathlib import Path

import numpy as np

from surgery import formats

from . import assert_close, run_many

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"


def model_path(name):
    return next(path for path in (FIXTURES / name).glob("model.*") if path.suffix in (".pb", ".tflite", ".h5", ".onnx"))


def recorded_runs(name, file="io.npz"):
    """Each run's inputs and outputs, by name."""
    runs = {}
    for key, array in np.load(FIXTURES / name / file).items():
        side, _, tensor = key.partition("/")
        runs.setdefault(side.lstrip("inout"), ({}, {}))[side.startswith("out")][tensor.removesuffix(":0")] = array
    return list(runs.values())


def assert_as_recorded(runtime, data, name, file="io.npz", tolerance=1e-4):
    """A repaired file gives, in a real runtime, what the original gave."""
    runs, model = recorded_runs(name, file), formats.load(data)
    feeds = [
        {value.label: inputs[value.label.removesuffix(":0")] for value in model.graph.inputs} for inputs, _ in runs
    ]
    names = model.graph.output_names or list(runs[0][1])
    # The runs were recorded with the state of fused cells reset in between.
    series = [[feed] for feed in feeds] if any(node.op == "tfl.VARIABLE_TENSOR" for node in model.walk()) else [feeds]
    actual = [results for some in series for results in run_many(runtime, data, some, names)]
    for results, (_, wanted) in zip(actual, runs, strict=True):
        assert_close(results, [wanted[name.removesuffix(":0")] for name in names], tolerance)
