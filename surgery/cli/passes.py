"""`surgery passes`."""

from __future__ import annotations

import argparse
from typing import Any

from ..jobs.blockers import display_op
from ..rewrite import Pass, Phase, Rule, Runs
from ..rewrite.passes import installed_passes
from .arguments import add_json_flag
from .terminal import heading, say, say_json, styled, table

SUMMARY = "list the repairs that --passes takes"
EXAMPLES = "  surgery passes\n  surgery passes --all\n  surgery passes --json"
_BY_SYMPTOM = {
    "freeze": "a graph has variables, dropout, or Switch and Merge on a training flag",
    "fold-bn": "there is no kernel for FusedBatchNorm",
    "flex-to-builtin": "a .tflite has Flex ops",
    "fold-state": "a pruned model fails on VAR_HANDLE",
    "state-to-io": "the runtime has no variables, or your code should hold the state",
    "unroll": "the runtime has no loops, or a loop is slow",
    "fuse-lstm": "an LSTM should be one op",
    "save-ram": "the arena is too large",
    "save-flash": "the file is too large",
    "dequantize-model": "a quantized model should run in float",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also list the steps that --target chooses by itself")
    add_json_flag(parser)


def catalogue() -> list[dict[str, Any]]:
    """One entry for each name, in the order in which the passes run."""
    named: dict[str, list[Pass]] = {}
    for item in installed_passes():
        named.setdefault(item.name, []).append(item)
    entries = []
    for name, parts in sorted(named.items(), key=lambda pair: (pair[1][0].phase, pair[0])):
        ops = [display_op(op) for part in parts if isinstance(part, Rule) for op in part.ops if "*" not in op]
        summary = next((part.summary for part in parts if part.summary), "")
        is_replacement = _when(parts) == "when needed" and min(part.phase for part in parts) >= Phase.FUSE
        kind = "replacement" if is_replacement else "graph"
        entries.append({"name": name, "kind": kind, "runs": _when(parts), "summary": summary, "ops": sorted(set(ops))})
    return entries


def _when(parts: list[Pass]) -> str:
    if any(part.runs is not Runs.ALWAYS for part in parts):
        return next(part.runs.value for part in parts if part.runs is not Runs.ALWAYS)
    return "always" if all(part.phase <= Phase.SIMPLIFY for part in parts) else "when needed"


def run(args: argparse.Namespace) -> int:
    entries = catalogue()
    if args.json:
        say_json({"passes": entries})
        return 0
    if not args.all:
        table([[name, symptom] for name, symptom in _BY_SYMPTOM.items()], ["pass", "name it in --passes when"])
        say()
        say(f"--target picks the passes that a runtime needs, so few need naming. --all lists all {len(entries)}.")
        return 0
    say(styled("Passes over the whole graph", "bold"))
    rows = [[entry["name"], entry["runs"], entry["summary"]] for entry in entries if entry["kind"] == "graph"]
    table(rows, ["pass", "runs", "what it does"])
    heading("Replacements, tried on each op that the target refuses")
    table(sorted([entry["name"], entry["summary"]] for entry in entries if entry["kind"] == "replacement"))
    say()
    say("--target picks the passes that a runtime needs. A pass named in --passes acts wherever it can.")
    return 0
