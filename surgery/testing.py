"""Helpers for testing a pass, your own or a built-in one.

def test_unpack_becomes_split():
    assert_repairs(one_op("tf.Unpack", f32(2, 3, 4), axis=1, num=3), "unpack-to-split", absent=["tf.Unpack"])

def test_unknown_shape_is_explained():
    assert_declines(one_op("tf.Unpack", f32(None, 3), axis=1, num=3), "unpack-to-split", because="--shape")
"""

from __future__ import annotations

import atexit
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from . import formats, targets
from .errors import Decline, Refusal
from .formats.tensorflow import tensor_name
from .ir import CONST, INPUT, NONE, Array, Builder, Model, Quant, Type, Value, Variable, build_graph
from .ir.builder import Body
from .jobs import plan
from .jobs.verify import bind_as_it_is
from .limits import Limits
from .rewrite import Bindings, Context, Pass, pipeline
from .runtimes import Workers
from .verification import Subject, compare

__all__ = [
    "assert_declines", "assert_repairs", "boolean", "build_model", "f16", "f32", "f64", "i8", "i16", "i32", "i64",
    "one_op", "op_counts", "shared_workers", "u8", "weights",
]  # fmt: skip

Passes = str | Pass | Sequence[str | Pass]


def _tensor_of(dtype: str) -> Callable[..., Type]:
    def tensor(*shape: int | None, scale: float | None = None, zero_point: int = 0) -> Type:
        return Type(dtype, shape, None if scale is None else Quant((float(np.float32(scale)),), (zero_point,)))

    tensor.__doc__ = f"A {dtype} tensor's type. None is an unknown size; `scale` makes it quantized."
    return tensor


f16, f32, f64 = map(_tensor_of, ("float16", "float32", "float64"))
i8, u8, i16, i32, i64, boolean = map(_tensor_of, ("int8", "uint8", "int16", "int32", "int64", "bool"))


