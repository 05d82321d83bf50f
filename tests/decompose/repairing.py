"""Repairs a model for a target in memory, and makes targets that lack chosen ops."""

import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from surgery.errors import SurgeryError
from surgery.jobs import plan
from surgery.limits import Limits
from surgery.rewrite import Bindings, Context, pipeline
from surgery.targets import load_target

from .samples import SAMPLES

# The position of the sample that stands for each op.
FIRST_SAMPLES = {sample.op: position for position, sample in reversed(list(enumerate(SAMPLES)))}
HANDFUL = "FULLY_CONNECTED RESHAPE ADD MUL LOGISTIC TANH STRIDED_SLICE CONCATENATION"


class Outcome(NamedTuple):
    context: Context
    refusal: str


@cache
def variant(base, key, ops):
    """The target `base` with just `ops` if `key` is "ops", or without them if it is "remove"."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "variant.toml"
        path.write_text(f'extends = "{base}"\n{key} = "{ops}"\n')
        return load_target(path)


def repair(model, target):
    target = load_target(target) if isinstance(target, str) else target
    context = plan.plan_job(model.copy(), target.format, target, None, Bindings(), Limits())
    try:
        pipeline.bind(context)
        failures = pipeline.repair(context)
    except SurgeryError as error:
        if error.exit_status != 1 and "--shape" not in str(error):
            raise
        return Outcome(context, str(error))
    return Outcome(context, "; ".join(reason for f in failures for reason in (f.objection, *f.reasons)))


@cache
def repair_sample(position, target):
    return repair(SAMPLES[position].model(), target)
