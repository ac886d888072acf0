"""Reads and checks everything that a simulation needs, before any of it is played."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import from_files
from scalegate.explain.inputs.subjects import subjects_in
from scalegate.manifests.reading import STDIN
from scalegate.model.cost_rules import KueueConfig
from scalegate.simulation.load import Load
from scalegate.simulation.question.binding import BoundTrace, bind_trace
from scalegate.simulation.question.objects import check_objects
from scalegate.simulation.question.prices import Prices, read_prices
from scalegate.simulation.question.variants import Changes, with_added
from scalegate.simulation.scenarios import Staged, read_simulation
from scalegate.simulation.variant import Timers, Variant

MAX_POD_START = 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    staged: Staged  # with every variant
    trace: BoundTrace | None  # None for the steps of a scenario
    prices: Prices | None
    notes: Sequence[str]


def ask(
    files: Sequence[str],
    *,
    trace: str | None,
    scenario: str | None,
    changes: Changes,
    prices: str | None = None,
    pod_start: float | None = None,
    namespace: str | None = None,
    config: KueueConfig | None = None,
) -> Question:
    """A trace that is given with a scenario takes the place of its steps."""
    if [*files, trace, scenario, prices].count(STDIN) > 1:
        raise UserError("standard input can be read only once; give the other files by their names")
    if pod_start is not None and not 0 <= pod_start <= MAX_POD_START:
        raise UserError("--pod-start is out of range; choose from 0s to 24h")
    staged = _staged(files, trace, scenario, namespace, config)
    snapshot, subjects = staged.snapshot, subjects_in(staged.snapshot)
    notes = check_objects(snapshot, subjects)
    variants, moved = with_added(snapshot, staged.variants, changes)
    if pod_start is None and trace:
        pod_start = Timers().pod_start  # a scenario's own is that of an experiment, whose pods do not run
    if pod_start is not None:
        variants = [replace(each, timers=replace(each.timers, pod_start=pod_start)) for each in variants]
    view = snapshot.view()
    slots = dict.fromkeys(slot for owner in (*view.queues, *view.cohorts) for slot in owner.quotas)
    price_list = read_prices(prices, slots) if prices else None
    bound = bind_trace(trace, snapshot, subjects) if trace else None
    return Question(
        staged=replace(staged, variants=tuple(variants), load=bound.load if bound else staged.load),
        trace=bound,
        prices=price_list,
        notes=[*notes, *(bound.notes if bound else ()), *moved],
    )


def _staged(
    files: Sequence[str],
    trace: str | None,
    scenario: str | None,
    namespace: str | None,
    config: KueueConfig | None,
) -> Staged:
    if scenario and Path(scenario).suffix.lower() == ".csv":
        raise UserError(f"{scenario} looks like a trace and not a scenario; pass it with --trace")
    if scenario:
        return read_simulation(scenario, files, config)
    if not trace:
        raise UserError("there is nothing to replay; pass --trace FILE, or a scenario file as the argument")
    if not files:
        raise UserError("a trace needs the manifests of its clusters and queues; pass them with -f")
    title = "Replay of a trace" if trace == STDIN else f"Replay of {Path(trace).name}"
    return Staged(title, from_files(files, namespace, config), Load(), (Variant(name="today"),), {})
