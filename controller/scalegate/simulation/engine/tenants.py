"""A cluster as its users treat it: they bring it work, start it when it is gone, and delete it when done."""

import math
from functools import partial

from scalegate.experiment.result import ClusterState, GroupState
from scalegate.simulation.engine.agenda import Phase
from scalegate.simulation.engine.autoscaler import Autoscaler
from scalegate.simulation.engine.kuberay import Life
from scalegate.simulation.engine.records import Lot, State
from scalegate.simulation.load import Items, Job, Part

DRIVER = Items(count=1, resources={})


class Tenant:
    def __init__(self, autoscaler: Autoscaler, transient: bool) -> None:
        """A `transient` cluster is deleted as soon as it has no work and no open span of life."""
        self.autoscaler, self.cluster = autoscaler, autoscaler.cluster
        self._agenda = self.cluster.platform.agenda
        self._transient = transient
        self._spans = 0
        self._parts: list[tuple[int, Part]] = []  # of a job, with its row, until its head is first up

    @property
    def is_busy(self) -> bool:
        return bool(self._spans or self._parts or self.cluster.work)

    def will_go_on(self) -> bool:
        """Whether something will end here by itself, which may free quota for others."""
        idling = self.autoscaler.idling
        return bool(self._spans or self.cluster.work.will_end() or (idling and idling.due_at < math.inf))

    def bring(self, row: int, items: Items, duration: float, counted: bool = False) -> None:
        """Work that could never run is given up at once, so that it holds neither a cluster nor its quota."""
        lot = self._lot(row, items, duration, counted)
        if reason := self._impossible(lot):
            self.cluster.work.give_up(lot, reason)
        elif lot.count:
            self.cluster.work.add(lot)
            self.wake()
            self._work_changed()

    def stand(self, name: str, items: Items) -> None:
        """As in an experiment, it does not bring back a cluster that was ended."""
        lot = self._lot(-1, items, math.inf)
        lot.name = name
        self.cluster.work.stand(lot)
        self._work_changed()

    def run_job(self, row: int, job: Job) -> None:
        self._parts = [(row, part) for part in job.more]
        if not job.items.count:
            self.bring(row, DRIVER, job.duration, counted=True)
        else:
            self.bring(row, job.items, job.duration)
        if self._parts:
            self.wake()
        self.cluster.touch()

    def live(self, duration: float) -> None:
        self._spans += 1
        self._agenda.add(self._agenda.now + duration, Phase.ENDS, self._end_span)
        self.wake()

    def wake(self) -> None:
        if self.cluster.life in (Life.DELETED, Life.SUSPENDED):
            self.cluster.start()

    def tend(self) -> None:
        """Call it whenever the cluster has been touched."""
        cluster = self.cluster
        if self._parts and cluster.runs_ray:
            for row, part in self._parts:
                self._spans += 1
                self._agenda.add(
                    self._agenda.now + part.after, Phase.ARRIVALS, partial(self._bring_part, row, part)
                )
            self._parts = []
        if self._transient and not self.is_busy and cluster.life is not Life.DELETED:
            cluster.stop(Life.DELETED)

    def close(self) -> None:
        """The simulation is over."""
        work = self.cluster.work
        work.close(lambda lot: self._impossible(lot) or self._obstacle())
        for row, part in self._parts:
            work.give_up(self._lot(row, part.items, part.duration), self._obstacle())

    def state(self) -> ClusterState:
        cluster, groups = self.cluster, {}
        for node_type, replicas in cluster.replicas.items():
            hosts, gate = node_type.pool.hosts, cluster.gates.get(node_type.name)
            states = [host.state for replica in replicas for host in replica]
            groups[node_type.name] = GroupState(
                wanted=len(replicas),
                running=states.count(State.RUNNING) // hosts,
                queued=-(-states.count(State.HELD) // hosts),
                unschedulable=-(-states.count(State.NO_NODE) // hosts),
                allow=gate.allow if gate else None,
                reason=gate.reason if gate else None,
            )
        work = cluster.work
        waiting = sum(lot.count * lot.bundle.items for lot in work.lots() if lot.counted)
        running = sum(
            sum(each.hosts.values()) * each.lot.bundle.items for each in work.running if each.lot.counted
        )
        life = Life.QUEUED if cluster.life is Life.UP and not cluster.runs_ray else cluster.life
        return ClusterState(state=life.value, demand=waiting + running, waiting=waiting, groups=groups)

    def _lot(self, row: int, items: Items, duration: float, counted: bool = False) -> Lot:
        cluster, now = self.cluster, self._agenda.now
        bundle, order = cluster.blueprint.node_types.bundle(items), next(cluster.platform.serials)
        count = items.count // bundle.items
        return Lot(order, row, items, bundle, count, now, now, duration, counted or bool(bundle.names))

    def _work_changed(self) -> None:
        if self.autoscaler.idling:
            self.autoscaler.idling.restart()
        self.cluster.work.place()
        self.cluster.touch()

    def _end_span(self) -> None:
        self._spans -= 1
        self.cluster.touch()

    def _bring_part(self, row: int, part: Part) -> None:
        self.bring(row, part.items, part.duration)
        self._end_span()

    def _impossible(self, lot: Lot) -> str:
        blueprint, bundle = self.cluster.blueprint, lot.bundle
        if not bundle.node_types:
            return "no worker group has its resources and labels on one pod"
        most = {group.name: group.starting_replicas for group in blueprint.cluster.groups}
        places = sum(
            min(bundle.times_in(each.total), 1 if lot.one_a_host else lot.count)
            * each.pool.hosts
            * (1 if not each.name else each.pool.max_replicas if blueprint.autoscales else most[each.name])
            for each in bundle.node_types
        )
        if places >= (lot.count if lot.is_gang else min(1, lot.count)):
            return ""
        if blueprint.autoscales:
            return "maxReplicas leaves no place for it"
        return "the cluster does not autoscale, and its replicas have no place for it"

    def _obstacle(self) -> str:
        cluster, kueue = self.cluster, self.cluster.platform.kueue
        if cluster.life in (Life.DELETED, Life.SUSPENDED):
            return f"the cluster was {cluster.life.value} when it was idle"
        for uid in cluster.uid, *cluster.hosts:
            if kueue.is_waiting(uid):
                what = "its workers" if cluster.runs_ray else "the cluster"
                return f"Kueue does not admit {what}: {kueue.why_waiting(uid)}"
        if cluster.refusal:
            return "a ResourceQuota of the namespace has no room for its pods"
        if any(host.state is State.NO_NODE for host in cluster.coming):
            return "no node is found for its pods"
        if cluster.gates:
            return "; ".join(f"group {name} is gated ({gate.reason})" for name, gate in cluster.gates.items())
        if cluster.coming:
            return "its pods are ended again and again before they start"
        return "the cluster's other work takes all the workers that it may have"
