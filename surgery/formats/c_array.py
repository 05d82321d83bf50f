"""Recovers a model from C or C++ source, as xxd and the Arduino tools write it."""

from __future__ import annotations

import codecs
import re
import shlex
from contextlib import suppress

from .sniffing import MODELS, NotAModel, sniff

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_COMMENT_OR_STRING = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/|^[ \t]*#[^\n]*", re.DOTALL | re.MULTILINE)
_ARRAY = re.compile(rf"\b(\w+)\s*\[([^\[\]]*)\][^=;{{}}\[]*=?\s*(?:\{{([^{{}}]*)(\}}?)|((?:{_STRING}\s*)+)(;?))")
_CAST_OR_SUFFIX = re.compile(r"\([\w\s:]*\)|(?<=[0-9a-fA-F])[uUlL]+\b")
_HEAD = 512  # bytes that tell a model from any other array
_AGAIN = "Copy or generate it again"


def embedded_model(source: str, wanted: str | None = None, file: str = "FILE") -> memoryview:
    """The bytes of the array in `source` that holds a model: the only one, or the one named `wanted`."""
    code = _COMMENT_OR_STRING.sub(lambda match: match[1] or " ", source)
    if re.match(r"\s*0[xX]", code):  # `xxd -i < model` writes only the numbers
        code = f"model[] = {{{code}}}"
    arrays = [match for match in _ARRAY.finditer(code) if _starts_a_model(match)]
    if not arrays:
        raise NotAModel("is C source, but no array in it holds a model. Give the file that has the array's bytes")
    names = [match[1] for match in arrays]
    arrays = [match for match in arrays if wanted in (None, match[1])]
    if not arrays:
        raise NotAModel(f"has no model in an array named {wanted}. Its models are: {', '.join(names)}")
    if len(arrays) > 1 and len({match[1] for match in arrays}) == 1:
        raise NotAModel(f"holds several models that are all named {arrays[0][1]}. Keep only one in the file")
    if len(arrays) > 1:
        choice = shlex.quote(f"{file}:{names[0]}")
        raise NotAModel(f"holds several models: {', '.join(names)}. Name the one that you mean, as in {choice}")
    name, size, numbers, brace, strings, semicolon = arrays[0].groups()
    if not (brace or semicolon):
        raise NotAModel(f"is truncated: the array {name} never ends. {_AGAIN}")
    try:
        data = _contents(numbers or strings)
    except ValueError as error:
        raise NotAModel(f"is damaged: the array {name} holds {error}. {_AGAIN}") from None
    stated = re.search(rf"\b{name}_(?:len|length|size)\s*=\s*(\d+)\s*[uUlL]*;", code)
    # A stale length is common after pasting a new model, so it counts only when the array falls short of both.
    if stated and size.strip().isdecimal() and len(data) < min(int(stated[1]), int(size)):
        raise NotAModel(f"is incomplete: the array {name} has {len(data):,} of its {int(size):,} bytes. {_AGAIN}")
    return memoryview(data)


def _starts_a_model(array: re.Match[str]) -> bool:
    text = array[3] or array[5] or ""
    head = bytearray()
    with suppress(ValueError):
        for word in [text] if text.lstrip().startswith('"') else text.split(",", _HEAD)[:_HEAD]:
            head += _contents(word)
    try:
        return sniff(memoryview(bytes(head))) in MODELS
    except NotAModel:
        return False


def _contents(text: str) -> bytes:
    if text.lstrip().startswith('"'):
        return b"".join(_string(literal[1:-1]) for literal in re.findall(_STRING, text))
    words = [word.strip() for word in text.strip().removesuffix(",").split(",")]
    values = {word: _byte(word) for word in set(words)}
    return bytes(map(values.__getitem__, words))


def _string(literal: str) -> bytes:
    plain = re.sub(r"\\(.)", lambda escape: "?" if escape[1] == "?" else escape[0], literal)
    return codecs.decode(plain, "unicode_escape").encode("latin-1")


def _byte(word: str) -> int:
    digits = _CAST_OR_SUFFIX.sub("", word).strip()
    try:
        number = int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0)
    except ValueError:
        number = None
    if number is None or not -128 <= number <= 255:
        raise ValueError(f"{word[:20]!r}, which is not a byte")
    return number & 255