def weights(*shape: int, seed: int = 0) -> Array:
    """Random float32 values, the same for the same arguments."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape) * 0.5, np.float32)


def build_model(
    inputs: Sequence[Type] | dict[str, Type],
    body: Body,
    format: str | None = None,
    variables: Mapping[str, Variable] | None = None,
) -> Model:
    """A model whose outputs are what `body(builder, *inputs)` returns. Its format follows from its ops by default."""
    graph = build_graph(inputs, body, "main")
    dialects = {node.op.partition(".")[0] for node in graph.walk()}
    format = format or ("tflite" if dialects & {"tfl", "custom"} else "onnx" if "onnx" in dialects else "pb")
    return Model(format, [graph], variables=dict(variables or {}))


def one_op(op: str, /, *operands: Any, **attrs: Any) -> Model:
    """A model of one node. An operand that is a `Type` becomes an input; arrays and numbers become constants."""

    def body(b: Builder, *inputs: Value) -> list[Value]:
        remaining = iter(inputs)
        return b.emit(op, *[next(remaining) if isinstance(item, Type) else item for item in operands], **attrs)

    return build_model([item for item in operands if isinstance(item, Type)], body)


def op_counts(model: Model) -> Counter[str]:
    """How often each op occurs, in nested graphs too. Inputs and constants are not counted."""
    return Counter(node.op for node in model.walk() if node.op not in (CONST, INPUT, NONE))


@cache
def shared_workers() -> Workers:
    """Real runtimes that stay loaded from one test to the next."""
    workers = Workers()
    atexit.register(workers.close)
    return workers


def assert_repairs(
    model: Model,
    passes: Passes,
    target: plan.TargetChoice | None = None,
    *,
    absent: Iterable[str] = (),
    present: Iterable[str] = (),
    data: Mapping[str, Any] | None = None,
    bindings: Bindings | None = None,
    tolerance: float | None = None,
) -> Model:
    """Repair a copy of `model`, and return the result as read back from its file.

    Checks that each of `passes` fired; that no op of `absent` is left and each of `present` is there; that inputs
    and outputs are the same; that the saved file gives the original's numbers in its format's real runtime; and that
    a second repair changes nothing. With a `target`, the passes must be needed for it, or be ones that run on request.
    """
    context = _context(model.copy(), passes, target, bindings)
    pipeline.bind(context)
    original = context.model.copy()
    failures = pipeline.repair(context)
    assert not failures, "; ".join(f"{f.node.op}: {f.objection}: {f.reasons}" for f in failures)
    fired = {item.name for item in context.passes if item.name in context.changes}
    fired |= {group for item in context.passes if item.name in fired for group in item.part_of}
    assert fired >= _names(passes), f"only {sorted(context.changes)} fired; declined: {context.declined}"
    _assert_same_interface(original, context)

    with tempfile.TemporaryDirectory(prefix="surgery-test-") as folder:
        path = Path(folder) / f"model.{context.target.format}"
        formats.save(context.model, path, context.target.format)
        written = _read_back(path, context.model)
        counts = op_counts(written) + op_counts(context.model)
        assert not (left := [op for op in absent if op_counts(written)[op]]), f"{left} are left in {op_counts(written)}"
        assert not (missing := [op for op in present if not counts[op]]), f"{missing} are not in {counts}"
        verdict = compare(
            Subject(original, prefers_tensorflow=True),
            Subject(written, path, context.target.runtime, prefers_tensorflow=True),
            pinned=context.pinned,
            carried=context.carried,
            resets=context.added_state,
            data=data,
            tolerance=tolerance,
            inexact=any(note.kind == "inexact" for note in context.notes),
            workers=shared_workers(),
        )
    assert verdict.status == "verified", str(verdict)

    again = _context(context.model.copy(), passes, target, None)
    pipeline.bind(again)
    pipeline.repair(again)
    assert op_counts(again.model) == op_counts(context.model), f"a second repair ran {sorted(again.changes)}"
    return written


def assert_declines(
    model: Model,
    passes: Passes,
    because: str = "",
    target: plan.TargetChoice | None = None,
    *,
    bindings: Bindings | None = None,
) -> None:
    """Check that `passes` leave a copy of `model` alone, and that the user is told a reason that contains `because`."""
    context = _context(model.copy(), passes, target, bindings)
    try:
        pipeline.bind(context)
        reasons = [reason for failure in pipeline.repair(context) for reason in (failure.objection, *failure.reasons)]
    except (Refusal, Decline) as refusal:
        reasons = [str(refusal)]
    reasons += [*context.declined.values(), *(note.text for note in context.notes if note.kind == "warning")]
    assert _names(passes).isdisjoint(context.changes), f"{sorted(context.changes)} fired"
    assert not because or any(because in reason for reason in reasons), f"'{because}' is in none of {reasons}"


def _listed(passes: Passes) -> list[str | Pass]:
    return (
        list(plan.split_names(passes))
        if isinstance(passes, str)
        else [passes]
        if isinstance(passes, Pass)
        else [*passes]
    )


def _names(passes: Passes) -> set[str]:
    return {item if isinstance(item, str) else item.name for item in _listed(passes)}


def _context(model: Model, passes: Passes, target: plan.TargetChoice | None, bindings: Bindings | None) -> Context:
    chosen = plan.resolve_target(target)
    format = chosen.format if chosen else model.format
    context = plan.plan_job(model, format, chosen, _listed(passes), bindings or Bindings(), Limits())
    if chosen is None and format == "tflite" and not Subject(model).has_flex_ops:
        context.target = targets.format_target(format)  # with Flex ops in it, LiteRT could not run the result
    return context


def _assert_same_interface(original: Model, context: Context) -> None:
    """Pinned and unused inputs may go, and state may be added at the end."""
    for old, new in zip(original.graphs, context.model.graphs):
        assert new.output_names[: len(old.outputs)] == old.output_names, f"the outputs became {new.output_names}"
        names = [value.label for value in new.inputs]
        kept = [value.label for value in old.inputs if value.label in names]
        assert names[: len(kept)] == kept, f"the inputs became {names}"
        assert len(names) - len(kept) == len(new.outputs) - len(old.outputs), f"the inputs became {names}"


def _read_back(path: Path, model: Model) -> Model:
    written = formats.load(path.read_bytes())
    if written.format == "pb":
        bind_as_it_is(written, Bindings(outputs=tuple(map(tensor_name, model.graph.output_names))), Limits())
    return written
