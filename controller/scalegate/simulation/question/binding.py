"""Turns a trace into a load, by looking up in the manifests what each row names."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scalegate.contract.fields import shown
from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import NoSuchCluster, Subject, pick
from scalegate.explain.plan.quota_changes import parse_setting
from scalegate.model.field_errors import closest
from scalegate.model.ray_resources import ray_name
from scalegate.model.wording import counted, listed
from scalegate.simulation import load
from scalegate.simulation.question.pods import NeverAdmitted, pods_of
from scalegate.traces.reading import read_trace
from scalegate.traces.rows import BadCell, Kind, Row, Trace, cell_error

_STRATEGIES: dict[Kind, load.Strategy] = {
    Kind.PACK: "PACK",
    Kind.SPREAD: "SPREAD",
    Kind.STRICT_PACK: "STRICT_PACK",
    Kind.STRICT_SPREAD: "STRICT_SPREAD",
}
_NOT_RAY = (Kind.POD, Kind.QUOTA, Kind.GAP)


@dataclass(frozen=True, slots=True)
class BoundTrace:
    load: load.Load
    numbers: Sequence[int]  # for each row of the load, its number in the file
    started_at: float | None
    notes: Sequence[str]


def bind_trace(path: str, snapshot: Snapshot, subjects: Sequence[Subject]) -> BoundTrace:
    offered = {name for each in subjects for name in _offered(each)}
    covered = {resource for queue in snapshot.view().queues for _, resource in queue.quotas}
    trace = read_trace(path, offered | covered)
    binder = _Binder(trace, snapshot, subjects)
    bound = sorted(binder.rows(), key=lambda pair: _order(pair[0]))
    if not bound:
        why = "; ".join(binder.notes()) or "every row has a count of 0"
        raise UserError(
            f"{trace.file}: has no work to replay; {why if trace.rows else 'add rows below the header'}"
        )
    rows = load.Load(rows=tuple(row for _, row in bound))
    return BoundTrace(rows, [row.number for row, _ in bound], trace.started_at, binder.notes())


def _order(row: Row) -> tuple[object, ...]:
    """Rows of one moment go by their content, so that sorting the file changes no answer."""
    work = row.cluster, row.kind, row.count, row.duration, sorted(row.resources.items())
    return row.submitted, *work, sorted(row.labels.items()), row.queue, row.flavor, row.priority, row.job


def _offered(subject: Subject) -> set[str]:
    on_head = (ray_name(name) for each in subject.cluster.head.shape.containers for name, _ in each.limits)
    on_workers = (name for group in subject.cluster.groups for name, _ in group.offers)
    return {"CPU", "memory", *filter(None, on_head), *on_workers}


class _Binder:
    def __init__(self, trace: Trace, snapshot: Snapshot, subjects: Sequence[Subject]) -> None:
        self._trace, self._snapshot, self._subjects = trace, snapshot, subjects
        self._view = snapshot.view()
        self._start = trace.started_at or 0
        self._find = functools.cache(self._look_up)
        self._jobs = {row.job for row in trace.rows if row.kind is Kind.JOB and row.job}
        self._parts: dict[str, list[load.Part]] = defaultdict(list)
        self._remarks: dict[tuple[str, str], list[int]] = defaultdict(list)  # the rows, by column and words

    def rows(self) -> list[tuple[Row, load.Row]]:
        bound = []
        for row in self._trace.rows:
            try:
                if made := self._bind(row, row.submitted - self._start):
                    bound.append((row, made))
            except NeverAdmitted as error:
                self._remarks[error.column, f"{error}, so the row is left out"].append(row.number)
            except BadCell as error:
                raise cell_error(self._trace.file, row.number, error.column, error) from None
        return [(row, self._with_parts(row, made)) for row, made in bound]

    def notes(self) -> list[str]:
        notes = list(self._trace.notes)
        for (column, words), numbers in self._remarks.items():
            others = f" (and {counted(len(numbers) - 1, 'more row')})" if numbers[1:] else ""
            notes.append(f"{cell_error(self._trace.file, numbers[0], column, words)}{others}")
        return notes

    def _bind(self, row: Row, at: float) -> load.Row | None:
        if row.kind not in _NOT_RAY:
            return self._ray_row(row, at)
        if row.kind is Kind.GAP:
            return load.Gap(at=at, duration=row.duration)
        if row.kind is Kind.POD:
            pods = pods_of(self._view, row)
            work = load.OtherWork(at=at, pods=pods, duration=row.duration, name=row.cluster)
            return work if row.count else None
        try:
            settings = tuple(parse_setting(self._view, (), text) for text in row.set.split() or [""])
        except UserError as error:
            raise BadCell("set", str(error).removeprefix("--set ")) from None
        return load.QuotaChange(at=at, settings=settings)

    def _ray_row(self, row: Row, at: float) -> load.Row | None:
        subject, offered = self._find(row.cluster)
        key, is_job = (subject.entry.namespace, subject.entry.name), subject.entry.kind == "RayJob"
        if row.kind is (Kind.CLUSTER if is_job else Kind.JOB):
            raise BadCell("kind", f"{row.cluster} is a {subject.entry.kind}; leave the kind empty")
        if row.kind is Kind.CLUSTER:
            return load.Life(at=at, cluster=key, duration=row.duration)
        for column in ("queue", "flavor", "priority"):
            if getattr(row, column):
                self._remarks[column, "is left out, since Ray's work has that of its manifest"].append(
                    row.number
                )
        items = self._items(row, offered)
        if is_job:
            return self._job(row, load.Job(at=at, manifest=key, items=items, duration=row.duration))
        if row.count and not items.resources and row.kind is not Kind.DRIVER:
            raise BadCell("CPU", "the row asks for no resource; give what one item needs under CPU or GPU")
        return load.Demand(at=at, cluster=key, items=items, duration=row.duration) if row.count else None

    def _job(self, row: Row, job: load.Job) -> load.Job | None:
        if row.kind is not Kind.JOB and row.job in self._jobs:
            self._parts[row.job].append(load.Part(after=row.after, items=job.items, duration=row.duration))
            return None
        # In a trace that was not recorded, `job` is only the user's own name for the row.
        if row.kind is not Kind.JOB and row.job and (self._jobs or row.after):
            words = "its job has no row of the kind job, as when it had not ended yet, so the row is left out"
            self._remarks["job", words].append(row.number)
            return None
        if row.count > 1 and not job.items.resources:
            mend = "give what one item needs under CPU or GPU, or write a row for each job"
            raise BadCell("count", f"counts the items of one job, but they ask for no resource; {mend}")
        return job if job.items.resources else replace(job, items=replace(job.items, count=0))

    def _with_parts(self, row: Row, made: load.Row) -> load.Row:
        if isinstance(made, load.Job) and row.job in self._parts:
            parts = sorted(self._parts[row.job], key=lambda part: (part.after, repr(part)))
            return replace(made, more=tuple(parts))
        return made

    def _items(self, row: Row, offered: set[str]) -> load.Items:
        resources: dict[str, float] = {}
        for column, amount in sorted(row.resources.items()):
            name = column if column in offered else ray_name(column) or column
            if name in resources:
                raise BadCell(column, f"says the same as {name}; leave one of them empty")
            if name not in offered:
                self._remarks[column, f"no worker group of {row.cluster} offers {name}"].append(row.number)
            resources[name] = amount
        tasks, gang = row.kind is Kind.TASK, _STRATEGIES.get(row.kind)
        return load.Items(count=row.count, resources=resources, labels=row.labels, tasks=tasks, gang=gang)

    def _look_up(self, name: str) -> tuple[Subject, set[str]]:
        try:
            subject = pick(self._snapshot, self._subjects, name, None)
        except NoSuchCluster:
            known = [
                f"{each.entry.namespace}/{each.entry.name}" if "/" in name else each.entry.name
                for each in self._subjects
            ]
            close = closest(name, known, 0.8)
            mend = f"write {close}" if close else f"add it with -f, or write one of {listed(known)}"
            problem = f"the manifests have no RayCluster, RayJob or RayService {shown(name)}"
            raise BadCell("cluster", f"{problem}; {mend if known else 'add it with -f'}") from None
        except UserError as error:
            raise BadCell("cluster", str(error)) from None
        return subject, _offered(subject)
