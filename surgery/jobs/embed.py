"""What firmware must provide to run a model: the resolver, the arena, and the calls of its library."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import Refusal, UsageError
from ..ir import Model
from ..limits import Limits
from ..ops.traits import Recurrent
from ..runtimes import RUNTIMES, RuntimeFailure, Workers
from ..runtimes.arena import Arena, confirmed_arena
from ..runtimes.registry import Quirk
from ..targets import Target, load_target, resolver_method, target_names
from .self_test import Recording, record

_LAST_YEAR_WITH_REPORTER = "2022"
_KEYWORDS = frozenset(
    """alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const consteval
    constexpr constinit continue decltype default delete do double else enum explicit export extern false float for
    friend goto if inline int long main mutable namespace new noexcept not nullptr operator or private protected public
    register requires return short signed sizeof static struct switch template tflite this throw true try typedef
    typeid typename union unsigned using virtual void volatile while xor loop setup""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Firmware:
    """`resets` says that each run must start from a cleared state. Without a `recording` there is no self-test.

    `takes_reporter` says that the library's calls are those of 2022, which take an `ErrorReporter`.
    """

    symbol: str
    methods: Sequence[str]
    variables: int
    arena: Arena
    takes_reporter: bool
    resets: bool
    recording: Recording | None
    warnings: Sequence[str]


def library_of(target: Target) -> Target:
    """The release of TFLite Micro that a target is, or that a sketch includes. A sketch's resolver does not count."""
    if Quirk.MANUAL_VARIABLES not in target.quirks or target.runtime not in target_names():
        raise UsageError(f"embed writes code for TFLite Micro, and {target.name} is another runtime")
    return load_target(target.runtime)


def symbol_for(model: Model, given: str | None) -> str:
    if given is None:
        symbol = re.sub(r"[^0-9A-Za-z]+", "_", model.name).strip("_") or "model"
        return f"model_{symbol}" if symbol[0].isdigit() else f"{symbol}_data" if symbol in _KEYWORDS else symbol
    if not re.fullmatch(r"[A-Za-z_][0-9A-Za-z_]*", given) or given in _KEYWORDS:
        raise UsageError(f"--name must be usable as a C++ variable, and '{given}' is not")
    return given


def requirements(
    model: Model, contents: bytes, symbol: str, library: Target, chip: str | None, limits: Limits
) -> Firmware:
    nodes = list(model.walk())
    methods = sorted(filter(None, {resolver_method(op) for op in {node.op for node in nodes}}))
    variables = {(node.get("container"), node.get("shared_name")) for node in nodes if node.op == "tfl.VAR_HANDLE"}
    warnings, recording = [], None
    with Workers() as workers:
        try:
            arena = confirmed_arena(contents, chip, workers["tflite-micro"], runtime=library.runtime)
        except RuntimeFailure as failure:
            raise Refusal(f"TFLite Micro cannot run {model.name}: {failure}") from failure
        try:
            recording = record(model, contents, workers["tflite-micro"], limits)
        except Refusal as refusal:
            warnings.append(f"there is no self-test, since {refusal}")
    if arena.unknown_ops:
        warnings.append(f"the arena leaves out what {', '.join(arena.unknown_ops)} may need")
    # A reset clears every kind of state, so it would also clear what is meant to last.
    streams = [cell.streams for node in nodes if (cell := node.trait(Recurrent))]
    resets = bool(streams) and not (variables or any(streams))
    if not resets and not all(streams):
        warnings.append("its fused LSTM is not reset between runs, since that would clear the model's other state too")
    takes_reporter = "" < RUNTIMES[library.runtime].release <= _LAST_YEAR_WITH_REPORTER
    return Firmware(symbol, methods, len(variables), arena, takes_reporter, resets, recording, warnings)
