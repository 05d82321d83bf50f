"""Parses the command line and reports errors.

Each command's module has `SUMMARY`, `EXAMPLES`, `configure(parser)` and `run(args)`.
"""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, TextIO

from ..errors import SurgeryError, did_you_mean
from ..plugins import install
from . import check, embed, fix, inspect, passes, targets, verify
from .terminal import printable, say_json

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module for module in (fix, check, inspect, verify, embed, passes, targets)
}
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_EXAMPLES = """\
  surgery check model.tflite --target tflite-micro    what would the runtime refuse?
  surgery fix model.tflite --target tflite-micro      repair it, and verify the numbers
  surgery fix graph.pb --passes freeze,fold-bn        clean up a TensorFlow graph
  surgery embed model.fixed.tflite -o src             make the C array and the resolver

exit status: 0 done, or nothing blocks; 1 blockers remain, or the numbers differ; 2 unusable input or arguments"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if choice := re.search(r"invalid choice: '(.*?)' \(choose from (.*)\)", message):
            message += "." + did_you_mean(choice[1], re.findall(r"[\w-]+", choice[2]))
        self.exit(2, f"surgery: {printable(message)}\n`{self.prog} --help` shows the usage.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **unused_too: Any) -> None:
        from importlib import metadata

        print(f"surgery {metadata.version('model-surgery')}")
        parser.exit()


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    description = "Repair a trained model that its runtime refuses, and show that the numbers are the same."
    parser = _Parser(prog="surgery", description=description, epilog=f"examples:\n{_EXAMPLES}", **style)
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    typed = list(sys.argv[1:] if argv is None else argv)
    for name, module in _COMMANDS.items():
        epilog = f"examples:\n{module.EXAMPLES}"
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY, epilog=epilog, **style)
        if name in typed:  # the others' flags are never looked at
            module.configure(command)
        command.add_argument(
            "--plugin", metavar="FILE.py", action="append", default=[], help="run this file, and use what it defines"
        )
    args, unknown = parser.parse_known_args(argv)
    if unknown:
        command = commands.choices.get(args.command, parser)
        flags = re.findall(r"--[\w-]+", command.format_usage())
        command.error(f"unknown argument '{unknown[0]}'.{did_you_mean(unknown[0].partition('=')[0], flags)}")
    if args.command is None:
        parser.print_help(sys.stderr)
        parser.exit(2)
    args.typed = typed
    return args


def run(argv: Sequence[str] | None = None) -> int:
    _prepare_streams()
    args = _parse(argv)
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, _interrupt)
    try:
        install(*args.plugin)
        status: int = _COMMANDS[args.command].run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _fail(args, SurgeryError("interrupted; nothing was written"), 130)
    except BrokenPipeError:
        _discard(sys.stdout)
        return 141
    except Exception as error:
        if os.environ.get("SURGERY_DEBUG"):
            raise
        known = _explained(error)
        return _fail(args, known, known.exit_status)


def _prepare_streams() -> None:
    """A closed stream gets the null device. Otherwise the output file would get its number, and what is printed."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _discard(stream: TextIO) -> None:
    """Nobody reads it any more, so Python must not fail on it again as it exits."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _interrupt(number: int, frame: object) -> NoReturn:
    """An exception removes staged files and ends child processes. A second signal must not cut that short."""
    for other in _STOP_SIGNALS:
        signal.signal(other, lambda *unused: None)
    raise KeyboardInterrupt


def _explained(error: Exception) -> SurgeryError:
    if isinstance(error, SurgeryError):
        return error
    if isinstance(error, MemoryError):
        return SurgeryError("out of memory; nothing was written")
    if isinstance(error, OSError):
        return SurgeryError(f"{error.filename or 'a file'}: {error.strerror or error}")
    return SurgeryError(f"internal error, {error!r}. Nothing was written. Set SURGERY_DEBUG=1 to see where it arose.")


def _fail(args: argparse.Namespace, error: SurgeryError, status: int) -> int:
    try:
        if getattr(args, "json", False):
            say_json(error.as_dict())
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
    try:
        print(f"surgery: {printable(str(error))}", file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)
    return status
