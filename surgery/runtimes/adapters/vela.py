"""Vela, the compiler for Arm's Ethos-U. It cannot compute; it only shows which ops it takes."""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

from ethosu.vela import __version__, vela


class Adapter:
    def __init__(self, model: Any) -> None:
        raise RuntimeError("Vela compiles a model, and cannot run one")

    @classmethod
    def release(cls) -> str:
        return str(__version__)

    @classmethod
    def compile(cls, model: Any, accelerator: str) -> bytes:
        """The compiled file, in which what the NPU takes has become `ethos-u` ops."""
        printed = io.StringIO()
        with tempfile.TemporaryDirectory(prefix="surgery-") as folder:
            source, results = Path(folder, "model.tflite"), Path(folder, "compiled")
            source.write_bytes(model.read())
            with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
                vela.main([str(source), "--accelerator-config", accelerator, "--output-dir", str(results)])
            for path in results.glob("*.tflite"):
                return path.read_bytes()
        raise RuntimeError(" ".join(printed.getvalue().strip().splitlines()[-3:]) or "it wrote no file")
