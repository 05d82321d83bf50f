"""Compiles what `surgery embed` writes against a TFLite Micro library on this computer, and runs the self-test.

    python tools/try_firmware.py LIBRARY ARCHIVE --target tflite-micro-2022 [MODEL...] [-- COMPILER FLAGS]

LIBRARY is the library's folder, which gives the headers. ARCHIVE is a static library that you have built from it for
this computer; give the same -D flags again after `--`. Each MODEL is embedded as it is. Without any, every fixture is
repaired for the target first. The exit status is 1 if a self-test fails.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import surgery
from surgery.cli import main as surgery_command

_FIXTURES = Path(__file__).parents[1] / "fixtures"
_MAIN = '#include "tried_self_test.h"\nint main() { return tried_self_test() && tried_self_test() ? 0 : 1; }\n'
# What each fixture needs said, besides its target.
_FLAGS: dict[str, dict[str, Any]] = {
    "deepspeech": {"outputs": "logits", "shapes": {"input_node": [1, 12, 26], "input_lengths": [1]}},
    "facenet": {"values": {"phase_train": False}, "shapes": {"input": [1, 48, 48, 3]}},
    "facenet-checkpoint": {"outputs": "embeddings", "shapes": {"input": [1, 48, 48, 3]}},
    "ssd": {"shapes": {"image_tensor": [1, 60, 80, 3]}},
}


def include_flags(library: Path) -> list[str]:
    """An Arduino library keeps its headers under src/. Others expect each of third_party/ on the path."""
    folders = [library / "src"]
    if not (library / "src" / "tensorflow").is_dir():
        folders = [library, *library.glob("third_party/*/"), *library.glob("third_party/*/include")]
    return [flag for folder in folders for flag in ("-isystem", str(folder))]


def repaired_fixtures(target: str, folder: Path) -> Iterator[Path]:
    for source in sorted(_FIXTURES.glob("*/model.[pt][bf]*")):
        output = folder / f"{source.parent.name}.tflite"
        try:
            surgery.fix(source, output, target=target, verify="off", **_FLAGS.get(source.parent.name, {}))
        except surgery.SurgeryError as error:
            print(f"{output.stem}: not for {target}: {str(error).splitlines()[0]}")
        else:
            yield output


def fault_of(model: Path, embedding: Sequence[str], compiling: Sequence[str], folder: Path) -> str | None:
    """What goes wrong from `embed` to the self-test. That runs twice, since it must leave no state behind."""
    with contextlib.redirect_stdout(io.StringIO()):
        if surgery_command(["embed", str(model), "-o", str(folder), "--name", "tried", *embedding]):
            return "embed refuses it"
    (folder / "main.cc").write_text(_MAIN)
    build = [os.environ.get("CXX", "c++"), folder / "main.cc", folder / "tried.cc", "-o", folder / "tried", *compiling]
    for step, command in (("it does not compile", build), ("the self-test fails", [folder / "tried"])):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            return f"{step} (status {done.returncode})\n{done.stdout}{done.stderr}".strip()
    return None


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("archive", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--target", default="tflite-micro")
    parser.add_argument("--chip")
    own = arguments.index("--") if "--" in arguments else len(arguments)
    args = parser.parse_intermixed_args(arguments[:own])
    embedding = ["--target", args.target, *(["--chip", args.chip] if args.chip else [])]
    compiling = [*include_flags(args.library), str(args.archive), *arguments[own + 1 :]]
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        for model in args.models or repaired_fixtures(args.target, Path(folder)):
            fault = fault_of(model, embedding, compiling, Path(folder))
            print(f"{model.stem}: {fault or 'passes'}", flush=True)
            faults += fault is not None
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
