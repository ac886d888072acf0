"""Plays the rows of a trace, and then on until nothing more can happen."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from scalegate.simulation import load
from scalegate.simulation.engine.agenda import Phase
from scalegate.simulation.engine.autoscaler import ALLOCATE_TIMEOUT
from scalegate.simulation.engine.blueprints import Blueprint
from scalegate.simulation.engine.records import State
from scalegate.simulation.engine.tenants import Tenant
from scalegate.simulation.engine.world import World

_Numbered = tuple[int, load.Row]

_REPORTS = 200
# A backlog is worked off for as long again as the trace lasts, within these bounds.
_LEAST_OVERTIME, _MOST_OVERTIME = 30 * 86400.0, 90 * 86400.0
_TRIES = 3  # Ray's, in groups that give no answer, before work counts as never to run


class RowPlayer:
    def __init__(self, world: World, rows: tuple[load.Row, ...]) -> None:
        self._world = world
        self._rows = sorted(enumerate(rows), key=lambda pair: pair[1].at)
        variant = world.platform.variant
        self._fixed = {
            figure
            for each in variant.changes
            if isinstance(each, load.SetQuota)
            for figure, _ in each.settings
        }
        groups = max((len(each.cluster.groups) for each in world.blueprints), default=0)
        tries = max(_TRIES, groups) * (variant.allocate_timeout or ALLOCATE_TIMEOUT)
        self._patience = max(tries, world.timers.longest_slow_retry) + variant.timers.pod_start
        self._with_lives = {row.cluster for row in rows if isinstance(row, load.Life)}
        self._tenants: dict[str, Tenant] = {}
        platform = world.platform
        ties_all = platform.resource_quotas or platform.node_pools or load.QuotaChange in map(type, rows)
        self._in_parts = world.shortcuts and not ties_all

    def play(self, progress: Callable[[float, float], None], until: float) -> float:
        """Returns the end of the history."""
        world, agenda, rows = self._world, self._world.agenda, self._rows
        done = 0
        for blueprints, own in self._parts():
            agenda.start_over()
            self._create(blueprints)
            for batch in _batches(own, max(1, len(rows) // _REPORTS)):
                for index, row in batch:
                    agenda.add(row.at, Phase.ARRIVALS, partial(self._arrive, index, row))
                world.run_until(batch[-1][1].at)
                progress(rows[done][1].at, done / len(rows))
                done += len(batch)
            world.run_until(rows[-1][1].at if rows else 0)
        agenda.take_up_again()
        ends = (row.at + row.duration for _, row in self._rows if not isinstance(row, load.QuotaChange))
        planned = max([until, agenda.now, *ends])
        end = self._finish_work(planned + min(max(planned, _LEAST_OVERTIME), _MOST_OVERTIME))
        if not (world.busy or world.others):
            end = self._let_workers_leave()
        world.run_until(until)
        while (due_at := min(self._idle_deadlines(), default=math.inf)) < math.inf:
            world.run_until(max(due_at, agenda.now) + agenda.interval)
        progress(max(end, until), 1)
        return max(end, until)

    def _parts(self) -> list[tuple[list[Blueprint], list[_Numbered]]]:
        """Cohorts that share nothing are played one after the other, which suits the processor's cache."""
        world, parts = (
            self._world,
            defaultdict[int, tuple[list[Blueprint], list[_Numbered]]](lambda: ([], [])),
        )
        for blueprint in world.blueprints:
            parts[world.controller.domain_of(blueprint.queue) * self._in_parts][0].append(blueprint)
        for index, row in self._rows:
            parts[world.controller.domain_of(self._queue_of(row)) * self._in_parts][1].append((index, row))
        return list(parts.values())

    def _queue_of(self, row: load.Row) -> str:
        world = self._world
        if isinstance(row, load.Demand | load.Life):
            return world.blueprint(row.cluster, job=False).queue
        if isinstance(row, load.Job):
            return world.blueprint(row.manifest, job=True).queue
        queue = world.platform.view.queue_behind(row.pods.queue) if isinstance(row, load.OtherWork) else None
        return queue.name if queue else ""

    def _create(self, blueprints: list[Blueprint]) -> None:
        """These clusters were up before the start, so their pods take no time."""
        world, platform = self._world, self._world.platform
        platform.pod_start = 0
        for blueprint in blueprints:
            if blueprint.kind != "RayJob":
                transient = blueprint.key in self._with_lives
                tenant = self._tenants[blueprint.cluster.uid] = world.add_tenant(blueprint, transient)
                if not transient:
                    tenant.wake()
                    world.settle()
        platform.pod_start = platform.variant.timers.pod_start

    def _arrive(self, index: int, row: load.Row) -> None:
        world = self._world
        if isinstance(row, load.Demand):
            self._tenant(row).bring(index, row.items, row.duration)
        elif isinstance(row, load.Job):
            blueprint = world.blueprint(row.manifest, job=True)
            world.add_tenant(blueprint, transient=True, suffix=f"-{index}").run_job(index, row)
        elif isinstance(row, load.Life):
            self._tenant(row).live(row.duration)
        elif isinstance(row, load.OtherWork) and row.pods.count:
            world.add_other(index, row.name, row.pods, row.duration)
        elif isinstance(row, load.QuotaChange):
            settings = tuple(each for each in row.settings if each[0] not in self._fixed)
            world.change_limits(load.SetQuota(settings=settings))

    def _tenant(self, row: load.Demand | load.Life) -> Tenant:
        return self._tenants[self._world.blueprint(row.cluster, job=False).cluster.uid]

    def _finish_work(self, horizon: float) -> float:
        """Returns when work last ran. It gives up once nothing has run for long, and nothing will end."""
        world, agenda, runs = self._world, self._world.agenda, self._world.books.runs
        last_row = agenda.now
        while world.busy or world.others:
            seen = len(runs)
            was_going_on = self._will_go_on()
            world.run_until(min(horizon, agenda.now + self._patience), while_busy=True)
            if agenda.now == horizon:
                world.cut_short = True
                break
            got_on = any(run.end > run.start or not run.interrupted for run in runs[seen:])
            if not (got_on or was_going_on or self._will_go_on()):
                return max([last_row, *(run.end for run in runs)])
        return agenda.now

    def _will_go_on(self) -> bool:
        world = self._world
        return any(each.will_go_on() for each in world.tenants.values()) or any(
            each.will_end() for each in world.others.values()
        )

    def _let_workers_leave(self) -> float:
        """Returns when the last has gone."""
        world, agenda = self._world, self._world.agenda
        end, limit = agenda.now, agenda.now + self._patience
        while agenda.next_at < math.inf and (waits := [*self._surplus_waits()]):
            if agenda.next_at > limit + max(waits):
                break
            end = agenda.next_at
            world.run_until(end)
        return end

    def _surplus_waits(self) -> Iterator[float]:
        """The idle timeout of each group that has more running or starting workers than it keeps."""
        for tenant in self._tenants.values():
            for node_type, replicas in (
                tenant.cluster.replicas.items() if tenant.cluster.blueprint.autoscales else ()
            ):
                started = sum(replica[0].state >= State.STARTING for replica in replicas)
                if started > node_type.pool.min_replicas:
                    yield node_type.pool.idle_timeout

    def _idle_deadlines(self) -> Iterator[float]:
        """A cluster whose work has only just ended has not begun to count yet."""
        now = self._world.agenda.now
        for tenant in self._tenants.values():
            cluster, idling = tenant.cluster, tenant.autoscaler.idling
            if idling and cluster.runs_ray and not tenant.is_busy:
                yield idling.due_at if cluster.status else now


def _batches(rows: list[_Numbered], size: int) -> Iterator[list[_Numbered]]:
    """A few rows at a time keep the agenda short. Those of one moment stay together."""
    batch: list[_Numbered] = []
    for numbered in rows:
        if len(batch) >= size and numbered[1].at > batch[-1][1].at:
            yield batch
            batch = []
        batch.append(numbered)
    if batch:
        yield batch
