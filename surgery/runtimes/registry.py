"""The real runtimes, and what is known of each."""

from __future__ import annotations

import importlib.util
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

from ..plugins import Extension, installed


class Quirk(StrEnum):
    """A habit of a runtime that a repair must allow for. docs/targets.md explains each."""

    BYTEWISE_RESHAPE = auto()
    IGNORES_OUTSIDE_WEIGHTS = auto()
    LAYOUT_FROM_TRANSPOSES = auto()
    MANUAL_VARIABLES = auto()
    MERGES_CONSTANTS = auto()
    OVERWRITES_VIEWS = auto()
    REQUANTIZES_WEIGHTS = auto()
    SCARCE_RAM = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Runtime(Extension):
    """A runtime that can verify files of one `format`. A target file picks it by `name`.

    `adapter` is the class that runs a model, as "module:Class" or "file.py:Class". It is loaded in a child process.
    `package` is what must be importable for that. A target gets the `quirks` unless it lists its own.
    """

    name: str
    title: str
    format: str
    adapter: str
    package: str = "numpy"
    quirks: Collection[Quirk] = ()
    fixed_sizes: bool = False  # it runs a file only at the sizes that are stored in it
    has_signatures: bool = False  # it can run a file's other entry points
    is_slow_to_start: bool = False  # so the evaluator is tried first

    def adapter_place(self) -> tuple[str, str]:
        """The adapter's file and class."""
        source, _, name = self.adapter.rpartition(":")
        spec = None if source.endswith(".py") else importlib.util.find_spec(source)
        return (spec and spec.origin) or source, name


# The first of each format is the one for a file without a target.
_BUILT_IN = (
    Runtime(
        name="litert",
        title="LiteRT",
        format="tflite",
        adapter="surgery.runtimes.adapters.litert:Adapter",
        package="ai_edge_litert",
        quirks=[Quirk.OVERWRITES_VIEWS],
        has_signatures=True,
    ),
    Runtime(
        name="tflite-micro",
        title="TFLite Micro",
        format="tflite",
        adapter="surgery.runtimes.adapters.micro:Adapter",
        package="tflite_micro",
        quirks=[Quirk.BYTEWISE_RESHAPE, Quirk.IGNORES_OUTSIDE_WEIGHTS, Quirk.MANUAL_VARIABLES, Quirk.SCARCE_RAM],
        fixed_sizes=True,
    ),
    Runtime(
        name="onnxruntime",
        title="ONNX Runtime",
        format="onnx",
        adapter="surgery.runtimes.adapters.onnx_runtime:Adapter",
        package="onnxruntime",
        quirks=[Quirk.REQUANTIZES_WEIGHTS],
    ),
    Runtime(
        name="tensorflow",
        title="TensorFlow",
        format="pb",
        adapter="surgery.runtimes.adapters.session:Adapter",
        package="tensorflow",
        quirks=[Quirk.LAYOUT_FROM_TRANSPOSES, Quirk.MERGES_CONSTANTS],
        is_slow_to_start=True,
    ),
)


class _Registry(Mapping[str, Runtime]):
    def __getitem__(self, name: str) -> Runtime:
        return self._by_name()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name())

    def __len__(self) -> int:
        return len(self._by_name())

    def _by_name(self) -> dict[str, Runtime]:
        return {runtime.name: runtime for runtime in (*_BUILT_IN, *reversed(installed(Runtime)))}


RUNTIMES: Mapping[str, Runtime] = _Registry()


def usual_runtime(format: str) -> Runtime | None:
    return next((runtime for runtime in _BUILT_IN if runtime.format == format), None)


def is_installed(runtime: str) -> bool:
    try:
        return importlib.util.find_spec(RUNTIMES[runtime].package) is not None
    except (ImportError, ValueError):
        return False
