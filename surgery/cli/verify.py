"""`surgery verify`, and how a verdict is printed."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from .. import api
from . import arguments
from .terminal import plural, progress, say, say_json, styled, table

if TYPE_CHECKING:
    from ..verification import Verdict

SUMMARY = "compare the numbers of two models, of any formats"
EXAMPLES = """\
  surgery verify graph.pb model.tflite
  surgery verify model.tflite model.fixed.tflite --data samples.npz
  surgery verify graph.pb model.tflite --outputs logits      the model flags describe BEFORE

exit status: 0 verified; 1 a mismatch, or the comparison could not be made"""

_COLOURS = {"verified": "green", "mismatch": "red", "not verified": "yellow"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE")
    parser.add_argument("after", metavar="AFTER")
    parser.add_argument("--target", metavar="T", help="the target whose runtime runs the second model")
    arguments.add_comparison_flags(parser)
    arguments.add_runtime_flag(parser)
    arguments.add_json_flag(parser)
    arguments.add_model_flags(parser)
    arguments.add_limit_flags(parser)


def run(args: argparse.Namespace) -> int:
    with progress(1) as begin:
        begin("verifying")
        flags = arguments.model_flags(args)
        verdict = api.verify(
            args.before,
            args.after,
            target=args.target,
            runtime_python=args.runtime_python,
            **arguments.comparison_flags(args),
            **flags,
        )
    if args.json:
        say_json(verdict.as_dict())
    else:
        if rows := output_rows(verdict):
            table(rows, ["output", "error", "allowed"], right=[1, 2], indent=0)
            say()
        say_verdict(verdict)
    return 0 if verdict.status == "verified" else 1


def headline(verdict: Verdict | None) -> tuple[str, str]:
    """The verdict's word, and the rest of its sentence."""
    if verdict is None:
        return styled("not verified", "yellow"), ": verification was off"
    return styled(verdict.status, _COLOURS[verdict.status]), f": {verdict.reason}"


def say_verdict(verdict: Verdict | None) -> None:
    say(*headline(verdict))
    table([["-", warning] for warning in verdict.warnings] if verdict else [])


def output_rows(verdict: Verdict) -> list[list[str]]:
    has_several = len({output.signature for output in verdict.outputs}) > 1
    return [
        [
            f"{output.signature}: {output.name}" if has_several else output.name,
            f"{output.error:.2g}" + (f" ({plural(output.steps, 'step')})" if output.steps else ""),
            f"{output.tolerance:.2g}",
        ]
        for output in verdict.outputs
    ]
