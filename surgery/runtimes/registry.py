"""The real runtimes, and what is known of each."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from ..plugins import Extension, installed


class Quirk(StrEnum):
    """A habit of a runtime that a repair must allow for. docs/targets.md explains each."""

    BYTEWISE_RESHAPE = auto()
    CHANNELS_FIRST_PORTS = auto()
    HALF_PRECISION = auto()
    IGNORES_OUTSIDE_WEIGHTS = auto()
    LAYOUT_FROM_TRANSPOSES = auto()
    MANUAL_VARIABLES = auto()
    MERGES_CONSTANTS = auto()
    OVERLAPS_UNREAD_INPUTS = auto()
    NEEDS_INPUTS_READ = auto()
    OVERWRITES_VIEWS = auto()
    REQUANTIZES_WEIGHTS = auto()
    SCARCE_RAM = auto()
    SHADERS = auto()
    TRUSTS_STORED_SHAPES = auto()
    XNNPACK = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Runtime(Extension):
    """A runtime that can verify files of one `format`. A target file picks it by `name`.

    `adapter` is the class that runs a model, as "module:Class" or "file.py:Class". It is loaded in a child process.
    `package` is what must be importable for that. A target gets the `quirks` unless it lists its own.

    One that only a device has, such as NNAPI, has no adapter. Where a runtime cannot be had, its `stand_in` runs the
    file, or else the format's usual runtime, and the verdict gives the `advice` on how to run the real one.

    Only the `release` counts as the runtime: "2.7" matches an adapter whose class method `release()` gives "2.7.1".
    Every runtime also goes by NAME-RELEASE, such as "onnxruntime-1.10", with no record of its own.
    """

    name: str
    title: str
    format: str
    adapter: str = ""
    package: str = "numpy"
    quirks: Collection[Quirk] = ()
    release: str = ""  # by default, any
    stand_in: str = ""
    advice: str = ""  # by default, to use --runtime-python
    compiler: str = ""  # the runtime whose adapter says what of a file this accelerator takes
    second_try: str = ""  # the runtime for a file that this one fails on, if it fails on the original too
    needs_device: bool = False  # so it may be installed and yet fail to start
    fixed_sizes: bool = False  # it runs a file only at the sizes that are stored in it
    has_signatures: bool = False  # it can run a file's other entry points
    is_slow_to_start: bool = False  # so the evaluator is tried first

    def is_release(self, version: str) -> bool:
        wanted = re.findall(r"\d+", self.release)
        return re.findall(r"\d+", version)[: len(wanted)] == wanted

    def title_of(self, release: str) -> str:
        """Its title, if it were another release."""
        return f"{self.title.removesuffix(self.release).strip()} {release}".strip()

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
        quirks=[Quirk.OVERWRITES_VIEWS, Quirk.XNNPACK],
        has_signatures=True,
    ),
    Runtime(
        name="tflite-micro",
        title="TFLite Micro",
        format="tflite",
        adapter="surgery.runtimes.adapters.micro:Adapter",
        package="tflite_micro",
        quirks=[
            Quirk.BYTEWISE_RESHAPE,
            Quirk.IGNORES_OUTSIDE_WEIGHTS,
            Quirk.MANUAL_VARIABLES,
            Quirk.SCARCE_RAM,
            Quirk.TRUSTS_STORED_SHAPES,
        ],
        advice="flash it, or give --runtime-python a Python with its wheel (Linux x86-64 only, since 2023)",
        fixed_sizes=True,
    ),
    Runtime(
        name="onnxruntime",
        title="ONNX Runtime",
        format="onnx",
        adapter="surgery.runtimes.adapters.onnx_runtime:Adapter",
        package="onnxruntime",
        quirks=[Quirk.REQUANTIZES_WEIGHTS],
        second_try="onnxruntime-unoptimized",
    ),
    Runtime(
        name="onnxruntime-unoptimized",
        title="ONNX Runtime without its optimizer",
        format="onnx",
        adapter="surgery.runtimes.adapters.onnx_runtime:Unoptimized",
        package="onnxruntime",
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
    Runtime(
        name="tflite",
        title="TensorFlow Lite",
        format="tflite",
        adapter="surgery.runtimes.adapters.litert:Former",
        package="tflite_runtime",
        stand_in="litert",
        quirks=[Quirk.OVERWRITES_VIEWS],
        has_signatures=True,
    ),
    Runtime(
        name="litert-gpu",
        title="LiteRT's GPU accelerator",
        format="tflite",
        adapter="surgery.runtimes.adapters.litert_gpu:Adapter",
        package="ai_edge_litert",
        quirks=[Quirk.HALF_PRECISION, Quirk.OVERWRITES_VIEWS, Quirk.SHADERS],
        advice="use a machine with a Vulkan or Metal device",
        needs_device=True,
        fixed_sizes=True,
        has_signatures=True,
    ),
    Runtime(
        name="opencv",
        title="OpenCV 4",
        format="pb",
        adapter="surgery.runtimes.adapters.opencv:GraphDefAdapter",
        package="cv2",
        quirks=[
            Quirk.CHANNELS_FIRST_PORTS,
            Quirk.LAYOUT_FROM_TRANSPOSES,
            Quirk.MERGES_CONSTANTS,
            Quirk.NEEDS_INPUTS_READ,
        ],
        release="4",
    ),
    Runtime(
        name="opencv-onnx",
        title="OpenCV 4",
        format="onnx",
        adapter="surgery.runtimes.adapters.opencv:OnnxAdapter",
        package="cv2",
        quirks=[Quirk.NEEDS_INPUTS_READ],
        release="4",
    ),
    Runtime(
        name="armnn-parser",
        title="Arm NN's parser 20.08",
        format="tflite",
        adapter="surgery.runtimes.adapters.armnn:Adapter",
        package="pyarmnn",
        quirks=[Quirk.NEEDS_INPUTS_READ, Quirk.OVERWRITES_VIEWS, Quirk.TRUSTS_STORED_SHAPES],
        release="20.08",
        fixed_sizes=True,
    ),
    Runtime(
        name="armnn",
        title="Arm NN's delegate",
        format="tflite",
        quirks=[Quirk.OVERWRITES_VIEWS],
        advice="use benchmark_model --external_delegate_path=libarmnnDelegate.so on the device",
    ),
    Runtime(
        name="nnapi",
        title="NNAPI",
        format="tflite",
        quirks=[Quirk.OVERWRITES_VIEWS],
        advice="use benchmark_model --use_nnapi=true on the device",
    ),
    Runtime(
        name="vela", title="Vela", format="tflite", adapter="surgery.runtimes.adapters.vela:Adapter", package="ethosu"
    ),
    *(
        Runtime(
            name=f"ethos-{npu}",  # a target adds the number of MACs, as Vela does: ethos-u55-128
            title=f"Ethos-{npu.upper()}",
            format="tflite",
            quirks=[Quirk.OVERWRITES_VIEWS, Quirk.SCARCE_RAM],
            compiler="vela",
            advice="compile it with Vela and flash it",
        )
        for npu in ("u55", "u65", "u85")
    ),
)


class _Registry(Mapping[str, Runtime]):
    def __getitem__(self, name: str) -> Runtime:
        known = self._by_name()
        family, _, release = name.rpartition("-")
        if name in known or family not in known or not re.fullmatch(r"[0-9]+(\.[0-9]+)*", release):
            return known[name]
        base = known[family]
        return replace(base, name=name, title=base.title_of(release), release=release, stand_in=base.stand_in or family)

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name())

    def __len__(self) -> int:
        return len(self._by_name())

    def _by_name(self) -> dict[str, Runtime]:
        return {runtime.name: runtime for runtime in (*_BUILT_IN, *reversed(installed(Runtime)))}


RUNTIMES: Mapping[str, Runtime] = _Registry()


def usual_runtime(format: str) -> Runtime | None:
    return next((runtime for runtime in _BUILT_IN if runtime.format == format), None)


def with_tflite_release(name: str, release: tuple[int, ...]) -> str:
    """The runtime of a target that is held to a release of TensorFlow Lite: that release, unless it is another kind."""
    return f"tflite-{release[0]}.{release[1]}" if re.fullmatch(r"litert|tflite(-[0-9.]+)?", name) else name


def stand_ins(name: str) -> list[Runtime]:
    """What may run a runtime's files in its place, best first."""
    runtime = RUNTIMES[name]
    found = (RUNTIMES.get(runtime.stand_in), usual_runtime(runtime.format))
    return list({other.name: other for other in found if other and other.name != name}.values())


def is_installed(runtime: str) -> bool:
    """Whether this interpreter has some release of it."""
    try:
        return bool(RUNTIMES[runtime].adapter) and importlib.util.find_spec(RUNTIMES[runtime].package) is not None
    except (ImportError, ValueError):
        return False
