"""Checks that the dependencies resolve to wheels on each platform, at their newest versions and at their floors.

    python tools/resolve_platforms.py

It needs `uv` and the package index, and installs nothing.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[1] / "pyproject.toml"
RUNTIMES = {"ai-edge-litert", "tflite-micro", "tensorflow"}
# Each platform, with the runtimes that a plain install must bring, and no others.
PLATFORMS = {
    "x86_64-manylinux_2_28": {"ai-edge-litert", "tflite-micro"},
    "aarch64-manylinux_2_28": {"ai-edge-litert"},
    "aarch64-apple-darwin": {"ai-edge-litert"},
    "x86_64-apple-darwin": set(),
    "x86_64-pc-windows-msvc": {"ai-edge-litert"},
    "aarch64-pc-windows-msvc": {"ai-edge-litert"},
}
# No marker tells musl from glibc, so docs/platforms.md has its users install what has no marker.
MUSL = "x86_64-unknown-linux-musl"
TRIALS = [("3.11", "lowest-direct"), ("3.11", "highest"), ("3.14", "highest")]


def resolve(requirements: list[str], platform: str, python: str, resolution: str) -> set[str]:
    """The names of all packages that would be installed. Raises `LookupError` with the resolver's reason."""
    command = ["uv", "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate", "--only-binary", ":all:"]
    command += ["--python-platform", platform, "--python-version", python, "--resolution", resolution]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    run = subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True, env=environment)
    if run.returncode:
        raise LookupError(" ".join(run.stderr.split())[:300])
    return set(re.findall(r"(?m)^([\w.-]+)==", run.stdout))


def fault(project: dict, platform: str, python: str, resolution: str) -> str | None:
    core, extras = project["dependencies"], project["optional-dependencies"]
    try:
        if platform == MUSL:
            resolve([line for line in core if ";" not in line], platform, python, resolution)
        elif (found := resolve(core, platform, python, resolution) & RUNTIMES) != PLATFORMS[platform]:
            return f"the runtimes are {sorted(found)}"
        elif python == "3.11":  # the extras' wheels follow a new Python late
            resolve([*core, *extras["onnx"], *extras["tensorflow"]], platform, python, resolution)
    except LookupError as error:
        return str(error)
    return None


def main() -> int:
    project = tomllib.loads(PROJECT.read_text(encoding="utf-8"))["project"]
    faults = 0
    for platform in (*PLATFORMS, MUSL):
        for python, resolution in TRIALS:
            found = fault(project, platform, python, resolution)
            faults += found is not None
            print(f"{platform:28}{python:6}{resolution:15}{found or 'resolves'}", flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
