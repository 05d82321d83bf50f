"""Asks an accelerator's own compiler whether it takes a whole file. Rules alone can be wrong about that."""

from __future__ import annotations

import shlex
from collections import defaultdict
from pathlib import Path

from .. import formats, runtimes
from ..errors import Blocker, MissingExtra, Reason, Refusal
from ..ir import INPUT, Model, Node
from ..rewrite import Context
from ..runtimes import RUNTIMES, is_installed
from ..targets import Target
from .blockers import display_op

_COMPILED = "custom.ethos-u"


def _compiler(target: Target) -> str:
    return RUNTIMES[target.runtime].compiler if target.runtime else ""


def compile_command(target: Target, path: Path | None) -> str | None:
    """What the user must run on the written file, if the target needs it compiled."""
    if not _compiler(target):
        return None
    name = str(path or "model.tflite")
    return shlex.join(
        [_compiler(target), f"./{name}" if name[0] == "-" else name, "--accelerator-config", target.runtime]
    )


def compiler_blockers(context: Context, model: Model | Path) -> list[Blocker]:
    """What the compiler leaves on the CPU. It exits with 0 all the same, so its result has to be read."""
    target, compiler = context.target, _compiler(context.target)
    if not compiler:
        return []
    title = RUNTIMES[compiler].title
    if not is_installed(compiler):
        context.warn(Reason(f"checked by rule only. {MissingExtra(f'Asking {title}', 'ethos-u')}", "--target"))
        return []
    file = model if isinstance(model, Path) else b"".join(formats.serialize(model, target.format, context.limits))
    try:
        with runtimes.Workers() as workers:
            compiled = formats.load(workers[compiler].ask("compile", file, target.runtime), limits=context.limits)
    except runtimes.RuntimeUnavailable as error:
        context.warn(f"checked by rule only: {error}")
        return []
    except runtimes.RuntimeFailure as error:
        return [Blocker("(model)", (), f"{title} cannot compile it for {target.runtime}: {error}")]
    left: dict[str, list[str]] = defaultdict(list)
    for node in compiled.walk():
        if node.inputs and node.op != _COMPILED and not _is_at_a_port(node):
            left[display_op(node.op)].append(node.name)
    reason = f"{title} leaves it on the CPU of {target.runtime}"
    return [Blocker(op, tuple(names), reason) for op, names in left.items()]


def require_whole(context: Context, path: Path) -> None:
    if blockers := compiler_blockers(context, path):
        raise Refusal(f"{context.target.name} would not run all of the repaired {context.model.name}.", blockers)


def _is_at_a_port(node: Node) -> bool:
    if node.op == "tfl.QUANTIZE":
        return node.inputs[0].node.op == INPUT
    return node.op == "tfl.DEQUANTIZE" and node.output.is_output
