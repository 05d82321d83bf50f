"""What `--quantize` and `--port-type` add to a job: the check of the request, and the verification of the result."""

from __future__ import annotations

from ..dialects.tflite.integers import BIAS_TYPES
from ..errors import UsageError, did_you_mean
from ..rewrite import Context

MODES = ("int8", "int16", "weights", "float16")
PORT_TYPES = ("int8", "uint8", "int32", "float32")


def check_request(context: Context) -> None:
    """Refuse what no model could be quantized or retyped with."""
    mode, port_types = context.options.quantize, context.options.port_types
    if mode is not None and mode not in MODES:
        raise UsageError(f"quantize must be one of {', '.join(MODES)}, not {mode!r}.{did_you_mean(str(mode), MODES)}")
    for name, dtype in port_types.items():
        if not isinstance(name, str) or not isinstance(dtype, str) or dtype not in PORT_TYPES:
            raise UsageError(f"--port-type {name}={dtype}: a port can become {', '.join(PORT_TYPES)}")
    flag = "--quantize" if mode else "--port-type" if port_types else None
    if mode and context.target.dialect != "tfl":
        raise UsageError(f"--quantize needs a .tflite as the output, not a .{context.target.format}")
    if flag and not context.passes:
        raise UsageError(f"{flag} cannot be combined with --passes none")
    if mode in BIAS_TYPES and context.options.data is None:
        inputs = [value.label for value in context.model.graph.inputs[:3]] or ["input"]
        arrays = ", ".join(f"{name!r}: samples" for name in inputs)
        raise UsageError(
            f"--quantize {mode} needs real inputs to find each tensor's range; random ones would give wrong ranges. "
            f"Stack 100 or so along the first axis, save them with numpy.savez('data.npz', **{{{arrays}}}), "
            "and pass --data data.npz. --quantize weights needs no data."
        )
