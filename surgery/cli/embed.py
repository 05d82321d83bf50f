"""`surgery embed`."""

from __future__ import annotations

import argparse
import shlex
from contextlib import ExitStack
from pathlib import Path

from .. import api, formats
from ..errors import Refusal, UsageError
from ..ir import Model
from ..jobs import plan
from ..limits import Limits
from . import arguments
from .terminal import format_bytes, progress, say, say_json, styled, table

SUMMARY = "write a .tflite as C++ for TFLite Micro: the array, the resolver and the arena"
EXAMPLES = "  surgery embed model.fixed.tflite -o src\n  surgery embed model.fixed.tflite -o main --name g_model"

_TARGET = "tflite-micro"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write into")
    parser.add_argument("--name", metavar="SYMBOL", help="the name of the array and of the files (default: MODEL's)")
    arguments.add_json_flag(parser)
    arguments.add_limit_flags(parser)


def run(args: argparse.Namespace) -> int:
    from ..jobs.embed import requirements, sources, symbol_for

    limits, folder = arguments.limits_of(args), Path(args.output)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"-o takes a folder, and '{folder}' is a file")
    with progress(2) as begin:
        begin("checking")
        model = api.load(args.model, limits=limits)
        symbol = symbol_for(model, args.name)
        _require_runnable(model, args.model, limits)
        begin("sizing the arena")
        contents = model.path.read_bytes() if model.path else b"".join(formats.serialize(model, "tflite", limits))
        firmware = requirements(model, contents, symbol)
    files = {folder / name: text for name, text in sources(model, contents, firmware).items()}
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        plan.check_output(path, args.model)
    with ExitStack() as staged:
        for path, text in files.items():
            staged.enter_context(formats.staged_output(path)).write_text(text, encoding="ascii")
    if args.json:
        facts = {"symbol": symbol, "resolver": list(firmware.methods), "variables": firmware.variables}
        say_json({"files": [str(path) for path in files], "bytes": len(contents), "arena": firmware.arena, **facts})
        return 0
    arena = (
        f"{firmware.arena:,} bytes, measured in TFLite Micro"
        if firmware.arena
        else "unknown: tflite-micro is not installed"
    )
    say(styled(f"Wrote {', '.join(map(str, files))}", "bold"))
    rows = [["model", format_bytes(len(contents))], ["arena", arena], ["resolver", " ".join(firmware.methods)]]
    table([*rows, *([["variables", str(firmware.variables)]] if firmware.variables else [])])
    say()
    say(f'In the firmware: #include "{symbol}_setup.h", then call {symbol}_setup() for the interpreter.')
    return 0


def _require_runnable(model: Model, name: str, limits: Limits) -> None:
    repair = f"surgery fix {shlex.quote(name)} --target {_TARGET}"
    if model.format != "tflite":
        raise UsageError(f"embed takes a .tflite, and this is a .{model.format}. Make one with: {repair}")
    # Needless variables do run, once the firmware sets them up as the generated code does.
    blockers = [blocker for blocker in api.check(model, _TARGET, limits=limits).blockers if blocker.op != "VAR_HANDLE"]
    if blockers:
        raise Refusal(f"TFLite Micro cannot run {name}. Repair it first: {repair}", blockers)
