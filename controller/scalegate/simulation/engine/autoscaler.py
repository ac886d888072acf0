"""A cluster's autoscaler, with or without the extension: its loop, and when a loop is worth running."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from scalegate.autoscaler.caps import Stage
from scalegate.autoscaler.gate_poller import LOOK_FOR
from scalegate.autoscaler.observer import OVERDUE_AFTER
from scalegate.autoscaler.probes import Probes
from scalegate.policy.memory import Timers
from scalegate.simulation.engine.agenda import Phase
from scalegate.simulation.engine.idling import Idling
from scalegate.simulation.engine.kuberay import RayCluster
from scalegate.simulation.engine.node_types import NodeType
from scalegate.simulation.engine.packing import Order
from scalegate.simulation.engine.publishing import Publisher
from scalegate.simulation.engine.records import Replica, State
from scalegate.simulation.engine.returning import Returning
from scalegate.simulation.engine.scaling import Plan, Scaler, has_loose_ends

# Ray's defaults.
ALLOCATE_TIMEOUT = 3600.0
_MOST_LAUNCHES = 10  # pods in one loop
_RECOVERY, _RECOVERY_FLOOR = 600.0, 10.0  # of a group's standing after an allocation has timed out

_AT_ONCE = 0.25  # what the extension takes to notice something that it is looking for


class Autoscaler:
    """Without `shortcuts` it loops at every tick, as the real one does. `own_room` asks the controller."""

    def __init__(
        self,
        cluster: RayCluster,
        number: int,
        timers: Timers,
        own_room: Callable[["Autoscaler"], Mapping[str, int]],
        shortcuts: bool,
    ) -> None:
        self.cluster, self.number = cluster, number
        blueprint, platform = cluster.blueprint, cluster.platform
        self.publisher = Publisher(platform.view, cluster)
        self._agenda = platform.agenda
        self._own_room = own_room
        self._shortcuts = shortcuts
        self._allocate_timeout = platform.variant.allocate_timeout or ALLOCATE_TIMEOUT
        written, extended = blueprint.cluster, blueprint.extended and blueprint.autoscales
        after = written.return_after
        self.returning = Returning(cluster, after) if extended and after is not None else None
        self.idling = (
            Idling(cluster, written.idle, self.publisher, timers, shortcuts)
            if extended and written.idle
            else None
        )
        self.may_idle = True
        self._borrows_last = extended and written.borrows_last
        self._probes = Probes()
        self._timed_out_at: dict[NodeType, float] = {}
        self._launched_at = self._looped_at = -math.inf
        self._hurry_at = self._scheduled_at = math.inf

    def gates_changed(self) -> None:
        self.cluster.touch()
        if self.cluster.coming and self._agenda.now < self._launched_at + LOOK_FOR:
            self.hurry()

    def hurry(self) -> None:
        self._hurry_at = min(self._hurry_at, self._agenda.now + _AT_ONCE)

    def plan_next_loop(self) -> None:
        """Call it whenever the cluster has been touched."""
        cluster = self.cluster
        if not (cluster.blueprint.autoscales and cluster.runs_ray):
            if self._looped_at > -math.inf:
                self._restart()
            return
        if cluster.changed and not cluster.coming and self.returning and self.returning.moving:
            self.hurry()  # the extension looks often for a replacement that starts
        cluster.changed = cluster.changed and self._has_business()
        cluster.nudged = cluster.nudged and has_loose_ends(cluster)
        soon = cluster.changed or cluster.nudged or not self._shortcuts
        at = min(self._hurry_at, self._agenda.tick(self.number, 0 if soon else self.next_deadline()))
        if at != self._scheduled_at:
            self._scheduled_at = at
            self._agenda.add(at, Phase.LOOPS, partial(self._ring, at), self.number)

    def next_deadline(self, with_timeouts: bool = True) -> float:
        """When a loop would find something new, with nothing else changing."""
        cluster, last = self.cluster, self._looped_at
        moments = [at for at, _ in self._idle_replicas()]
        for host in cluster.coming:
            if host.state is State.HELD and cluster.blueprint.extended:
                moments.append(host.created + OVERDUE_AFTER)
            times_out_at = host.created + self._allocate_timeout
            if with_timeouts and (host.state is not State.STARTING or host.since >= times_out_at):
                moments.append(times_out_at)
        first = min((at for at in moments if at > last), default=math.inf)
        if self.returning and self.returning.active:
            first = min(first, self.returning.due_at)
        return min(first, self.idling.due_at) if self.idling else first

    def _has_business(self) -> bool:
        """Whether a loop could do anything about a change."""
        cluster = self.cluster
        return bool(
            cluster.work.waiting
            or has_loose_ends(cluster)
            or (self.returning and self.returning.active)
            or (self.idling and not cluster.work)
            or any(at <= self._looped_at for at, _ in self._idle_replicas())
        )

    def _restart(self) -> None:
        self._probes, self._timed_out_at = Probes(), {}
        self._launched_at = self._looped_at = -math.inf
        self._hurry_at = self._scheduled_at = math.inf
        for part in self.returning, self.idling:
            if part:
                part.restart()

    def _ring(self, at: float) -> None:
        if at == self._scheduled_at and self.cluster.runs_ray:
            self._hurry_at = self._scheduled_at = math.inf
            self._looped_at, self.cluster.changed, self.cluster.nudged = at, False, False
            self.cluster.platform.touched[self.cluster.uid] = None
            self._loop(at)

    def _loop(self, now: float) -> None:
        cluster, returning = self.cluster, self.returning
        if cluster.coming:
            self._give_up_on_overdue(now)
        if not cluster.gates:
            self._probes = Probes()
        scaler = Scaler(cluster, self._order(now), now)
        room = self._own_room(self) if self._borrows_last and self._would_launch(scaler) else {}
        plan = scaler.plan(self._probes, room)
        removals = self._idle_to_remove(plan, now)
        frees_a_place = bool(removals and cluster.work.waiting)
        if returning and returning.active:
            gone = returning.amend(scaler, plan, removals, now)
            removals += [each for each in gone if each not in removals]
            if gone:
                self.hurry()
        removals += [each for each in self._withdrawn(plan) if each not in removals]
        launches = self._within_launch_limit(plan)
        if launches or removals:
            cluster.scale(launches, removals)
            cluster.work.place()
            self._launched_at = now if launches else self._launched_at
            # After a whole launch for one kind of work, the next loop would find all of it provided for.
            kinds = sum(len(line.lots) if line.gang_size else 1 for line in cluster.work.waiting.values())
            if (
                launches != plan.launches
                or kinds > 1
                or frees_a_place
                or (returning and returning.active and removals)
            ):
                cluster.touch()
            elif plan.caps:
                cluster.nudge()
        if self.idling and self.may_idle and not cluster.work:
            self.idling.look(now)

    def _would_launch(self, scaler: Scaler) -> bool:
        cluster = self.cluster
        return bool(
            cluster.work.waiting and (cluster.gates or scaler.uncapped(cluster.hosts.values(), {}).launches)
        )

    def _order(self, now: float) -> Order:
        blueprint, availability = self.cluster.blueprint, {}
        for node_type, at in self._timed_out_at.items():
            recovered = any(host.type is node_type and host.since > at for host in self.cluster.work.hosts)
            if not recovered and now - at < _RECOVERY:
                availability[node_type] = 0.0 if now - at < _RECOVERY_FLOOR else (now - at) / _RECOVERY
        return Order(blueprint.extended and blueprint.node_types.ranked, availability)

    def _give_up_on_overdue(self, now: float) -> None:
        """Ray ends a pod that has not started in time, and tries the other groups first for a while."""
        cluster = self.cluster
        late = {
            host.replica
            for host in cluster.coming
            if host.state is not State.NO_POD and now >= host.created + self._allocate_timeout
        }
        replicas = (each for replicas in cluster.replicas.values() for each in replicas) if late else ()
        if lost := [
            each for each in replicas if each[0].replica in late and not any(one.running for one in each)
        ]:
            self._timed_out_at |= {each[0].type: now for each in lost}
            cluster.scale({}, lost)

    def _idle_replicas(self) -> Iterator[tuple[float, Replica]]:
        """With the time at which each goes. Ray takes one loop to stop a node, and the next to delete it."""
        for node_type, replicas in self.cluster.replicas.items():
            if replicas and len(replicas) > node_type.pool.min_replicas:
                wait = node_type.pool.idle_timeout + self._agenda.interval
                for replica in replicas:
                    since = -math.inf
                    for host in replica:
                        if host.running:
                            break
                        if host.state is State.RUNNING and host.idle_since > since:
                            since = host.idle_since
                    else:
                        if since > -math.inf:
                            yield since + wait, replica

    def _idle_to_remove(self, plan: Plan, now: float) -> list[Replica]:
        going: list[Replica] = []
        if not (due := [pair for pair in self._idle_replicas() if pair[0] <= now]):
            return going
        kept = self.returning.wanted if self.returning else {}
        left = {node_type: len(replicas) for node_type, replicas in self.cluster.replicas.items()}
        for _, replica in sorted(due, key=lambda pair: pair[0]):
            node_type = replica[0].type
            needed = node_type.name in kept or any(host in plan.useful for host in replica)
            if not needed and left[node_type] > node_type.pool.min_replicas:
                left[node_type] -= 1
                going.append(replica)
        return going

    def _withdrawn(self, plan: Plan) -> list[Replica]:
        """Ray cannot end an instance that has no pod yet, unless the extension fails its launch."""
        first_hosts = {
            self.cluster.hosts[each.replica.workers[0].id].replica
            for each in plan.withdrawn
            if each.podless or not each.replica.has(Stage.REQUESTED)
        }
        replicas = (
            (each for replicas in self.cluster.replicas.values() for each in replicas) if first_hosts else ()
        )
        return [each for each in replicas if each[0].replica in first_hosts]

    def _within_launch_limit(self, plan: Plan) -> dict[NodeType, int]:
        """Pods that were asked for and do not exist count against it, unless a gate explains that."""
        exempt = [each for each, capped in plan.caps.items() if capped.group.other_cause]
        left = _MOST_LAUNCHES - sum(
            host.state is State.NO_POD and host.type not in exempt for host in self.cluster.coming
        )
        launches = {}
        for node_type, replicas in plan.launches.items():
            hosts = node_type.pool.hosts
            if (count := min(replicas, -(-left // hosts))) > 0:
                launches[node_type] = count
                left -= count * hosts
        return launches
