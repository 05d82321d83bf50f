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
EXAMPLES = "  surgery passes\n  surgery passes --json"


def configure(parser: argparse.ArgumentParser) -> None:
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
    say(styled("Passes over the whole graph", "bold"))
    rows = [[entry["name"], entry["runs"], entry["summary"]] for entry in entries if entry["kind"] == "graph"]
    table(rows, ["pass", "runs", "what it does"])
    heading("Replacements, tried on each op that the target refuses")
    table(sorted([entry["name"], entry["summary"]] for entry in entries if entry["kind"] == "replacement"))
    say()
    say("--target picks the passes that a runtime needs. A pass named in --passes acts wherever it can.")
    return 0
