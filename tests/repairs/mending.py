"""Repairs a model for a target, and runs the file in that target's own runtime."""

from pathlib import Path

from support import assert_close, evaluate, require, run_in

import surgery
from surgery import formats
from surgery.targets import load_target

HERE = Path(__file__).parent
_ON_DEVICES = ("nnapi", "armnn")


def repaired(model, target, **options):
    """The repaired file, read back. Verification is off: the tests do their own."""
    return formats.load(surgery.fix(model, target=target, verify="off", **options).to_bytes())


def runtime_of(target):
    runtime = load_target(target).runtime
    if runtime not in _ON_DEVICES:
        require(runtime)
    return runtime


def run_repaired(model, target, inputs):
    data = surgery.fix(model, target=target, verify="off").to_bytes()
    names = model.graph.output_names if load_target(target).format == "pb" else None
    return run_in(runtime_of(target), data, inputs, names)


def assert_mended(model, target, inputs, tolerance=1e-5):
    wanted = evaluate(model, inputs)
    results = run_repaired(model, target, inputs)
    assert_close([got.reshape(want.shape) for got, want in zip(results, wanted, strict=True)], wanted, tolerance)


def blocked_ops(model, target):
    return {blocker.op for blocker in surgery.check(model, target=target).blockers}
