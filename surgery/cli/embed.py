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
from ..jobs.memory import check_chip
from ..limits import Limits
from ..targets import Target, load_target
from . import arguments
from .terminal import format_bytes, progress, say, say_json, styled, table

SUMMARY = "write a .tflite as C++ for TFLite Micro: the array, its set-up and a self-test"
EXAMPLES = """\
  surgery embed model.fixed.tflite -o src
  surgery embed model.fixed.tflite -o sketch --name g_model --target tflite-micro-2022 --chip esp32-s3"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write into")
    parser.add_argument("--name", metavar="SYMBOL", help="the name of the array and of the files (default: MODEL's)")
    parser.add_argument(
        "--target", metavar="T", default="tflite-micro", help="the library: tflite-micro-YYYY, or a sketch that has it"
    )
    arguments.add_chip_flag(parser)
    arguments.add_json_flag(parser)
    arguments.add_limit_flags(parser)


def run(args: argparse.Namespace) -> int:
    from ..jobs.embed import library_of, requirements, symbol_for
    from ..jobs.embed_sources import sources
    from ..jobs.older_releases import release_needed

    check_chip(args.chip)
    library = library_of(load_target(args.target))
    limits, folder = arguments.limits_of(args), Path(args.output)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"-o takes a folder, and '{folder}' is a file")
    with progress(2) as begin:
        begin("checking")
        model = api.load(args.model, limits=limits)
        symbol = symbol_for(model, args.name)
        _require_runnable(model, args.model, library, limits)
        begin("recording a run")
        contents = model.path.read_bytes() if model.path else b"".join(formats.serialize(model, "tflite", limits))
        firmware = requirements(model, contents, symbol, library, args.chip, limits)
        warnings = [*firmware.warnings, *filter(None, [release_needed(model, library)])]
    files = {folder / name: text for name, text in sources(model, contents, firmware).items()}
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        plan.check_output(path, args.model)
    with ExitStack() as staged:
        for path, text in files.items():
            staged.enter_context(formats.staged_output(path)).write_text(text, encoding="ascii")
    arena, recording = firmware.arena, firmware.recording
    if args.json:
        facts = {"symbol": symbol, "resolver": list(firmware.methods), "variables": firmware.variables}
        device = {"target": library.name, "chip": arena.chip, "arena": arena.size, "resets": firmware.resets}
        tested = {"self_test": recording is not None, "warnings": warnings}
        say_json({"files": [str(path) for path in files], "bytes": len(contents), **facts, **device, **tested})
        return 0
    kernels = f"the kernels for {arena.chip}" if arena.chip else "the reference kernels (see --chip)"
    rows = [["library", library.name], ["model", format_bytes(len(contents))]]
    rows += [["arena", f"{arena.size:,} bytes, with {kernels}"], ["resolver", " ".join(firmware.methods)]]
    rows += [["variables", str(firmware.variables)]] if firmware.variables else []
    if recording:
        size = sum(array.nbytes for array in (*recording.inputs, *recording.outputs))
        rows.append(["self-test", f"{format_bytes(size)} of flash, if it is called"])
    say(styled(f"Wrote {', '.join(map(str, files))}", "bold"))
    table(rows)
    say()
    for warning in warnings:
        say(f"Warning: {warning}.")
    say(f'In the firmware: #include "{symbol}_setup.h", and call {symbol}_setup() for the interpreter.')
    say(f"Run it with {symbol}_invoke(interpreter){', which first resets the fused LSTM' if firmware.resets else ''}.")
    if recording:
        say(f'To prove it right on the device: #include "{symbol}_self_test.h", and call {symbol}_self_test().')
    return 0


def _require_runnable(model: Model, name: str, library: Target, limits: Limits) -> None:
    repair = f"surgery fix {shlex.quote(name)} --target {library.name}"
    if model.format != "tflite":
        raise UsageError(f"embed takes a .tflite, and this is a .{model.format}. Make one with: {repair}")
    # Needless variables do run, once the firmware sets them up as the generated code does.
    blockers = [blocker for blocker in api.check(model, library, limits=limits).blockers if blocker.op != "VAR_HANDLE"]
    if blockers:
        raise Refusal(f"{library.name} cannot run {name}. Repair it first: {repair}", blockers)
