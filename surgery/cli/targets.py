"""`surgery targets`."""

from __future__ import annotations

import argparse
from typing import Any

from ..targets import Target, accepted_ops, load_target, target_names
from .arguments import add_json_flag
from .terminal import heading, plural, say, say_json, styled, table

SUMMARY = "list the targets, or what one of them accepts"
EXAMPLES = "  surgery targets\n  surgery targets tflite-micro\n  surgery targets sketch.ino"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="T", nargs="?", help="a target's name, or a file of your own")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    if args.target is None:
        _list(args.json)
    else:
        _show(load_target(args.target), args.json)
    return 0


def _facts(target: Target) -> dict[str, Any]:
    return {"name": target.name, "format": target.format, "description": target.description, "tested": target.tested}


def _list(as_json: bool) -> None:
    entries = [_facts(load_target(name)) for name in target_names()]
    release = {"name": "tflite-X.Y", "description": "that TensorFlow Lite release: its ops and op versions"}
    entries.insert(1, {**_facts(load_target("tflite-2.7")), **release})
    if as_json:
        say_json({"targets": entries})
        return
    rows = [
        [styled(e["name"], "bold"), f".{e['format']}", f"{e['description']}. Tested {e['tested']}."] for e in entries
    ]
    table(rows, ["target", "writes", "runtime"], indent=0)
    say()
    say("A target may also be a file: a .toml, an ops_to_register.h, or source with MicroMutableOpResolver calls.")


def _show(target: Target, as_json: bool) -> None:
    rows = accepted_ops(target)
    if as_json:
        ops = [{"op": op, "types": types.split(), "limits": limits} for op, types, limits in rows]
        say_json({**_facts(target), "static_shapes": target.static_shapes, "scalars": target.scalars, "ops": ops})
        return
    say(styled(target.name, "bold"), f": {target.description}")
    overview = {
        "writes": f".{target.format}",
        "tested": target.tested,
        "sizes": "all fixed" if target.static_shapes else "may be left open",
        "rank-0 data": "taken" if target.scalars else "refused",
    }
    table([list(pair) for pair in overview.items()])
    heading(plural(len(rows), "op"))
    table([[op, "; ".join(filter(None, [types or "any type", limits]))] for op, types, limits in rows])
