"""Plays the steps of a scenario. Each ends where an experiment's would: when nothing more happens soon."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from scalegate.model.parsing import Key
from scalegate.simulation import load
from scalegate.simulation.engine.others import OtherJob
from scalegate.simulation.engine.records import State
from scalegate.simulation.engine.tenants import DRIVER, Tenant
from scalegate.simulation.engine.world import World
from scalegate.simulation.history import StepEnd

_QUIET_LOOPS = 3
_MOST_ROUNDS = 200  # a step in which Ray gives up and tries again without end has to stop somewhere
_DRIVER_NAME = "\n"  # no demand has it


class StepPlayer:
    def __init__(self, world: World, jobs: tuple[Key, ...]) -> None:
        self._world = world
        world.platform.pod_start = world.platform.variant.timers.pod_start
        self._neighbours: dict[str, list[OtherJob]] = {}
        self._tenants: dict[Key, Tenant] = {}
        for blueprint in world.blueprints:
            if blueprint.kind != "RayJob" or blueprint.key in jobs:
                tenant = self._tenants[blueprint.key] = world.add_tenant(blueprint, transient=False)
                tenant.autoscaler.may_idle = False
                tenant.wake()
                world.settle()

    def play(self, steps: tuple[load.Step, ...], progress: Callable[[float, float], None]) -> list[StepEnd]:
        world, agenda, ends = self._world, self._world.agenda, []
        self._run_until_settled()
        for tenant in self._tenants.values():
            tenant.autoscaler.may_idle = True
            tenant.cluster.touch()
        for step in steps:
            start = world.last_reshaped = agenda.now
            for change in step.changes:
                self._make(change)
                world.settle()
            world.settle()
            self._run_until_settled()
            if agenda.now < start + step.hold:
                world.run_until(start + step.hold)
                self._run_until_settled()
            states = {"/".join(key): tenant.state() for key, tenant in self._tenants.items()}
            ends.append(StepEnd(name=step.name, start=start, end=agenda.now, clusters=states))
            progress(agenda.now, len(ends) / len(steps))
        return ends

    def _make(self, change: load.Change) -> None:
        if isinstance(change, load.SetDemand):
            self._tenant(change.cluster).stand(change.name, change.items)
        elif isinstance(change, load.SetDriver):
            self._tenant(change.cluster).stand(_DRIVER_NAME, replace(DRIVER, count=int(change.connected)))
        elif isinstance(change, load.SetNeighbour):
            jobs = self._neighbours.setdefault(change.name, [])
            while len(jobs) > change.pods.count:
                jobs.pop().remove()
            while len(jobs) < change.pods.count:
                jobs.append(self._world.add_other(-1, change.name, replace(change.pods, count=1), math.inf))
                self._world.settle()
        else:
            self._world.change_limits(change)

    def _tenant(self, key: Key) -> Tenant:
        return self._tenants.get(key) or self._tenants[self._world.blueprint(key, job=False).key]

    def _run_until_settled(self) -> None:
        world, agenda = self._world, self._world.agenda
        quiet = _QUIET_LOOPS * agenda.interval + world.timers.verdict_grace
        for _ in range(_MOST_ROUNDS):
            awaited = min(self._awaited(), default=math.inf)
            if awaited == math.inf and agenda.now >= world.last_reshaped + quiet:
                return
            world.run_until(max(agenda.now, awaited if awaited < math.inf else world.last_reshaped) + quiet)

    def _awaited(self) -> Iterator[float]:
        """The timers that are running, but for the retries of gates and for Ray's hour."""
        world = self._world
        yield world.controller.next_alarm()
        for tenant in self._tenants.values():
            cluster, autoscaler = tenant.cluster, tenant.autoscaler
            yield from (
                host.since
                for host in cluster.coming
                if host.state is State.STARTING and host.since > world.agenda.now
            )
            if cluster.blueprint.extended:  # a gate's retry may come first, and hide this from `next_alarm`
                for host in cluster.coming:
                    at = host.created + world.timers.unschedulable_after
                    if host.state is State.NO_NODE and at > world.agenda.now:
                        yield at
            if cluster.runs_ray and cluster.blueprint.autoscales:
                impatient = world.platform.variant.allocate_timeout is not None and bool(cluster.work.waiting)
                yield autoscaler.next_deadline(with_timeouts=impatient)
            if autoscaler.returning:
                yield autoscaler.returning.ripe_at
