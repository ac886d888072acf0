"""Sentences for whatever would make a figure mislead."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from scalegate.contract.times import format_duration
from scalegate.explain.plan.moves import is_accelerator
from scalegate.model.parsing import QUEUE_LABEL
from scalegate.model.wording import counted, listed
from scalegate.simulation.answer.resources import leading, short_name
from scalegate.simulation.answer.result import Gap, VariantResult
from scalegate.simulation.history import Account, History, NeverRan, Series
from scalegate.simulation.question.prices import Prices

_MOST_REASONS = 3


def never_ran(history: History, numbers: Sequence[int]) -> Iterator[str]:
    """`numbers` are those of the load's rows in the trace."""
    if not history.never_ran:
        return
    by_reason: dict[str, list[NeverRan]] = defaultdict(list)
    for left in history.never_ran:
        by_reason[left.reason].append(left)
    reasons = []
    for reason, own in list(by_reason.items())[:_MOST_REASONS]:
        rows = sorted({numbers[each.row] for each in own if each.row >= 0})
        where = f", {'rows' if rows[1:] else 'row'} {listed(map(str, rows), 3)}" if rows else ""
        clusters = listed(sorted({each.cluster for each in own}), 3)
        reasons.append(f" On {clusters}{where}: {reason.rstrip('.')}.")
    items = counted(sum(each.count for each in history.never_ran), "item")
    yield (
        f"In variant {history.variant}, {items} never ran. Such work counts as waiting until the end, and is "
        f"missing from the hours and the cost.{''.join(reasons)}"
    )


def missing_prices(prices: Prices, variants: Sequence[VariantResult]) -> Iterator[str]:
    """A GPU's price usually covers its CPU and memory, so only the scarcest resource must have one."""
    for flavor in variants[0].resource_hours:
        used = leading(name for each in variants for name, n in each.resource_hours[flavor].items() if n)
        own = prices.flavors.get(flavor)
        for resource in used:
            if own is None or (own.per_hour and resource not in own.per_hour):
                yield (
                    f"The cost leaves out the {short_name(resource)}-hours of flavor {flavor}, which have no "
                    f"price. Add {resource} under flavors.{flavor}.perHour, with 0 if it is free."
                )


def stranded_accelerators(history: History) -> Iterator[str]:
    """Raising a quota of GPUs gains nothing once the CPU or memory beside it is full."""

    def most(series: Mapping[Account, Series], account: Account) -> int:
        return max((value for _, value in series.get(account, ())), default=0)

    found = []
    for account in sorted(each for each in history.usage if is_accelerator(each[2])):
        queue, flavor, resource = account
        used, quota = most(history.usage, account), most(history.nominal, account)
        for other in ("cpu", "memory") if 0 < used < quota else ():
            held, room = (most(each, (queue, flavor, other)) for each in (history.usage, history.nominal))
            if held <= room < held + held / used:
                found.append(
                    f"{queue}/{flavor} ran out of {other} with only {used} of its {quota} {resource} in use"
                )
                break
    if found:
        mend = "To use the rest, raise that quota too."
        yield f"In variant {history.variant}, {listed(found, _MOST_REASONS)}. {mend}"


def outside_kueue(histories: Sequence[History]) -> Iterator[str]:
    if clusters := sorted({run.cluster for each in histories for run in each.runs if not run.queue}):
        yield (
            f"The hours and the cost leave out {listed(clusters)}, since they count only what Kueue admits. "
            f"Name a queue with the label {QUEUE_LABEL}."
        )


def unobserved(gaps: Sequence[Gap]) -> Iterator[str]:
    if gaps:
        seconds = format_duration(sum(each.end - each.start for each in gaps))
        yield f"The recording has {counted(len(gaps), 'gap')}, of {seconds} in all, so work may be missing."


def overrun(histories: Sequence[History], planned: float) -> Iterator[str]:
    """`planned` is when the work would end if none of it waited."""
    slowest = max(histories, key=lambda each: each.end)
    if slowest.end - planned > max(3600, planned / 20):
        yield (
            f"Variant {slowest.variant} needs {format_duration(slowest.end - planned)} beyond the end of the "
            "trace to finish its work. Every variant is measured, and pays for its heads and its reserved "
            "capacity, until then."
        )
