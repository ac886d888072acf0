"""Idle termination of one cluster, by the extension's predicate and timer and the controller's decision."""

import math

from scalegate.autoscaler.idle import records
from scalegate.autoscaler.idle.predicate import judge
from scalegate.autoscaler.idle.timer import Timer, timed
from scalegate.contract.idle import IdleSetting
from scalegate.contract.status import AutoscalerStatus
from scalegate.policy.idle import Ending, decide_idle
from scalegate.policy.memory import Memory, Timers
from scalegate.simulation.engine.kuberay import Life, RayCluster
from scalegate.simulation.engine.publishing import Publisher
from scalegate.simulation.history import IdleEnding

_NOTHING = records.Tables()


class Idling:
    def __init__(
        self, cluster: RayCluster, setting: IdleSetting, publisher: Publisher, timers: Timers, shortcuts: bool
    ) -> None:
        self._cluster = cluster
        self._setting = setting
        self._publisher = publisher
        self._timers = timers
        # Before expiry the controller only warns. That has an effect only under a Namespace's defaults.
        self._decides_early = not shortcuts or bool(cluster.blueprint.cluster.settings.defaults)
        self._timer = Timer()
        self._memory = Memory()
        self.due_at = math.inf  # when a loop would find something new, with nothing else changing

    def restart(self) -> None:
        """Work has come, or Ray has ended. The extension notices that even if it falls between two loops."""
        self._timer.restart()
        self._memory.idle_clocks.clear()
        self._cluster.status, self.due_at = None, math.inf

    def look(self, now: float) -> None:
        """For a cluster that has no work."""
        cluster, platform = self._cluster, self._cluster.platform
        nodes = tuple(
            records.Node(host.uid, host.type.name, host is cluster.head, idle_for=now - host.idle_since)
            for host in cluster.work.hosts
        )
        groups = [
            {
                "groupName": t.name,
                "replicas": len(replicas),
                "minReplicas": t.pool.min_replicas,
                "numOfHosts": t.pool.hosts,
            }
            for t, replicas in cluster.replicas.items()
        ]
        verdict = judge({"spec": {"workerGroupSpecs": groups}}, records.Load("", nodes), _NOTHING)
        idle_for = self._timer.observe(verdict, now, longest_gap=math.inf)
        blank = AutoscalerStatus(uid=cluster.uid)
        status = cluster.status = timed(blank, cluster.status or blank, verdict, idle_for, self._setting, now)
        if status.expires_at is None:
            self._memory.idle_clocks.clear()
            self.due_at = math.inf
            return
        if status.expired_at is None and not self._decides_early:
            self.due_at = status.expires_at
            return
        decision = decide_idle(platform.view, self._publisher.record(), self._memory, now, self._timers)
        if decision.ending:
            blueprint = cluster.blueprint
            ending = IdleEnding(
                at=now, cluster=blueprint.title, queue=blueprint.queue, action=decision.ending.value
            )
            platform.books.idle_endings.append(ending)
            cluster.stop(Life.DELETED if decision.ending is Ending.DELETE else Life.SUSPENDED)
        elif status.expired_at is None:
            self.due_at = min(status.expires_at, decision.wake_at or math.inf)
        elif now < (graced_at := status.expired_at + self._timers.idle_grace):
            self.due_at = graced_at
        else:  # its owner still gets the whole warning. After that only a pending slice can stand in the way
            self.due_at = now if now < graced_at + self._timers.idle_warning else math.inf
