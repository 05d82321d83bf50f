"""The ops of the user's own build, read from its source: a TFLite Micro resolver, or an ops_to_register.h."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from ..errors import UsageError, did_you_mean
from ..formats.tflite.schema import builtin_names
from .op_names import full_name

_CUSTOM_METHODS = {
    "AddCircularBuffer": "CIRCULAR_BUFFER",
    "AddDecode": "TFLM_DECODE",
    "AddDetectionPostprocess": "TFLite_Detection_PostProcess",
    "AddEthosU": "ethos-u",
    **{
        f"Add{name}": f"Signal{name}"
        for name in (
            "Delay", "Energy", "FftAutoScale", "FilterBank", "FilterBankLog", "FilterBankSpectralSubtraction",
            "FilterBankSquareRoot", "Framer", "Irfft", "OverlapAdd", "PCAN", "Rfft", "Stacker", "Window",
        )
    },
}  # fmt: skip
_IRREGULAR_METHODS = {
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
}

# What TensorFlow's CPU kernels refuse, in any build.
_CPU_KERNELS = {
    "AvgPool Conv2D Conv2DBackpropInput DepthwiseConv2dNative MaxPool": {"attributes": {"data_format": ["NHWC"]}},
    "Conv2DBackpropInput DepthwiseConv2dNative": {"attributes": {"dilations": [[1, 1, 1, 1]]}},
}

_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')""", re.S
)
_DIRECTIVE = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|else|endif)\b\s*(.*?)\s*")
_CALL = re.compile(
    r"""(?:\.|->)\s*(Add[A-Z]\w*)\s*\(\s*(?:"([^"\n]*)"|[\w:]*BuiltinOperator_(\w+))?|"(?:\\.|[^"\\\n])*\""""
)
_RECEIVER = re.compile(r"(\w+)\W*$")
_RESOLVER_NAME = re.compile(r"\w*OpResolver\b\s*(?:<[^;>]*>)?[\s&*]*(\w+)")
_LISTED_OP = re.compile(r'\b(?:isequal|strcmp)\s*\(\s*op\s*,\s*"([^"\n]+)"')
_ALL_OPS = re.compile(r"#\s*define\s+SHOULD_REGISTER_OP\s*\(\s*\w+\s*\)\s*\(?\s*true\b")


@cache
def _methods() -> dict[str, str]:
    """Each resolver method's op."""
    regular = {name: "Add" + name.title().replace("_", "") for name in builtin_names() if name != "CUSTOM"}
    builtins = {method: full_name(name, "tflite") for name, method in (regular | _IRREGULAR_METHODS).items()}
    return builtins | {method: "custom." + name for method, name in _CUSTOM_METHODS.items()}


def resolver_method(op: str) -> str | None:
    """The MicroMutableOpResolver method that registers an op: "AddConv2D" for "tfl.CONV_2D". None for AddCustom."""
    return next((method for method, registered in _methods().items() if registered == op), None)


def without_comments(source: str) -> str:
    """C++ source less its comments and what `#if 0` leaves out. Both sides of any other condition stay."""
    code = _COMMENT_OR_LITERAL.sub(lambda match: match[1] or " ", source)
    kept: list[str] = []
    conditions: list[bool | None] = []  # for each open `#if`: whether its current branch is compiled, if that is known
    for line in code.split("\n"):
        directive = _DIRECTIVE.fullmatch(line) if "#" in line else None
        if directive is None:
            kept += [] if False in conditions else [line]
            continue
        holds = {"0": False, "false": False, "1": True, "true": True}.get(directive[2].strip("() "))
        if directive[1].startswith("if"):
            conditions.append(holds)
        elif conditions and directive[1] == "endif":
            conditions.pop()
        elif conditions:
            conditions[-1] = False if conditions[-1] else holds
    return "\n".join(kept)


def resolver_definition(code: str) -> dict[str, Any] | None:
    """A target file's contents for source that sets up a resolver; None if it sets up none."""
    resolvers = set(_RESOLVER_NAME.findall(code))
    ops: list[str] = []
    for call in _CALL.finditer(code):
        method, custom, builtin = call.groups()
        before = _RECEIVER.search(code[max(call.start() - 80, 0) : call.start()]) if method else None
        receiver = before[1] if before else ""
        is_resolver = receiver in resolvers or "resolver" in receiver.lower()
        if method == "AddCustom" and custom is None:
            raise UsageError("AddCustom is not given its op's name as a string; list it in a .toml, under 'custom_ops'")
        if method == "AddCustom":
            ops.append("custom." + custom)
        elif method == "AddBuiltin" and builtin:
            ops.append(builtin)
        elif method in _methods():
            ops.append(_methods()[method])
        elif is_resolver:
            raise UsageError(f"the resolver has no method {method}.{did_you_mean(method, _methods())}")
    if not ops and re.search(r"\bAllOpsResolver\s+\w", code):
        raise UsageError("it uses AllOpsResolver, which lists no ops; use --target tflite-micro")
    if not ops:
        return None
    description = "TFLite Micro with the ops that this source registers"
    return {"extends": "tflite-micro", "description": description, "ops": ops}


def header_definition(code: str) -> dict[str, Any] | None:
    """A target file's contents for an ops_to_register.h; None if the source is something else."""
    ops = ["tf.*", "state.read", "state.write"] if _ALL_OPS.search(code) else _LISTED_OP.findall(code)
    if not ops:
        return None
    return {
        "format": "pb",
        "runtime": "tensorflow",
        "description": "a TensorFlow build with selective registration",
        "tested": "by rule; the ops are checked, the types of their kernels are not",
        "ops": ops,
        "limits": _CPU_KERNELS,
        "errors": {"missing": "Op type not registered '{op}' in binary"},
    }
