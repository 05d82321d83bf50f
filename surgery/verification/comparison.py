"""Compares two models: picks what runs each, runs the trials, and weighs the evidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from ..errors import LimitError, ModelError, SurgeryError
from ..ir import Array
from ..limits import Limits
from ..ops.traits import Recurrent
from ..rewrite import Carried
from ..runtimes import CannotEvaluate, EvaluationError, RuntimeFailure, RuntimeUnavailable, Workers
from . import data as user_data
from .branches import cover_branches
from .budget import Thrifty
from .conditioning import instability, largest_of, spread_of
from .diagnosis import Witness
from .doubts import reason_to_doubt
from .float16 import with_float16
from .measure import LOOSE, TIGHT, Tolerance, weakness
from .pairing import InterfaceMismatch, pair, pinned_value
from .runners import Evaluated, Outputs, Real, Runner, Side, Trial, runners, shapes_of
from .samples import Sampler
from .scoring import Score
from .subject import Subject, reached_by_data
from .trials import GivenTrials, MadeUpTrials, Trials
from .unrounded import score_unrounded
from .verdict import Status, Verdict
from .xnnpack import with_xnnpack

_CANNOT_RUN = (EvaluationError, RuntimeFailure, LimitError, ModelError)
_WORST_FIRST: tuple[Status, ...] = ("mismatch", "not verified", "verified")


def compare(
    before: Subject,
    after: Subject,
    *,
    pinned: Mapping[str, Array] | None = None,
    carried: Sequence[Carried] = (),
    data: user_data.Data | None = None,
    tolerance: float | None = None,
    inexact: bool = False,
    resets: bool = False,
    limits: Limits | None = None,
    workers: Workers | None = None,
) -> Verdict:
    """Whether `after` computes what `before` does, in every entry point.

    `pinned` gives values to the original's inputs and variables. `carried` is state that became inputs and outputs.
    `data` replaces made-up inputs. `inexact` says that `after` may round other tensors, or to other steps.
    `resets` says that the user was told to reset the fused cells that `after` gained. `workers` are runtimes to reuse.
    """
    pinned, limits = pinned or {}, limits or Limits()
    given = None if data is None else user_data.read_runs(data, limits)
    try:
        pairing = pair(before.model, after.model, pinned, carried)
    except InterfaceMismatch as reason:
        return Verdict("mismatch", str(reason))
    clears = before.variable_tensors > after.variable_tensors and not (carried or _streams(before))
    if clears:
        pairing.warnings.append(
            "the original's fused cells keep state between runs unless reset; it was reset each time"
        )
    elif resets and after.variable_tensors > before.variable_tensors and not _streams(before):
        clears = True
    first = Side(before, pairing.before, pinned, limits, clears and before.variable_tensors > 0, carried)
    second = Side(after, pairing.after, {}, limits, clears and after.variable_tensors > 0)
    first.distrusts_runtime = before.has_skipped_activation
    second.distrusts_runtime = first.distrusts_runtime and after.has_skipped_activation
    entries = range(len(pairing.before))
    fed = [entry for entry in entries if given and user_data.covers(given, pairing.before[entry], pinned)]
    groups = [[entry] for entry in entries]
    if len(entries) > 1 and (before.has_state or after.has_state):
        groups.append(list(entries))
    verdicts = []
    with ExitStack() as stack:
        workers = workers or stack.enter_context(Workers())
        for group in groups:
            runs = given if len(group) == 1 and group[0] in (fed or [0]) else None
            verdicts.append(_Comparison(first, second, group, tolerance, inexact).verdict(runs, workers))
            if verdicts[-1].status == "mismatch":
                break
    return _merged(verdicts, len(entries), pairing.warnings)


def _streams(subject: Subject) -> bool:
    """Whether a fused cell takes one step a run, so that its state is the whole point."""
    return any(cell.streams for node in subject.nodes if (cell := node.trait(Recurrent)))


def _differ_in_shape(score: Score) -> bool:
    wanted, actual = (runner.run([score.faults[0].trial])[0] for runner in (score.before, score.after))
    if isinstance(wanted, SurgeryError) or isinstance(actual, SurgeryError):
        return False
    return any(want.shape != got.shape for run in zip(wanted, actual) for want, got in zip(*run))


def _listed(objections: Mapping[str, SurgeryError]) -> str:
    return "; ".join(f"{runner}: {error}" for runner, error in objections.items())


def _merged(verdicts: Sequence[Verdict], entries: int, warnings: Sequence[str]) -> Verdict:
    worst = min(verdicts, key=lambda verdict: (_WORST_FIRST.index(verdict.status), -(verdict.error or 0)))
    outputs = worst.outputs if worst in verdicts[entries:] else [o for v in verdicts[:entries] for o in v.outputs]
    return replace(
        worst,
        runs=sum(verdict.runs for verdict in verdicts),
        outputs=outputs,
        shapes={name: shapes for verdict in verdicts for name, shapes in verdict.shapes.items()},
        target_ran=all(verdict.target_ran for verdict in verdicts),
        warnings=list(dict.fromkeys([*warnings, *(text for verdict in verdicts for text in verdict.warnings)])),
    )


class _Comparison:
    """Compares one entry point, or several in turn."""

    def __init__(self, before: Side, after: Side, entries: Sequence[int], tolerance: float | None, inexact: bool):
        self._before, self._after, self._entries = before, after, entries
        self._override = None if tolerance is None else Tolerance(tolerance, None)
        self._inexact = inexact
        self._coarse = before.subject.rounds_coarsely or after.subject.rounds_coarsely
        self._references: tuple[Evaluated, Evaluated] = Evaluated(before), Evaluated(after)
        self._warnings: list[str] = []

    def verdict(self, given: Sequence[Mapping[str, Array]] | None, workers: Workers) -> Verdict:
        ways = runners(self._references[1], self._entries, workers, is_original=False)
        result: Runner | None = next(ways)
        source = self._source(given, result)
        if source.guesses_sizes or (not source.is_given and self._before.subject.has_sizes_from_inputs):
            self._references = Thrifty(self._before, bounds_steps=source.guesses_sizes), self._references[1]
        objections: dict[str, SurgeryError] = {}
        for original in runners(self._references[0], self._entries, workers, is_original=True):
            try:
                trials = source.first(original, None if result is None or original.title == result.title else result)
                break
            except _CANNOT_RUN as error:
                objections[original.title] = error
        else:
            is_hopeless = any(isinstance(error, CannotEvaluate | LimitError) for error in objections.values())
            advice = (
                ""
                if source.is_given or is_hopeless
                else " If it needs particular inputs, give them with --data or --shape."
            )
            reason = f"the original cannot be run ({_listed(objections)}).{advice}"
            return Verdict("not verified", reason, warnings=source.warnings)
        # The target must take the result, unless a second try showed the original to be sound.
        is_excused = isinstance(original, Real) or not self._after.subject.runtime
        refuse_both, objections = set(objections) if is_excused else set(), {}
        while result is not None:
            try:
                verdict = with_float16(self._judge(original, result, source, trials), result, trials)
                verdict = with_xnnpack(verdict, result, trials)
                return replace(verdict, warnings=[*verdict.warnings, *source.warnings])
            except _CANNOT_RUN as error:
                if self._is_refusal(error) and result.title not in refuse_both:
                    return Verdict(
                        "mismatch", f"{result.title} refuses the result: {error}", (original.title, result.title)
                    )
                objections[result.title] = error
                self._warnings.append(f"{result.title} could not run the result: {error}")
                result = next(ways, None)
        return Verdict("not verified", f"the result cannot be run ({_listed(objections)})")

    def _source(self, given: Sequence[Mapping[str, Array]] | None, result: Runner | None) -> Trials:
        before, after = self._before, self._after
        samplers = {
            entry: Sampler(
                before.subject.model, before.entries[entry], after.entries[entry], before.pinned, before.limits
            )
            for entry in self._entries
        }
        if isinstance(result, Real) and result.runtime.fixed_sizes:
            for sampler in samplers.values():
                sampler.fix_open_sizes(1)
        if given:
            has_state = before.subject.has_state or after.subject.has_state
            return GivenTrials(given, self._entries[0], samplers[self._entries[0]], self._references[0], has_state)
        return MadeUpTrials(samplers, after.subject.has_state, before.subject)

    def _is_refusal(self, error: SurgeryError) -> bool:
        is_real = isinstance(error, RuntimeFailure) and not isinstance(error, RuntimeUnavailable)
        return is_real and not self._after.subject.has_foreign_ops

    def _judge(self, original: Runner, result: Runner, source: Trials, first: Sequence[Trial]) -> Verdict:
        if isinstance(outcome := result.run(first)[0], RuntimeFailure):
            raise outcome  # many refusals come only with the first run
        score = self._score(original, result, source, first)
        with suppress(*_CANNOT_RUN):
            if score.faults and (doubt := reason_to_doubt(original, score.faults[0].trial)):
                score = self._score(self._references[0], result, source, first)
                score.warnings.append(f"{original.title} miscomputes the original ({doubt}), so the evaluator ran it")
        if score.faults and _differ_in_shape(score) and self._before.subject.has_random_sizes:
            return self._verdict("not verified", "the sizes of the outputs depend on random numbers", score)
        if score.faults:
            return self._mismatch(score)
        return self._confirm(score) if score.tolerance == LOOSE else self._agreement(score)

    def _score(self, original: Runner, result: Runner, source: Trials, first: Sequence[Trial]) -> Score:
        score = self._new_score(original, result)
        score.add(first)
        if not score.faults:
            extra, unseen = cover_branches(self._references[0], first, source)
            score.add(extra)
            self._warnings += [f"the condition '{name}' went the same way in every run" for name in unseen]
        for trial in source.further():
            if score.faults or (score.counted and not self._weaknesses(score)):
                break
            score.add([trial])
        return score

    def _new_score(self, original: Runner, result: Runner) -> Score:
        tolerance = self._override or (LOOSE if self._is_loose else TIGHT)
        # Rounded weights may tip any element of a steep model, and the second comparison does not let them.
        shared = 1.0 if self._rounds_only_weights else 0.9 if self._coarse else 0.5
        return Score(original, result, self._references, tolerance, partial(self._noise, original, result), shared)

    def _noise(self, original: Runner, result: Runner, trial: Trial) -> Outputs | None:
        """The evaluator can nudge every step, but it does not round as a runtime's coarse kernels do."""
        noise = None if self._coarse else instability(self._references[0], trial, False)
        noise = noise or instability(original, trial, self._coarse)
        if not self._rounds_only_weights:
            return noise
        # Weights were rounded. What that does in the evaluator is let through here, since `_confirm` checks it.
        with suppress(*_CANNOT_RUN):
            first, second = (reference.run([trial])[0] for reference in self._references)
            noise = largest_of(noise, spread_of(first, [second]))
            if not self._before.subject.rounds_coarsely:
                noise = largest_of(noise, instability(result, trial, self._coarse))
        return noise

    def _confirm(self, loose: Score) -> Verdict:
        """The loose tolerance could hide a fault, so compare again with the rounding taken out."""
        trials = [*loose.counted, *loose.set_aside]
        tight = Score(loose.before, loose.after, self._references, TIGHT, lambda _: None)
        tight.add(trials)
        if not tight.faults:
            return self._agreement(tight)
        verdict = self._agreement(loose)
        try:
            tight = score_unrounded(self._references, loose.after, trials, self._rounds_anew)
        except _CANNOT_RUN:
            verdict.warnings.append("the evaluator cannot run these models, so only the loose tolerance was applied")
            return verdict
        if tight.faults:
            return self._mismatch(tight, self._rounds_anew)
        if tight.counted and not (loose.counted or self._rounds_between_nodes):
            tight.warnings.append(
                f"in {loose.after.title}, rounding alone moves the outputs by more than {LOOSE.share:.0%}"
            )
            return self._agreement(tight)
        if verdict.status == "verified":
            rest = f"{tight.error:.2g} with the rounding taken out"
            verdict.reason += f"; {'as much as rounding explains' if tight.set_aside else rest}"
        return verdict

    @property
    def _rounds_between_nodes(self) -> bool:
        return self._before.subject.has_coarse_activations or self._after.subject.has_coarse_activations

    @property
    def _rounds_only_weights(self) -> bool:
        """Whether the models' weights are on different grids, and the evaluator can show that nothing else differs."""
        is_plain = self._override is None and not self._rounds_between_nodes
        return is_plain and self._before.subject.weight_grids != self._after.subject.weight_grids and self._is_loose

    @property
    def _is_loose(self) -> bool:
        old, new = self._before.subject.weight_grids, self._after.subject.weight_grids
        return self._coarse or bool(new - old) or (self._inexact and bool(old))

    @property
    def _rounds_anew(self) -> bool:
        """A repair of a quantized model must say so if it rounds differently. Any conversion may."""
        before, after = self._before.subject, self._after.subject
        return self._inexact or not before.rounds_coarsely or before.model.dialect != after.model.dialect

    def _weaknesses(self, score: Score) -> dict[tuple[int, int], str]:
        """The outputs that ought to follow the inputs, but whose values so far prove nothing."""
        found = {}
        outcomes = zip(score.counted, score.before.run(score.counted))
        runs = [pair for trial, outcome in outcomes if isinstance(outcome, list) for pair in zip(trial.runs, outcome)]
        for number in self._entries:
            entry = self._before.entries[number]
            own = [(run.inputs, outputs) for run, outputs in runs if run.entry == number]
            inputs_varied = len({id(inputs) for inputs, _ in own}) > 1
            ports = zip(entry.graph.inputs, entry.input_names)
            live = reached_by_data(
                entry.graph, [v for v, names in ports if pinned_value(names, self._before.pinned) is None]
            )
            for place, output in enumerate(entry.graph.outputs):
                seen = [outputs[place] for _, outputs in own]
                report = score.reports.get((number, place))
                steps = (report and report.steps) or 0
                why = weakness(seen, output, self._before.subject.can_saturate, inputs_varied, steps)
                if why and output.node in live:
                    found[number, place] = why
        return found

    def _verdict(self, status: Status, reason: str, score: Score) -> Verdict:
        runtimes = (score.before.title, score.after.title)
        runs = [run for trial in score.counted for run in trial.runs]
        error = score.error if score.reports else None
        warnings = [*self._warnings, *score.warnings]
        reports, share, ran = list(score.reports.values()), score.tolerance.share, score.after.is_target
        verdict = Verdict(status, reason, runtimes, error, share, len(runs), reports, warnings, target_ran=ran)
        return replace(verdict, shapes=shapes_of(self._before, runs))

    def _agreement(self, score: Score) -> Verdict:
        if not score.counted:
            is_random = self._references[0].evaluator.drew_random
            cause = "draws random numbers" if is_random else "itself changes as much with rounding alone"
            return self._verdict("not verified", f"the outputs differ, but the original {cause}. Try --data", score)
        weak = self._weaknesses(score)
        for key, why in weak.items():
            score.reports[key].note = why
        notes = [f"the output '{score.reports[key].name}' is {why} on every input tried" for key, why in weak.items()]
        if weak and len(weak) == len(score.reports):
            reason = f"{'; '.join(notes)}, so agreement proves nothing. Give realistic inputs with --data"
            return self._verdict("not verified", reason, score)
        score.warnings += [f"{note}, so its agreement proves little" for note in notes]
        if score.set_aside:
            score.warnings.append(f"left out, as the original is unstable on them: {score.set_aside[0].description}")
        first, second = score.before.title, score.after.title
        where = f"both in {first}" if first == second else f"the original in {first}, the result in {second}"
        steps = max((report.steps or 0 for report in score.reports.values()), default=0)
        shares = max((report.error for report in score.reports.values() if not report.steps), default=0)
        errors = [f"{shares:.2g}"] if shares or not steps else []
        error = " and ".join([*errors, *([f"{steps} quantization step{'s' * (steps > 1)}"] if steps else [])])
        return self._verdict("verified", f"{where}; largest error {error}", score)

    def _mismatch(self, score: Score, rounds_anew: bool | None = None) -> Verdict:
        fault = score.faults[0]
        verdict = self._verdict("mismatch", fault.description, score)
        verdict.witness = Witness(self._references[0], fault.trial, fault.place, score.tolerance, rounds_anew)
        verdict.first_divergence = verdict.witness.first_divergence(self._after.subject.model)
        if verdict.first_divergence:
            verdict.reason += f"; the first tensor that differs is '{verdict.first_divergence}'"
        return verdict
