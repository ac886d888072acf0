"""Plays every variant of a question, and measures them all over one period."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scalegate.contract.times import format_time
from scalegate.model.view import View
from scalegate.simulation import load
from scalegate.simulation.answer import caveats
from scalegate.simulation.answer.measures import Measuring
from scalegate.simulation.answer.result import Gap, Result, StepOutcome, VariantResult
from scalegate.simulation.history import Account, History
from scalegate.simulation.play import play
from scalegate.simulation.question.asking import Question
from scalegate.simulation.question.variants import describe
from scalegate.simulation.scenarios import endings
from scalegate.simulation.variant import Variant

# A variant's name, the simulated seconds so far, and the share of its load that is done.
Progress = Callable[[str, float, float], None]


@dataclass(frozen=True, slots=True)
class Answer:
    result: Result
    histories: Sequence[History]  # for the plots


def answer(question: Question, progress: Progress | None = None) -> Answer:
    staged = question.staged
    rows = staged.load.rows
    planned = max((row.at + getattr(row, "duration", 0) for row in rows), default=0)
    histories = [
        play(staged.snapshot, staged.load, each, progress and functools.partial(progress, each.name), planned)
        for each in staged.variants
    ]
    end, view = max(1, planned, *(each.end for each in histories)), staged.snapshot.view()
    accounts = _accounts(view, histories)
    variants = [
        _variant_result(question, view, variant, history, accounts, end)
        for variant, history in zip(staged.variants, histories, strict=True)
    ]
    gaps = [Gap(start=row.at, end=row.at + row.duration) for row in rows if isinstance(row, load.Gap)]
    trace, prices = question.trace, question.prices
    result = Result(
        title=staged.title,
        started_at=format_time(trace.started_at) if trace and trace.started_at else None,
        seconds=round(end, 3),
        pod_start_seconds=staged.variants[0].timers.pod_start,
        currency=prices.currency if prices else "",
        gaps=gaps,
        notes=list(dict.fromkeys([*question.notes, *(note for each in histories for note in each.notes)])),
        warnings=[
            *(line for each in histories for line in each.warnings),
            *(line for each in histories for line in caveats.never_ran(each, trace.numbers if trace else ())),
            *(caveats.missing_prices(prices, variants) if prices else ()),
            *(line for each in histories for line in caveats.stranded_accelerators(each)),
            *caveats.outside_kueue(histories),
            *caveats.unobserved(gaps),
            *(caveats.overrun(histories, planned) if trace else ()),
        ],
        variants=variants,
    )
    return Answer(result, histories)


def _accounts(view: View, histories: Sequence[History]) -> list[Account]:
    """The same for every variant, with each queue's flavors in its own order. Those of heads come last."""
    worked = {run.flavor for each in histories for run in each.runs if run.group}
    written = sorted(
        ((queue.name, *slot) for queue in view.queues for slot in queue.quotas),
        key=lambda account: (account[0], account[1] not in worked),
    )
    played = sorted({account for each in histories for account in (*each.nominal, *each.usage)})
    return list(dict.fromkeys([*written, *played]))


def _variant_result(
    question: Question,
    view: View,
    variant: Variant,
    history: History,
    accounts: Sequence[Account],
    end: float,
) -> VariantResult:
    measuring = Measuring(history, accounts, end, question.prices)
    ends = zip(history.steps, endings(question.staged, history), strict=True)
    return VariantResult(
        name=variant.name,
        scalegate=variant.scalegate,
        changes=list(describe(view, variant)),
        **dict(measuring.whole()),
        returns=len(history.returns),
        idle_endings=sum(each.at <= end for each in history.idle_endings),
        gates_raised=dict(sorted(history.gates_raised.items())),
        queues={name: measuring.queue(name) for name in dict.fromkeys(each[0] for each in accounts)},
        flavors={name: measuring.flavor(name) for name in dict.fromkeys(each[1] for each in accounts)},
        outcomes=[StepOutcome(name=step.name, clusters=clusters) for step, clusters in ends],
    )
