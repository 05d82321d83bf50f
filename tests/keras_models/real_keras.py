"""Builds models in the real Keras 2 and 3, and holds what surgery makes of their files to Keras's own results."""

import importlib
import warnings

import numpy as np
import pytest
from support import run_many

import surgery

SAVED_AS = [("tf_keras", "h5"), ("tf_keras", "keras"), ("keras", "h5"), ("keras", "keras")]
every_file = pytest.mark.parametrize(("release", "ending"), SAVED_AS)
both_releases = pytest.mark.parametrize(("release", "ending"), [SAVED_AS[0], SAVED_AS[-1]])


def keras_of(release):
    keras = importlib.import_module(release)
    keras.backend.clear_session()
    return keras


def saved(model, path):
    """With every weight made up, since zeros and ones would hide a mix-up. Variances stay positive."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in str(weight.dtype) and "seed" not in weight.name:
            values = rng.uniform(-0.6, 0.6, weight.shape)
            weight.assign(np.asarray(abs(values) + 0.2 if "variance" in weight.name else values, "float32"))
    for layer in model.layers:
        getattr(layer, "finalize_state", lambda: None)()  # Normalization keeps a copy of its weights
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(str(path))
    return path


def floats(*shape):
    return np.random.default_rng(len(shape)).uniform(-4, 4, shape).astype(np.float32)


def flat(results):
    if isinstance(results, dict):
        results = [results[key] for key in sorted(results)]
    return [x for part in results for x in flat(part)] if isinstance(results, list | tuple) else [results]


def assert_agrees(model, path, *runs, labels=None):
    """Each of `runs` holds the model's inputs. State is carried from one to the next."""
    saved(model, path)
    expected = [flat(model(run[0] if len(run) == 1 else list(run), training=False)) for run in runs]
    assert_gives(path, runs, [[np.asarray(array) for array in arrays] for arrays in expected], labels)


def assert_gives(path, runs, expected, labels):
    repaired = surgery.fix(path, None, target="tflite", verify="off")
    names = labels or repaired.model.graph.output_names
    wrong = [
        name
        for results, own in zip(run_many("litert", repaired.to_bytes(), runs), expected, strict=True)
        for name, got, wanted in zip(names, results, own, strict=True)
        if got.shape != wanted.shape or not np.allclose(got, wanted, rtol=1e-4, atol=1e-4)
    ]
    assert not wrong


def assert_all_agree(keras, path, sample, uses):
    """One model has all of `uses`, which are functions of its input, side by side. Its batch is open."""
    x = keras.Input(sample.shape[1:], dtype=sample.dtype.name)
    results = [(label, y) for label, use in uses.items() for y in flat(use(x))]
    model = keras.Model(x, [y for _, y in results])
    assert_agrees(model, path, [sample], labels=[label for label, _ in results])


def configured(keras, table):
    """`table` has rows of a class's name, its arguments and its options. Classes that this Keras lacks are left out."""
    rows = [
        (name, rest[:-1], rest[-1]) if rest and isinstance(rest[-1], dict) else (name, rest, {})
        for name, *rest in table
    ]
    return {
        f"{name}{args}{options}": getattr(keras.layers, name)(*args, **options)
        for name, args, options in rows
        if hasattr(keras.layers, name)
    }
