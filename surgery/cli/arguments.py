"""The flags that several commands share."""

from __future__ import annotations

import argparse
import re
import shlex
from dataclasses import fields
from typing import Any

from ..errors import UsageError
from ..limits import Limits

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_PORT_FLAGS = {
    "--port-type": ("port_types", "NAME=TYPE", "give one another type: int8, uint8, int32 or float32"),
    "--layout": ("layouts", "NAME=nhwc", "put an image's channels last (nhwc) or first (nchw)"),
    "--rename": ("renames", "OLD=NEW", "give one another name"),
}


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model flags")
    group.add_argument("--inputs", metavar="A,B", action="append", default=[], help="cut the graph at these tensors")
    group.add_argument("--outputs", metavar="A,B", action="append", default=[], help="keep what these tensors need")
    group.add_argument(
        "--shape",
        metavar="NAME=1,96,96,3",
        action="append",
        default=[],
        help="give an input its shape; ? leaves a size open",
    )
    group.add_argument(
        "--set", metavar="NAME=VALUE", action="append", default=[], help="replace an input or a variable by a constant"
    )
    group.add_argument("--checkpoint", metavar="PREFIX", help="the weights of an unfrozen graph, if not beside it")
    group.add_argument("--signature", metavar="KEY", help="keep one signature of a SavedModel or .tflite")


def add_comparison_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="PATH", help="real inputs: an .npz, an .npy, or a folder of photos or sounds")
    parser.add_argument(
        "--pixel-range", metavar="LOW,HIGH", help="what the model takes for black and white, such as 0,1; or imagenet"
    )
    parser.add_argument("--sample-rate", metavar="HZ", type=int, help="the rate that the model hears (default 16000)")
    # Or argparse would take the -1,1 of a range for a flag.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.add_argument(
        "--tolerance", metavar="X", type=float, help="the error allowed, as a share of each output's largest value"
    )


def comparison_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The data and the tolerance, as the library's keyword arguments."""
    return {name: getattr(args, name) for name in ("data", "pixel_range", "sample_rate", "tolerance")}


def add_port_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs and outputs (repeatable; NAME is the old name)")
    for flag, (_, form, text) in _PORT_FLAGS.items():
        group.add_argument(flag, metavar=form, action="append", default=[], help=text)


def port_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The edits of inputs and outputs, as the library's keyword arguments."""
    return {
        keyword: pairs_of(getattr(args, flag[2:].replace("-", "_")), flag, form)
        for flag, (keyword, form, _) in _PORT_FLAGS.items()
    }


def add_runtime_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runtime-python", metavar="PATH", help="run the target's runtime in this interpreter")


def add_budget_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("budgets (BYTES may end in k or M)")
    group.add_argument("--ram", metavar="BYTES", type=_count, help="the most that TFLite Micro's arena may take")
    group.add_argument("--flash", metavar="BYTES", type=_count, help="the most that the file may take")
    add_chip_flag(group)


def add_chip_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--chip", metavar="NAME", help="size the arena for esp32, esp32-s3 or cortex-m")


def device_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The budgets and the runtime, as the library's keyword arguments."""
    return {name: getattr(args, name) for name in ("ram", "flash", "chip", "runtime_python")}


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_limit_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits (N may end in k, M or G)")
    for limit in fields(Limits):
        flag, text = f"--max-{limit.name.replace('_', '-')}", f"{limit.metadata['help']} (default {limit.default:,})"
        group.add_argument(flag, dest=limit.name, metavar="N", type=_count, default=limit.default, help=text)


def _count(text: str) -> int:
    match = re.fullmatch(r"(\d[\d,_]*)([kmg]?)", text.strip().lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number, such as 500000 or 4G")
    return int(re.sub("[,_]", "", match[1])) * _UNITS[match[2]]


def limits_of(args: argparse.Namespace) -> Limits:
    return Limits(**{limit.name: getattr(args, limit.name) for limit in fields(Limits)})


def model_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The model flags and the limits, as the library's keyword arguments."""
    return {
        "inputs": ",".join(args.inputs),
        "outputs": ",".join(args.outputs),
        "shapes": {
            name: _shape(name, text) for name, text in pairs_of(args.shape, "--shape", "NAME=1,96,96,3").items()
        },
        "values": pairs_of(args.set, "--set", "NAME=VALUE"),
        "checkpoint": args.checkpoint,
        "signature": args.signature,
        "limits": limits_of(args),
    }


def retyped_model_flags(args: argparse.Namespace) -> list[str]:
    """The model flags as the user would type them again."""
    given = [(flag, value) for flag in ("inputs", "outputs", "shape", "set", "plugin") for value in getattr(args, flag)]
    given += [(flag, value) for flag in ("checkpoint", "signature") if (value := getattr(args, flag))]
    return [f"--{flag} {shlex.quote(value)}" for flag, value in given]


def pairs_of(items: list[str], flag: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        name, equals, value = (part.strip() for part in item.partition("="))
        if not name or not equals:
            raise UsageError(f"{flag} takes {form}, not '{item}'")
        if pairs.setdefault(name, value) != value:
            raise UsageError(f"{flag} gives '{name}' two different values")
    return pairs


def _shape(name: str, text: str) -> list[int | None]:
    words = [word for word in re.split(r"[,x\s]+", text.strip("[]() ")) if word]
    if not all(re.fullmatch(r"[0-9]{1,10}|-1|\?|None", word) for word in words):
        raise UsageError(f"--shape {name}={text}: sizes are whole numbers, or ? to leave one open, as in 1,96,96,3")
    return [int(word) if word.isdigit() else None for word in words]
