"""Holds a model whose ports the user had changed against the model as it was, with NumPy converting at the ports.

The result is compared with the changed model, so without this a fault in the change itself would pass.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..errors import SurgeryError
from ..ir import Array, Model, Type, numpy_dtype
from ..ir.graph import PortEdit
from ..limits import Limits
from .pairing import pair
from .runners import Evaluated, Run, Side, Trial
from .samples import Sampler
from .subject import Subject
from .trials import MadeUpTrials

_CLOSE = 1e-3  # of the largest value. Both run the same kernels, and a wrong change is off by far more.


def port_left_wrong(plain: Model, edited: Model, pinned: Mapping[str, Array], limits: Limits) -> str | None:
    """The first output that the change alters; None if there is none. Raises if the evaluator cannot run them."""
    old, new = (Evaluated(Side(Subject(m), pair(m, m, pinned).before, pinned, limits)) for m in (plain, edited))
    for number, (before, after) in enumerate(zip(old.side.entries, new.side.entries)):
        sampler = Sampler(edited, after, after, pinned, limits)
        trial = MadeUpTrials({number: sampler}, False, new.side.subject).first(new, None)[0]
        inputs = zip(before.graph.inputs, after.graph.inputs)
        ports = [(was.type, now.type, after.graph.edit_of(now.label)) for was, now in inputs]
        runs = [Run(number, [_as_it_was(x, *port) for x, port in zip(run.inputs, ports)]) for run in trial.runs]
        wanted, given = old.run([Trial(runs)])[0], new.run([trial])[0]
        if isinstance(wanted, SurgeryError):
            raise wanted
        if isinstance(given, SurgeryError) or new.evaluator.drew_random:
            continue
        outputs = zip(after.graph.output_names, before.graph.outputs, after.graph.outputs, wanted[-1], given[-1])
        for name, was, now, old_array, new_array in outputs:
            moved = old_array.transpose(order) if (order := after.graph.edit_of(name).order) else old_array
            if not _agree(_converted(moved, was.type, now.type), new_array, was.type.quant != now.type.quant):
                return name
    return None


def _as_it_was(array: Array, was: Type, now: Type, edit: PortEdit) -> Array:
    array = array.transpose(np.argsort(edit.order)) if edit.order else array
    if edit.pixels is None:
        return _converted(array, now, was)
    scale, offset = (np.asarray(number, np.float32) for number in edit.pixels)
    return array.astype(np.float32) * scale + offset


def _converted(array: Array, source: Type, wanted: Type) -> Array:
    if source.is_stored_like(wanted) or "unknown" in (source.dtype, wanted.dtype):
        return array
    real = source.quant.dequantize(array) if source.quant else array
    return wanted.quant.quantize(real, wanted.dtype) if wanted.quant else real.astype(numpy_dtype(wanted.dtype))


def _agree(wanted: Array, given: Array, is_rounded: bool) -> bool:
    if wanted.shape != given.shape:
        return False
    if wanted.dtype.kind not in "fc":
        return np.allclose(wanted, given, rtol=0, atol=1) if is_rounded else np.array_equal(wanted, given)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(wanted, given, rtol=0, atol=_CLOSE * largest, equal_nan=True)
