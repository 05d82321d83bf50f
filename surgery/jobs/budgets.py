"""`--ram` and `--flash`: repairs the model again, with further passes, until the result fits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ..errors import Blocker, LimitError, Refusal, UsageError
from ..ir import Model, Value
from ..limits import Limits
from ..rewrite import Context, Note, pipeline
from ..rewrite.context import Options
from ..rewrite.passes import Role
from .memory import Footprint, Memory, as_read, as_written, check_chip, has_arena, warn_of_growth

if TYPE_CHECKING:
    from ..runtimes.arena import Arena

Extra = TypeVar("Extra")
_SHOWN = 4
_LEAST_PER_OPERATOR = 64  # bytes, of the arena and of the file alike


class _Budget(NamedTuple):
    """`subject` is what must fit, and `role` that of the passes that shrink it for free."""

    flag: str
    subject: str
    role: Role
    limit: int

    def used_by(self, footprint: Footprint) -> int:
        if self.role is Role.SAVES_FLASH:
            return footprint.size
        return footprint.arena.size if footprint.arena else 0

    def __str__(self) -> str:
        return f"{self.flag} {self.limit:,}"


class _Miss(NamedTuple):
    """A repair that is over some budget."""

    model: Model
    footprint: Footprint


def _budgets(options: Options) -> list[_Budget]:
    wanted = (("--ram", "arena", Role.SAVES_RAM, options.ram), ("--flash", "file", Role.SAVES_FLASH, options.flash))
    for flag, _, _, limit in wanted:
        if limit is not None and (not isinstance(limit, int) or limit <= 0):
            raise UsageError(f"{flag} takes a number of bytes above 0, not {limit!r}")
    return [_Budget(flag, subject, role, limit) for flag, subject, role, limit in wanted if limit is not None]


def _exceeded(budgets: Sequence[_Budget], footprint: Footprint) -> list[_Budget]:
    return [budget for budget in budgets if budget.used_by(footprint) > budget.limit]


def _idle_flags(context: Context) -> str | None:
    """What is wrong if the user asks about an arena and the target has none."""
    check_chip(context.options.chip)
    flag = "--ram" if context.options.ram is not None else "--chip" if context.options.chip is not None else None
    if flag is None or has_arena(context):
        return None
    return f"{flag} is about TFLite Micro's arena, which {context.target.name} does not have; use --target tflite-micro"


def within_budget(first: Context, repair: Callable[[Context], tuple[Context, Extra]]) -> tuple[Context, Extra]:
    """What `repair` gives for the first job whose result fits. Raises `Refusal` if none does."""
    if fault := _idle_flags(first):
        raise UsageError(fault)
    return _search(first, repair)


def _search(first: Context, repair: Callable[[Context], tuple[Context, Extra]]) -> tuple[Context, Extra]:
    budgets = _budgets(first.options)
    if not budgets:
        return repair(first)
    original = first.model.copy()
    plain, extra = repair(first)
    misses = [_Miss(plain.model, as_written(plain))]
    exceeded = _exceeded(budgets, misses[0].footprint)
    if not exceeded:
        return plain, extra
    idle: set[str] = set()
    for free, costly in _choices(first, exceeded, budgets):
        if idle.intersection(costly):
            continue
        trial = first.afresh(original.copy(), requested=first.requested.union(free, costly))
        if set(costly) & set(first.named(Role.TRADES_MEMORY)):
            trial.limits = _without_hopeless_unrolling(first.limits, budgets, misses)
        try:
            job, extra = repair(trial)
            job.limits = first.limits
            footprint = as_written(job)
        except (Refusal, LimitError):
            continue
        idle.update(costly if len(costly) == 1 and costly[0] not in job.changes else ())
        is_allowed = plain.added_state or not job.added_state or set(costly) & set(job.named(Role.ADDS_STATE))
        if is_allowed and not _exceeded(budgets, footprint):
            if names := [name for name in (*free, *costly) if name in job.changes]:
                job.assume(f"--passes {','.join(names)}, to fit {' and '.join(map(str, exceeded))}")
            return job, extra
        misses.append(_Miss(job.model, footprint))
    raise _refusal(first, budgets, misses)


def _without_hopeless_unrolling(limits: Limits, budgets: Sequence[_Budget], misses: Sequence[_Miss]) -> Limits:
    """A long loop takes long to unroll, and its operators alone would outweigh the best repair so far."""
    room = max(max(budget.limit, min(budget.used_by(miss.footprint) for miss in misses)) for budget in budgets)
    return replace(limits, unrolled_nodes=min(limits.unrolled_nodes, room // _LEAST_PER_OPERATOR + 1))


def _choices(
    context: Context, exceeded: Sequence[_Budget], budgets: Sequence[_Budget]
) -> Iterator[tuple[list[str], tuple[str, ...]]]:
    """The free and the costly passes to add, from the mildest choice on. All without state come first."""

    def unnamed(*roles: Role) -> list[str]:
        return [name for name in context.named(*roles) if name not in context.requested]

    if len(exceeded) < len(budgets):
        yield unnamed(*(budget.role for budget in exceeded)), ()
    free, trades = unnamed(*(budget.role for budget in budgets)), unnamed(Role.TRADES_MEMORY)
    for stateful in [(), *((name,) for name in unnamed(Role.ADDS_STATE) if has_arena(context))]:
        for count in range(len(trades) + 1):
            yield from ((free, (*stateful, *chosen)) for chosen in combinations(trades, count))


def _refusal(context: Context, budgets: Sequence[_Budget], misses: Sequence[_Miss]) -> Refusal:
    """Each budget that no repair met. Where each can be met alone, the least of the first with the second kept."""
    unmet = [budget for budget in budgets if all(_exceeded([budget], miss.footprint) for miss in misses)]
    condition = ""
    if not unmet:
        unmet, condition = [budgets[0]], f" within {budgets[-1]}"
        misses = [miss for miss in misses if not _exceeded(budgets[-1:], miss.footprint)]
    blockers = []
    for budget in unmet:
        model, footprint = min(misses, key=lambda miss: budget.used_by(miss.footprint))
        is_arena = budget.role is Role.SAVES_RAM
        detail = _peak(footprint.arena) if is_arena and footprint.arena else _weights(model)
        reason = f"the smallest {budget.subject} reached{condition} is {budget.used_by(footprint):,} bytes. {detail}"
        blockers.append(Blocker(budget.subject, (str(budget),), reason, advice=_advice(context, model)))
    limits = " and ".join(map(str, budgets if condition else unmet))
    return Refusal(f"No repair of {context.model.name} for {context.target.name} fits {limits}.", blockers)


def _listed(items: Sequence[str]) -> str:
    return ", ".join([*items[:_SHOWN], *([f"and {len(items) - _SHOWN:,} more"] if len(items) > _SHOWN else [])])


def _peak(arena: Arena) -> str:
    held = [f"{held.origin} {held.type}".strip() + f" ({held.bytes:,})" for held in arena.peak]
    rest = f"Bookkeeping and state for {arena.operators:,} operators take {arena.size - arena.buffers:,}."
    return f"The peak is while {arena.peak_op} runs, with {_listed(held)} alive. {rest}"


def _constants(model: Model) -> list[Value]:
    constants = {value: None for node in model.walk() for value in node.inputs if value.const is not None}
    return sorted(constants, key=lambda value: -(value.type.nbytes or 0))


def _weights(model: Model) -> str:
    largest = [
        f"{value.type.dtype}{list(value.shape or ())} ({value.type.nbytes or 0:,})" for value in _constants(model)
    ]
    return f"Its largest constants are {_listed(largest)}." if largest else "It has no constants."


def _advice(context: Context, model: Model) -> str | None:
    is_float = any(value.dtype == "float32" for value in _constants(model)[:1])
    if is_float and context.options.quantize is None and context.target.dialect == "tfl":
        return "--quantize int8 --data SAMPLES, which makes float tensors and weights a quarter of the size"
    return None


class Assessment(NamedTuple):
    memory: Memory | None
    blockers: list[Blocker]
    notes: list[Note]


def assess(plan: Context, job: Context | None, needs_repair: bool) -> Assessment:
    """For `check`: the figures, and a blocker for each budget that is exceeded. `job` is `plan`'s repair, if any."""
    budgets, log = _budgets(plan.options), plan.afresh(plan.model)
    if fault := _idle_flags(plan):
        log.warn(fault)
    if not (budgets or has_arena(plan)):
        return Assessment(None, [], log.notes)
    before = as_read(plan.model, plan)
    try:
        plain = as_written(job) if job else None
    except (Refusal, LimitError):  # that it cannot be written is no matter of memory
        plain = None
    present = plain if needs_repair or (plain and _exceeded(budgets, plain)) else before
    if job is None or present is None or not (exceeded := _exceeded(budgets, present)):
        if needs_repair:
            warn_of_growth(log, Memory(before, plain))
        return Assessment(Memory(before, plain), [], log.notes)
    try:
        fitted, _ = _search(plan.afresh(plan.model.copy()), _repair)
    except Refusal as refusal:
        return Assessment(Memory(before, plain), [replace(each, nodes=()) for each in refusal.blockers], log.notes)
    # The gravest pass gets the credit.
    chosen = fitted.named(Role.ADDS_STATE, Role.TRADES_MEMORY, *(budget.role for budget in exceeded))
    repair = next((name for name in chosen if name in fitted.changes), fitted.named(Role.TIDIES)[0])
    blockers = [
        Blocker(budget.subject, (), f"it takes {budget.used_by(present):,} bytes, which is over {budget}", repair)
        for budget in exceeded
    ]
    notes = [note for note in fitted.notes if note not in job.notes]
    return Assessment(Memory(before, as_written(fitted)), blockers, [*log.notes, *notes])


def _repair(context: Context) -> tuple[Context, None]:
    pipeline.bind(context)
    if pipeline.repair(context):
        raise Refusal("nodes remain that the target refuses")
    return context, None
