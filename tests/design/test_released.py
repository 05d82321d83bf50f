"""What each release offered is still there. `released/` lists its names, parameters, flags, passes and checks."""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
from workbench.commands import surgery_command

from surgery.rewrite.passes import installed_passes
from surgery.targets import load_target
from surgery.targets.checks import CHECKS

RELEASED = Path(__file__).with_name("released")


def promised(kind):
    lines = (line.split() for record in RELEASED.glob("*.txt") for line in record.read_text().splitlines())
    return [words[1:] for words in lines if words[0] == kind]


def test_names_are_kept():
    for owner, *names in promised("members"):
        found = pkgutil.resolve_name(owner)
        fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else []
        assert set(names) <= {*dir(found), *fields}, owner


def test_parameters_are_kept():
    """`*` ends those that may be given by position, and `=` marks one that may be left out."""
    for name, *old in promised("function"):
        function = pkgutil.resolve_name(name)
        assert not hasattr(function, "cache_info"), f"{name} is no longer a plain function"
        new = inspect.signature(function).parameters
        by_position = [word.rstrip("=") for word in old[: old.index("*")]]
        assert list(new)[: len(by_position)] == by_position, name
        assert {word.rstrip("=") for word in old if word != "*"} <= set(new), name
        needed = [
            key for key, p in new.items() if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        assert set(needed) <= set(old), name


def test_flags_are_kept():
    for command, *flags in promised("flags"):
        assert set(flags) <= set(re.findall(r"--?[a-z][\w-]*", surgery_command(command, "--help").out))


def test_passes_and_checks_are_kept():
    assert {name for names in promised("passes") for name in names} <= {item.name for item in installed_passes()}
    assert {name for names in promised("checks") for name in names} <= set(CHECKS)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.toml")), ids=lambda path: path.name)
def test_a_stored_target_file_opens(path):
    target = load_target(path)
    assert target.has("tfl.ADD")
    assert not target.has("tfl.TANH")
    assert target.quirks == load_target("tflite-micro").quirks
