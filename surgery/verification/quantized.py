"""Verifies the result of `--quantize`, so that neither a faulty repair nor a faulty kernel passes as rounding.

1. The repaired model, while still in float, must agree with the original as closely as any repair.
2. In the real runtime, each op of the written file must agree with a simulation of it.
3. What is left is the loss. It is measured on samples that calibration did not see, and held to a limit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..dialects.tflite.integers import BIAS_TYPES, LOSS_LIMIT
from ..errors import LimitError, ModelError, SurgeryError, VerificationError
from ..ir import Array, Type
from ..rewrite import Context
from ..runtimes import EvaluationError, RuntimeFailure, RuntimeUnavailable, Workers
from ..runtimes.choice import how_to_run, open_workers
from .calibration import FEW_SAMPLES, divide, is_stream, samples_for
from .comparison import compare
from .loss import Loss, OutputLoss, QuantizedVerdict, output_loss
from .pairing import Entry, Feedback, pair
from .runners import Evaluated, Outputs, Real, Run, Runner, Side, Trial, runners
from .samples import STANDARD, Sampler
from .sizes import candidate_shapes
from .stepwise import inspect_ops
from .subject import Subject
from .verdict import Verdict

_CANNOT_RUN = (EvaluationError, RuntimeFailure, LimitError, ModelError)
_CLOSELY_COMPARED, _MADE_UP, _COSTLIEST = 4, 8, 3


def compare_quantized(original: Subject, floats: Subject, written: Subject, context: Context) -> Verdict:
    """`floats` is the repaired model before it was quantized. Raises `VerificationError` if the loss is too large."""
    floats = replace(floats, model=replace(floats.model, format=written.model.format))
    with open_workers(written.runtime, context.options.runtime_python) as workers:
        try:
            return _Verification(original, floats, written, context, workers).verdict()
        except _CANNOT_RUN as error:
            return Verdict("not verified", f"the loss cannot be measured: {error}")


class _Verification:
    def __init__(
        self, original: Subject, floats: Subject, written: Subject, context: Context, workers: Workers
    ) -> None:
        self._floats, self._context, self._workers = floats, context, workers
        self._streams = is_stream(written.model, context)
        self._is_calibrated = context.options.quantize in BIAS_TYPES
        pairing = pair(original.model, floats.model, context.pinned, context.carried)
        self._warnings = pairing.warnings
        # Quantization keeps the ports in their order, though --port-type may change their types.
        entries = [_moved_to(entry, written) for entry in pairing.after]
        clears = [not self._streams and side.variable_tensors > 0 for side in (original, written)]
        self._before = Side(original, pairing.before, context.pinned, context.limits, clears[0], context.carried)
        self._after = Side(written, entries, {}, context.limits, clears[1])
        self._samples = [self._samples_of(*both) for both in zip(pairing.before, pairing.after)]

    def verdict(self) -> Verdict:
        repair = self._compare_repair()
        if repair.status == "mismatch":
            return replace(repair, reason=f"before quantization, {repair.reason}")
        self._warnings += repair.warnings
        runner = next(runners(Evaluated(self._after), range(len(self._samples)), self._workers, is_original=False))
        try:
            wanted, title = self._run_original()
        except _CANNOT_RUN as error:
            return Verdict("not verified", f"the original cannot be run ({error})")
        titles = (title, runner.title)
        try:
            got = [_outputs(runner, self._trial(n, self._measured(n), True)) for n in range(len(self._samples))]
            agreement = self._inspect(runner) if isinstance(runner, Real) else "no real runtime ran the result"
        except RuntimeUnavailable:
            raise
        except RuntimeFailure as failure:
            return Verdict("mismatch", f"{runner.title} refuses the result: {failure}", titles)
        if isinstance(agreement, Verdict):
            return replace(agreement, runtimes=titles)
        loss = self._loss(wanted, got)
        summary = f"{agreement}; the loss is at most {loss.worst.error:.2%}"
        if (runtime := self._after.subject.runtime) and not runner.is_target:
            summary += f". {how_to_run(runtime, self._workers, rules_checked=True)}"
        verdict = QuantizedVerdict(
            repair.status,
            summary if repair.status == "verified" else f"before quantization, {repair.reason}; {summary}",
            titles,
            loss.worst.error,
            loss.limit,
            loss.samples,
            warnings=list(dict.fromkeys(self._warnings)),
            target_ran=runner.is_target,
            shapes=repair.shapes,
            loss=loss,
        )
        if not loss.worst.error <= loss.limit:
            verdict.status, verdict.reason = "mismatch", self._excess(loss)
            raise VerificationError(f"{verdict.reason}. {self._advice(loss)} No file was written.", verdict)
        return verdict

    def _samples_of(self, before: Entry, after: Entry) -> list[list[Array]]:
        context = self._context
        sampler = Sampler(self._before.subject.model, before, after, context.pinned, context.limits)
        if context.options.data is not None:
            return samples_for(before, sampler.types, context, context.pinned)
        self._warnings.append("the loss was measured on made-up inputs; give real ones with --data")
        shapes = next(candidate_shapes(sampler.types, sampler.hints))
        return [sampler.draw(shapes, STANDARD) for _ in range(_MADE_UP)]

    def _scored(self, entry: int) -> Sequence[int]:
        count = len(self._samples[entry])
        return divide(count, self._streams).measuring if self._is_calibrated else range(count)

    def _measured(self, entry: int) -> Sequence[int]:
        """The samples to run: a stream needs those before the scored ones too."""
        return range(len(self._samples[entry])) if self._streams else self._scored(entry)

    def _trial(self, entry: int, numbers: Sequence[int], is_for_result: bool = False) -> Trial:
        own = self._after.entries[entry]
        types = {at: v.type for at, v in zip(own.sources, own.graph.inputs) if isinstance(at, int) and is_for_result}
        samples = (self._samples[entry][number] for number in numbers)
        return Trial([Run(entry, [_stored(x, types.get(at)) for at, x in enumerate(inputs)]) for inputs in samples])

    def _compare_repair(self) -> Verdict:
        context, original = self._context, self._before.subject
        data = {
            f"in{number}/{names[0]}": array
            for entry, samples in zip(self._before.entries, self._samples)
            for number, inputs in enumerate(samples[:_CLOSELY_COMPARED])
            for names, array in zip(entry.input_names, inputs)
        }
        return compare(
            original,
            self._floats,
            pinned=context.pinned,
            carried=context.carried,
            data=None if context.options.data is None else data,
            inexact=original.rounds_coarsely,
            resets=context.added_state,
            limits=context.limits,
            workers=self._workers,
        )

    def _run_original(self) -> tuple[list[Outputs], str]:
        entries, errors = range(len(self._samples)), []
        for runner in runners(Evaluated(self._before), entries, self._workers, is_original=True):
            try:
                return [_outputs(runner, self._trial(entry, self._measured(entry))) for entry in entries], runner.title
            except _CANNOT_RUN as error:
                errors.append(error)
        raise errors[0]

    def _inspect(self, runner: Runner) -> str | Verdict:
        """How closely the runtime follows the simulation, or the mismatch."""
        side, calls = self._after, {}
        trials = [self._trial(n, range(len(own))[:_CLOSELY_COMPARED], True) for n, own in enumerate(self._samples)]
        for entry, trial in zip(side.entries, trials):
            calls[entry.index] = [
                [source.initial if isinstance(source, Feedback) else run.inputs[source] for source in entry.sources]
                for run in trial.runs
            ]
        found = inspect_ops(side, calls, self._workers)
        if found.fault:
            reason = f"{runner.title} does not compute the quantized model as intended: {found.fault}"
            return Verdict("mismatch", reason, first_divergence=found.tensor)
        # Making every tensor an output changes where the runtime keeps it, which must not change any number.
        runs = zip(_outputs(runner, trials[0]), found.outputs or ()) if side.entries[0].index == 0 else zip()
        for own, probed in list(runs)[: 1 if self._context.carried else None]:
            if not all(np.allclose(x, probed[at], 1e-5, 0, True) for x, at in zip(own, side.entries[0].picks)):
                return Verdict("mismatch", f"in {runner.title}, the outputs depend on which tensors are read out")
        within = f" to {found.steps} quantization step{'s' * (found.steps > 1)}" if found.steps else ""
        return f"in {runner.title}, each op matches its simulation{within}"

    def _loss(self, wanted: Sequence[Outputs], got: Sequence[Outputs]) -> Loss:
        outputs: list[OutputLoss] = []
        for number, (before, after) in enumerate(zip(self._before.entries, self._after.entries)):
            count = len(self._scored(number))
            for place, (name, value) in enumerate(zip(before.graph.output_names, before.graph.outputs)):
                type = after.graph.outputs[after.picks[place]].type
                first = [_real(arrays[place], value.type) for arrays in wanted[number][-count:]]
                outputs.append(output_loss(name, first, [_real(x[place], type) for x in got[number][-count:]]))
        is_few = len(self._samples[0]) < FEW_SAMPLES
        if is_few and self._is_calibrated:
            self._warnings.append(
                f"with fewer than {FEW_SAMPLES} samples, all of them both calibrate and measure, "
                "so the loss on other inputs may be larger"
            )
        costs = sorted(self._context.rounding_costs.items(), key=lambda item: -item[1])
        tolerance = self._context.options.tolerance
        limit = LOSS_LIMIT if tolerance is None else tolerance
        held_out = self._is_calibrated and not is_few
        return Loss(outputs, len(self._scored(0)), held_out, limit, dict(costs[:_COSTLIEST]), dict(costs))

    def _excess(self, loss: Loss) -> str:
        worst = loss.worst
        return f"quantized, the output '{worst.name}' has an error of {worst.error:.2%}; {loss.limit:.2%} is allowed"

    def _advice(self, loss: Loss) -> str:
        layers = ", ".join(f"'{name}' ({cost:.2%})" for name, cost in loss.costliest.items())
        finer = {"int8": "--quantize int16", "int16": "--quantize weights", "weights": "--quantize float16"}
        ways = [
            finer.get(self._context.options.quantize or ""),
            "--data with more samples, as the model will meet them",
            "--outputs to stop before the costly layers" if layers else None,
            "a larger --tolerance if this loss will do",
        ]
        return (f"Rounding costs most in {layers}. " if layers else "") + f"Try {'; or '.join(filter(None, ways))}."


def _moved_to(entry: Entry, subject: Subject) -> Entry:
    graph = subject.model.graphs[entry.index]
    sources = [
        source._replace(initial=_stored(source.initial, value.type)) if isinstance(source, Feedback) else source
        for source, value in zip(entry.sources, graph.inputs)
    ]
    return replace(entry, graph=graph, sources=sources)


def _outputs(runner: Runner, trial: Trial) -> Outputs:
    (outcome,) = runner.run([trial])
    if isinstance(outcome, SurgeryError):
        raise outcome
    return outcome


def _stored(array: Array, type: Type | None) -> Array:
    return type.quant.quantize(array, type.dtype) if type and type.quant and array.dtype.kind == "f" else array


def _real(array: Array, type: Type) -> Array:
    return type.quant.dequantize(array) if type.quant and array.dtype.kind != "f" else array
