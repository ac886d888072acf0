"""What `plan` is asked: about one cluster, or about all where there are several and none is named."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject, pick, present_cluster, subjects_in
from scalegate.explain.plan.fleet import Fleet
from scalegate.explain.plan.fleet_outcome import FleetPlan
from scalegate.explain.plan.moves import Move, is_move, parse_move, parse_move_sweep
from scalegate.explain.plan.moving import changes_of
from scalegate.explain.plan.outcome import Plan
from scalegate.explain.plan.planner import make_plan
from scalegate.explain.plan.quota_changes import Figure, Setting, parse_setting, parse_sweep
from scalegate.explain.plan.quota_patches import QuotaChanges
from scalegate.explain.plan.requests import parse_requests, queues_of, require_readable, spoils_plan


@dataclass(frozen=True, slots=True)
class Reply:
    plan: Plan | FleetPlan
    changes: QuotaChanges

    def to_json(self) -> dict[str, Any]:
        return self.plan.to_json() | {"changes": self.changes.to_json()}


@dataclass(frozen=True, slots=True)
class Sweep:
    title: str  # the quota, or the move
    figures: Sequence[Figure]  # those that it changes directly
    points: Sequence[tuple[str, Reply]]

    def to_json(self) -> dict[str, Any]:
        return {"quota": self.title, "points": [{"value": v, **each.to_json()} for v, each in self.points]}


class Question:
    def __init__(
        self,
        snapshot: Snapshot,
        name: str | None,
        namespace: str | None,
        replicas: Sequence[str],
        settings: Sequence[str],
        moves: Sequence[str],
    ) -> None:
        """The last three hold what `--replicas`, `--set` and `--move` take."""
        self._snapshot, self._namespace, self._now = snapshot, namespace, time.time()
        self._subjects, self._view = subjects_in(snapshot), snapshot.view()
        subjects, view = self._subjects, self._view
        self._left_out: list[Subject] = []
        if name or len({id(each.entry) for each in subjects if self._is_in_scope(each)}) < 2:
            self._target: Subject | None = pick(snapshot, subjects, name, namespace)
            require_readable(snapshot, view, self._target)
            planned = self._shown = [self._target]
        else:
            self._target, planned = None, self._plannable()
            self._shown = list(filter(self._is_in_scope, planned))
        self._fleet = Fleet(snapshot, subjects, planned, self._now)
        self._ours = {queue for each in self._shown for queue in queues_of(view, each)}
        self._requests = parse_requests(replicas, subjects if self._target else planned, self._target)
        self._settings = [parse_setting(view, self._ours, text) for text in settings]
        self._moves = [parse_move(view, text) for text in moves]

    def warnings(self) -> Iterator[str]:
        yield from (f"{each.entry}: {problem}" for each in self._shown for problem in each.cluster.problems)
        for each in filter(self._is_in_scope, self._left_out):
            yield f"left out {each.entry}: its plan depends on an object that cannot be read"

    def reply(self, settings: Sequence[Setting] = (), moves: Sequence[Move] = ()) -> Reply:
        """With these changes after its own."""
        changes = changes_of(self._view, [*self._settings, *settings], [*self._moves, *moves])
        plan: Plan | FleetPlan
        if target := self._target:
            plan = make_plan(
                self._snapshot, self._subjects, target, self._requests, changes.settings, self._now
            )
        else:
            plan = self._fleet.plan(self._requests, changes.settings)
            plan = plan.around(self._namespace) if self._namespace else plan
        return Reply(plan, QuotaChanges.of(self._snapshot, self._view, changes))

    def sweep(self, text: str, flag: str) -> Sweep:
        if flag == "--move" or is_move(text):
            moves = parse_move_sweep(self._view, text, flag)
            largest = max(moves, key=lambda each: each.amount)
            changes_of(self._view, self._settings, [*self._moves, largest])  # to refuse it before the work
            figures = [largest.figure(largest.giver), largest.figure(largest.taker)]
            return Sweep(largest.path, figures, [(each.text, self.reply(moves=[each])) for each in moves])
        steps = parse_sweep(self._view, self._ours, text)
        figure = steps[0][0]
        return Sweep(str(figure), [figure], [(figure.text(n), self.reply([(figure, n)])) for _, n in steps])

    def _is_in_scope(self, subject: Subject) -> bool:
        return self._namespace in (None, subject.entry.namespace)

    def _plannable(self) -> list[Subject]:
        """One cluster for each object that has not ended, unless its plan could be wrong."""
        by_entry: dict[int, list[Subject]] = {}
        for each in self._subjects:
            if not (each.finished or each.cluster.deleting):
                by_entry.setdefault(id(each.entry), []).append(each)
        planned: list[Subject] = []
        for subject in map(present_cluster, by_entry.values()):
            spoiled = any(spoils_plan(entry, self._view, subject) for entry, _ in self._snapshot.bad)
            (self._left_out if spoiled else planned).append(subject)
        if not any(map(self._is_in_scope, planned)):
            for subject in filter(self._is_in_scope, self._left_out):
                require_readable(self._snapshot, self._view, subject)
            raise UserError("all these Ray clusters have ended; name one to plan it as if it were new")
        return planned
