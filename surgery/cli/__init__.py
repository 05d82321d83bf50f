"""The command line."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from .. import api
from ..errors import SurgeryError


def main() -> int:
    parser = argparse.ArgumentParser(prog="surgery")
    parser.add_argument("command", choices=["fix"])
    parser.add_argument("model")
    for flag in ("--target", "--passes", "--checkpoint", "--signature", "--data"):
        parser.add_argument(flag)
    parser.add_argument("-o", "--output", required=True)
    parser.add_argument("--inputs", default="")
    parser.add_argument("--outputs", default="")
    parser.add_argument("--verify", default="auto")
    parser.add_argument("--shape", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    shapes = {k: [int(s) for s in v.split(",") if s] for k, _, v in (item.rpartition("=") for item in args.shape)}
    try:
        result = api.fix(
            args.model, Path(args.output), target=args.target, passes=args.passes, inputs=args.inputs,
            outputs=args.outputs, shapes=shapes, values=dict(item.split("=", 1) for item in args.set),
            checkpoint=args.checkpoint, signature=args.signature, verify=args.verify, data=args.data,
        )  # fmt: skip
    except SurgeryError as error:
        print(f"surgery: {error}", file=sys.stderr)
        return error.exit_status
    print(*(f"{change.name} x{change.count}" for change in result.changes), *result.notes, result.verdict, sep="\n")
    return 0
