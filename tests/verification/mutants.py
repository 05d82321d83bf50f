"""Plants faults in repaired models, and asks verification about each.

For a larger run than the tests make:  PYTHONPATH=tests python tests/verification/mutants.py 100
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from support import evaluate, run_many
from verification.networks import classifier, detector, hybrid, integer

import surgery
from surgery import formats
from surgery.ir import CONST
from surgery.runtimes import RuntimeFailure
from surgery.testing import shared_workers
from surgery.verification import Subject, compare

# By kind: each model, and how it is repaired.
REPAIRS = {
    "float": [(classifier, {"target": "nnapi-1.0"}), (detector, {"target": "nnapi-1.0"})],
    "int8": [(lambda: integer(classifier()), {"target": "tflite-micro"})],
    "inexact": [
        (lambda: integer(classifier(), "uint8"), {"target": "tflite-micro"}),
        (lambda: integer(classifier()), {"passes": "reduce-by-convolving,layer-in-float"}),
        (lambda: hybrid(detector()), {"target": "tflite-micro"}),
    ],
}
# Verification allows float models 1e-4 whatever their rounding, so their own rounding counts as no less than this.
_LEAST_FLOAT_ROUNDING = 3e-5
_OTHER_OP = {"tfl.ADD": "tfl.SUB", "tfl.MUL": "tfl.ADD", "tfl.LOGISTIC": "tfl.TANH", "tfl.MAXIMUM": "tfl.MINIMUM"}


def _pick(random, items):
    return items[random.integers(len(items))] if items else None


def _changes_constant(model, random):
    """Scales or shifts one element, one row or all of a constant, by anything from a trace to its own size."""
    constants = [node.output for node in model.walk() if node.op == CONST]
    value = _pick(random, [value for value in constants if value.is_quantized or value.dtype == "float32"])
    array = np.array(value.const, np.float64, ndmin=1)
    size = 10 ** random.uniform(-1.5 if value.is_quantized else -4, 0) * random.choice([-1, 1])
    part = tuple(random.integers(length) for length in array.shape)[: random.choice([0, 1, array.ndim])]
    array[part] += size * (array[part] if random.random() < 0.5 else np.abs(array).max() or 1)
    if value.is_quantized:
        array = np.clip(np.round(array), np.iinfo(value.dtype).min + 1, np.iinfo(value.dtype).max)
    value.node.attrs["value"] = array.astype(value.dtype).reshape(value.shape)
    return f"{value.label}{list(map(int, part))} changed by {size:.2g}"


def _flips_constant(model, random):
    value = _pick(random, [node.output for node in model.walk() if node.op == CONST and node.output.type.size > 4])
    axis = random.integers(value.rank)
    value.node.attrs["value"] = np.flip(value.const, axis).copy()
    return f"{value.label} flipped on axis {axis}"


def _changes_op(model, random):
    node = _pick(random, [n for n in model.walk() if n.op in _OTHER_OP or "fused_activation_function" in n.attrs])
    if node.op in _OTHER_OP and (random.random() < 0.5 or "fused_activation_function" not in node.attrs):
        node.op, node.origin, node.attrs = _OTHER_OP[node.op], None, {}
        return f"{node.name} became {node.op}"
    others = sorted({"NONE", "RELU", "RELU6", "RELU_N1_TO_1"} - {node.attrs.get("fused_activation_function")})
    node.attrs["fused_activation_function"] = function = _pick(random, others)
    return f"{node.name} ends in {function}"


def _changes_quantization(model, random):
    ports = {*model.graph.inputs, *model.graph.outputs}
    value = _pick(random, [v for node in model.walk() for v in node.outputs if v.is_quantized and v not in ports])
    if value is None:
        return _changes_constant(model, random)
    quant, factor = value.type.quant, 2 ** random.uniform(-3, 5)
    if value.const is None and random.random() < 0.5:
        quant = quant._replace(zero_point=(int(random.integers(-128, 128)) + 128 * (value.dtype == "uint8"),))
    else:
        quant = quant._replace(scale=tuple(float(np.float32(scale * factor)) for scale in quant.scale))
    value.type = value.type._replace(quant=quant)
    return f"{value.label} became {value.type}"


_FAULTS = (_changes_constant,) * 3 + (_flips_constant, _changes_op, _changes_quantization)


def _saved(model, path):
    formats.save(model, path)
    return Subject(formats.load(path.read_bytes()), path)


def _outputs(path, runs):
    return np.array([outputs[0] for outputs in run_many("litert", path, runs)], np.float64)


def _by_column(array):
    return np.abs(array).reshape(-1, array.shape[-1]).max(axis=0)


class Experiment:
    """One repaired model. What a fault does is measured in LiteRT, on other inputs than verification makes up."""

    def __init__(self, build, options, folder):
        self._folder = folder
        self._original = _saved(build(), folder / "original.tflite")
        result = surgery.fix(self._original.path, folder / "repaired.tflite", verify="off", **options)
        self.is_inexact = any(note.kind == "inexact" for note in result.notes)
        self.repaired = Subject(formats.load(result.path.read_bytes()), result.path)
        (x,), (y,) = self._original.model.graph.inputs, self._original.model.graph.outputs
        samples = np.random.default_rng(1).uniform(-2, 2, (6, *x.shape)).astype(np.float32)
        self._runs = [[x.type.quant.quantize(sample, x.dtype) if x.is_quantized else sample] for sample in samples]
        self._right, original = _outputs(result.path, self._runs), _outputs(self._original.path, self._runs)
        ideal = np.array([evaluate(self._original.model, inputs)[0] for inputs in self._runs], np.float64)
        measured = np.maximum(_by_column(original - ideal), _by_column(original - self._right))
        least = 1 if y.is_quantized else _LEAST_FLOAT_ROUNDING * _by_column(original)
        self._rounding = np.maximum(measured, least)

    def verdict(self, subject):
        return compare(self._original, subject, inexact=self.is_inexact, workers=shared_workers())

    def plant(self, random):
        """A fault's description, how many times the model's own rounding it moves an output, and the verdict."""
        while True:
            model = self.repaired.model.copy()
            description = _pick(random, _FAULTS)(model, random)
            mutant = _saved(model, self._folder / "mutant.tflite")
            try:
                moved = _by_column(_outputs(mutant.path, self._runs) - self._right)
            except RuntimeFailure:
                continue  # a file that does not load is too easy
            return description, float((moved / self._rounding).max()), self.verdict(mutant).status


def campaign(kind, count, folder, seed=0):
    """Plants `count` faults in each model of a kind. Gives the figures, and the faults that should not have passed."""
    figures, missed = Counter(), []
    for number, (build, options) in enumerate(REPAIRS[kind]):
        experiment, random = Experiment(build, options, folder), np.random.default_rng([seed, number])
        assert experiment.is_inexact == (kind == "inexact"), f"{kind} {number}"
        assert (verdict := experiment.verdict(experiment.repaired)).status == "verified", f"{kind} {number}: {verdict}"
        for _ in range(count):
            description, size, status = experiment.plant(random)
            figures.update(planted=1, counted=int(size > 10), caught=int(status == "mismatch"))
            if size > 10 and status != "mismatch":
                missed.append(f"{kind} {number}: {description}, {size:.0f} times the rounding: {status}")
    return figures, missed


if __name__ == "__main__":
    for kind in REPAIRS:
        with tempfile.TemporaryDirectory() as folder:
            figures, missed = campaign(kind, int(sys.argv[1]), Path(folder), seed=1)
        print(f"{kind}: {dict(figures)}, missed {len(missed)}", *missed, sep="\n  ", flush=True)
