"""Node names that TensorFlow takes."""

from __future__ import annotations

import re

_LEGAL = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")
_ILLEGAL_CHARACTER = re.compile(r"[^A-Za-z0-9_./-]")
_PORT = re.compile(r"(.+):(0|[1-9][0-9]{0,2})", re.DOTALL)


def legal_name(name: str) -> str:
    """`_` replaces each character that TensorFlow refuses, and `t` goes before a first one that it does."""
    if _LEGAL.fullmatch(name):
        return name
    name = _ILLEGAL_CHARACTER.sub("_", name)
    return name if _LEGAL.match(name) else f"t{name}"


def node_and_port(name: str) -> tuple[str, int]:
    match = _PORT.fullmatch(name)
    return (legal_name(match[1]), int(match[2])) if match else (legal_name(name), 0)


def reference(node: str, port: int) -> str:
    return f"{node}:{port}" if port else node


def tensor_name(name: str) -> str:
    """What an input or output of this name is called in a written .pb."""
    return reference(*node_and_port(name))


class Names:
    """Hands out each name once, made legal unless names are to stay `as_they_are`."""

    def __init__(self, as_they_are: bool = False) -> None:
        self._as_they_are = as_they_are
        self._next_suffix: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = stem = wanted if self._as_they_are else legal_name(wanted)
        while name in self._next_suffix:
            self._next_suffix[stem] += 1
            name = f"{stem}_{self._next_suffix[stem]}"
        self._next_suffix[name] = 0
        return name
