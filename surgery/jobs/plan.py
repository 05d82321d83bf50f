"""Turns the user's choices into the context that the passes run in."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import UsageError, did_you_mean
from ..formats import FORMATS
from ..ir import Model
from ..limits import Limits
from ..rewrite import Bindings, Context, Pass
from ..rewrite.passes import Role, installed_passes
from ..targets import Target, format_target, load_target, target_names

NO_PASSES = "none"

Names = str | Iterable[str]
PassChoice = str | Pass | Iterable[str | Pass]
TargetChoice = str | os.PathLike[str] | Target

_NOT_WRITTEN = {
    **dict.fromkeys((".cc", ".cpp", ".c", ".h"), "write a .tflite, then make the C array with `surgery embed`"),
    **dict.fromkeys((".pbtxt", ".meta", ".h5", ".keras"), "surgery writes .tflite, frozen .pb and .onnx"),
}


def split_names(names: Names) -> tuple[str, ...]:
    """Names given as a list, or as one string with commas."""
    parts = names.split(",") if isinstance(names, str) else names
    return tuple(part.strip() for part in parts if part.strip())


def make_bindings(
    inputs: Names = (),
    outputs: Names = (),
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    values: Mapping[str, Any] | None = None,
    signature: str | None = None,
) -> Bindings:
    sizes = {
        name: tuple(None if s is None or s < 0 else int(s) for s in shape) for name, shape in (shapes or {}).items()
    }
    return Bindings(split_names(inputs), split_names(outputs), sizes, dict(values or {}), signature)


def resolve_target(target: TargetChoice | None) -> Target | None:
    return target if target is None or isinstance(target, Target) else load_target(os.fspath(target))


def target_for_output(target: Target | None, path: Path | None, format: str | None) -> Target | None:
    """A runtime that reads two formats has a target for each: `opencv` with an .onnx output means `opencv-onnx`."""
    format = format or (path.suffix.lower()[1:] if path else None)
    if target is None or format == target.format or format not in FORMATS:
        return target
    return load_target(name) if (name := f"{target.name}-{format}") in target_names() else target


def output_format(model: Model, target: Target | None, path: Path | None, given: str | None = None) -> str:
    """The format that was asked for, else the one of the path's ending, else the target's, else the input's."""
    if given is not None and given not in FORMATS:
        raise UsageError(
            f"there is no format '{given}'; choose from {', '.join(FORMATS)}.{did_you_mean(given, FORMATS)}"
        )
    ending = path.suffix.lower() if path else ""
    if given is None and ending in _NOT_WRITTEN:
        raise UsageError(f"cannot write '{path}': {_NOT_WRITTEN[ending]}")
    chosen = given or (ending[1:] if ending[1:] in FORMATS else None)
    if chosen and target and chosen != target.format:
        raise UsageError(f"the target {target.name} runs .{target.format} files, but the output is a .{chosen}")
    return chosen or (target.format if target else usual_format(model))


def usual_format(model: Model) -> str:
    """What a model is written as if nobody says. One from a file that is never written becomes a .tflite."""
    return model.format if model.format in FORMATS else "tflite"


def check_output(output: Path, source: Any) -> None:
    if output.is_dir():
        raise UsageError(f"the output '{output}' is a folder; name a file")
    if not output.parent.is_dir():
        raise UsageError(f"cannot write '{output}': there is no folder '{output.parent}'")
    if isinstance(source, str | os.PathLike) and output.exists():
        given = Path(source)
        if any(own.exists() and own.samefile(output) for own in (given, given / "saved_model.pb")):
            raise UsageError(f"the output '{output}' is the input; name another file with -o")


def untargeted(model: Model, limits: Limits, bindings: Bindings | None = None) -> Context:
    """A job that takes the model's ops as they are, with no regard for any runtime."""
    target = format_target(model.format if model.format in FORMATS else "pb", keeps_flex=True)
    return Context(model, target, installed_passes(), bindings=bindings or Bindings(), limits=limits)


def default_target(format: str) -> Target:
    return format_target(format) if format == "pb" else load_target(format)


def plan_job(
    model: Model, format: str, target: Target | None, passes: PassChoice | None, bindings: Bindings, limits: Limits
) -> Context:
    """The context for a job that will change `model`. It has no passes if the file is only to be written back."""
    choices = split_names(passes) if isinstance(passes, str) else [passes] if isinstance(passes, Pass) else passes
    choices = list(choices or ())
    available = [*(item for item in choices if isinstance(item, Pass)), *installed_passes()]
    names = {item if isinstance(item, str) else item.name for item in choices}
    if NO_PASSES in names and len(names) > 1:
        raise UsageError(f"--passes {NO_PASSES} cannot be combined with other passes")
    known = {item.name for item in available}
    for name in sorted(names - known - {NO_PASSES}):
        raise UsageError(f"there is no pass '{name}'.{did_you_mean(name, known)} `surgery passes` lists them.")
    converts, chose_passes = format != model.format, bool(names)
    if target is None and not names:
        if format == "pb":
            names = {item.name for item in available if item.role is Role.PREPARES}
        else:
            target = default_target(format)
    cleanup = target is not None or converts
    if target is None:
        lowers = format == "tflite" and (converts or "flex-to-builtin" in names)
        target = format_target(format, keeps_flex=format == "tflite" and not lowers)
    if names == {NO_PASSES} and not cleanup and bindings == Bindings():
        available = []
    return Context(
        model, target, available, frozenset(names - {NO_PASSES}), cleanup, bindings, limits, chose_passes=chose_passes
    )
