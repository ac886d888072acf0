"""Plays Kueue on a private view: Workloads are made up, and the controller's own policy weighs them."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from scalegate.contract.fields import dig
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.priority import priority_of
from scalegate.model.clusters import Mode
from scalegate.model.parsing import Key
from scalegate.model.pods import Pod
from scalegate.model.queues import Usage
from scalegate.model.workloads import Holding, PodSet, Workload
from scalegate.policy.admission import predict_admission
from scalegate.policy.allocation import Allocator
from scalegate.policy.memory import Memory, Stopwatch, Timers
from scalegate.policy.scope import Member, Scope, scope_around
from scalegate.policy.waiting import WaitingWorkload, waiting_in
from scalegate.quota.assign import Shortage
from scalegate.quota.ledger import Ledger
from scalegate.quota.pod_sets import as_pod, head_shape, pod_sets

Replicas = dict[str, int]  # by group

# Kueue is never late here, and a single look never finds that it disagrees.
AT_ONCE = Timers(verdict_grace=0, settle=0, turn=0)
MOST_PODS = 10_000  # in pod mode, where each is weighed singly


@dataclass(slots=True)
class Answer:
    admitted: Replicas
    shortages: dict[str, tuple[Shortage, ...]] = field(default_factory=dict)
    starts: bool = True  # False when the cluster as a whole gets no quota


class Trial:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self.view = snapshot.view()
        self.notes: dict[str, None] = {}  # in order, once each
        self.obstacles: dict[str, None] = {}  # why Kueue would not even weigh a Workload
        self._snapshot = snapshot
        self._now = max([now, *(each.created for each in self.view.workloads)])  # ours must be the newest
        self._serial = itertools.count(1)

    def enter(self, subject: Subject) -> None:
        """Brings in a cluster that is yet to be made, and the pods that only their Workloads tell of."""
        cluster = subject.cluster
        self.view.put("RayCluster", cluster.uid, cluster)
        prefixes = {f"{cluster.name}-{each.name}-worker".lower(): each.name for each in cluster.groups}
        prefixes[f"{cluster.name}-head"] = ""
        for workload in list(self.view.workloads) if subject.mode is Mode.POD else ():
            group = prefixes.get(workload.owner_name.rpartition("-")[0])
            ours = workload.namespace == cluster.namespace and group is not None
            if ours and not self.view.pods.get(workload.owner_uid):
                self._put_pod(subject, group or "", workload.owner_uid)

    def member(self, subject: Subject) -> Member:
        return Member.of(self.view, self.view.clusters.get(subject.cluster.uid) or subject.cluster)

    def held(self, subject: Subject) -> Replicas:
        member, held = self.member(subject), {}
        for group in subject.cluster.groups:
            holding = member.admitted.holdings.get(group.pod_set) if member.admitted else None
            singles = sum(bool(each.reserved_in) for each in member.by_group.get(group.name, ()))
            held[group.name] = (holding.count if holding else singles) // group.hosts
        return held

    def shrink(self, subject: Subject, replicas: Mapping[str, int]) -> None:
        """Withdraws what waits, and gives back the quota of whatever runs above `replicas`."""
        member = self.member(subject)
        for each in member.workloads():
            if each.pending:
                self.view.put("Workload", each.uid, None)
        for group in subject.cluster.groups:
            running = [each for each in member.by_group.get(group.name, ()) if each.reserved_in]
            for each in running[replicas[group.name] * group.hosts :]:
                self._store(each, None)
        if old := member.admitted:
            most = {group.pod_set: replicas[group.name] * group.hosts for group in subject.cluster.groups}
            holdings = {
                name: replace(each, count=min(each.count, most.get(name, each.count)))
                for name, each in old.holdings.items()
            }
            self._store(old, replace(old, holdings=holdings))

    def ask(self, subject: Subject, replicas: Mapping[str, int]) -> Answer:
        """Asks for these counts, and keeps what is left of them after trimming."""
        self.shrink(subject, replicas)
        member = self.member(subject)
        groups = tuple(replace(each, replicas=replicas[each.name]) for each in subject.cluster.groups)
        cluster = replace(subject.cluster, groups=groups, ignored=False, suspended=False)
        self.view.put("RayCluster", cluster.uid, cluster)
        whole = bool(subject.local_queue or member.admitted)
        asked = (
            [self._slice(subject, member, replicas)] if whole else self._singles(subject, member, replicas)
        )
        claims, assessor = self._weigh(scope_around(self.view, Memory(), [cluster.uid]), asked)

        member, answer = self.member(subject), Answer(dict(replicas))
        spare: set[str] = set()  # admitted pods of a replica that is not whole
        for group in groups if whole else (each for each in groups if each.local_queue):
            standing = assessor.allocation(member, group)
            fitting = answer.admitted[group.name] = min(group.replicas, standing.fitting)
            if fitting < group.replicas:
                pods_short = 1 if whole else standing.asked - standing.granted  # each is weighed singly
                answer.shortages[group.name] = tuple(
                    replace(each, needed=each.needed * pods_short) for each in standing.shortages
                )
            pods = member.by_group.get(group.name, [])
            spare |= {each.uid for each in pods[fitting * group.hosts :]}
        if whole:
            answer.starts = member.admitted is not None or all(claim.fits for claim in claims)
        else:
            heads = {each.uid for each in member.by_group.get("", ())}
            answer.starts = all(claim.fits for claim in claims if claim.workload.uid in heads)
        self._settle([claim for claim in claims if answer.starts and claim.workload.uid not in spare], asked)
        return answer

    def admit_job(self, local_queue: Key, pod_set: PodSet, priority: int) -> None:
        """For a neighbour that is not Ray's."""
        workload = self._workload(local_queue, (pod_set,), priority)
        self.view.put("Workload", workload.uid, workload)
        ledger = Ledger(self.view)
        claims = waiting_in(Scope(pending={workload.uid: workload}), ledger)
        predict_admission(claims, Stopwatch({}, self._now), AT_ONCE)
        self._settle(claims, [workload])

    def _weigh(self, scope: Scope, asked: list[Workload]) -> tuple[list[WaitingWorkload], Allocator]:
        claims = waiting_in(scope, Ledger(self.view))
        predict_admission(claims, Stopwatch({}, self._now), AT_ONCE)
        uids = {each.uid for each in asked}
        stuck: dict[str, str] = {}
        for claim in claims:
            queue = claim.request.queue if claim.request else None
            if claim.workload.uid not in uids:
                if queue and queue.policies.strategy == "StrictFIFO" and not claim.fits:
                    stuck.setdefault(queue.name, f"{claim.workload.namespace}/{claim.workload.name}")
            elif claim.cause:
                self.obstacles[claim.cause.note] = None
            elif queue and queue.name in stuck:
                note = f"ClusterQueue {queue.name} is StrictFIFO: all of this waits behind Workload"
                self.notes[f"{note} {stuck[queue.name]}."] = None
        ours = [claim for claim in claims if claim.workload.uid in uids]
        return ours, Allocator(self.view, claims)

    def _settle(self, claims: list[WaitingWorkload], asked: list[Workload]) -> None:
        for workload in asked:
            self.view.put("Workload", workload.uid, None)
        ledger = Ledger(self.view)
        for claim in claims:
            request, assignment, workload = claim.request, claim.assignment, claim.workload
            if request is None or assignment is None or claim.granted is None:
                continue
            queue = request.queue
            for slot, amount in assignment.usage.items():
                if amount > ledger.available(queue, slot):
                    note = f"This counts on Kueue preempting other work for {slot[1]} of flavor {slot[0]}."
                    self.notes[note] = None
            ledger.charge(queue, assignment.usage)
            per_pod = {"pods": 1} if queue.covers("pods") else {}
            holdings = {
                name: Holding(claim.granted[name], assignment.flavors[name], ask.cost | per_pod)
                for name, ask in request.asks.items()
            }
            old = next(
                (w for w in self.view.owned_by[workload.owner_uid] if w.name == workload.replaces), None
            )
            self._store(old, replace(workload, reserved_in=queue.name, holdings=holdings, replaces=""))

    def _store(self, old: Workload | None, new: Workload | None) -> None:
        """Moves the queue's status along, since it may count Workloads that are out of view."""
        changes: Usage = {}
        for workload, sign in (old, -1), (new, 1):
            if workload:
                self.view.put("Workload", workload.uid, workload if sign > 0 else None)
                for slot, amount in workload.usage().items():
                    changes[slot] = changes.get(slot, 0) + sign * amount
        either = old or new
        queue = self.view.queue_named.one(either.reserved_in) if either else None
        if queue:
            moved = {slot: max(0, queue.reserved.get(slot, 0) + n) for slot, n in changes.items()}
            self.view.put("ClusterQueue", queue.name, replace(queue, reserved=queue.reserved | moved))

    def _slice(self, subject: Subject, member: Member, replicas: Mapping[str, int]) -> Workload:
        cluster, old = subject.cluster, member.admitted
        sets = pod_sets(subject.cluster, replicas)
        if old:  # Kueue's own pod sets know what this input may not, such as a parent's submitter
            counts = {each.name: each.count for each in sets}
            sets = tuple(replace(each, count=counts.get(each.name, each.count)) for each in old.pod_sets)
        head = dig(subject.raw, "spec", "headGroupSpec", "template", "spec")
        priority = old.priority if old else priority_of(self._snapshot, subject.meta.labels, head)
        local_queue = old.local_queue if old else (cluster.namespace, subject.local_queue)
        workload = replace(
            self._workload(local_queue, sets, priority),
            owner_uid=cluster.parent.uid if cluster.parent else cluster.uid,
            replaces=old.name if old else "",
        )
        self.view.put("Workload", workload.uid, workload)
        return workload

    def _singles(self, subject: Subject, member: Member, replicas: Mapping[str, int]) -> list[Workload]:
        head = dig(subject.raw, "spec", "headGroupSpec")
        wanted = [("", subject.cluster.head.local_queue, head_shape(subject.cluster), 1, head)]
        wanted += [
            (g.name, g.local_queue, g.shape, replicas[g.name] * g.hosts, subject.raw_group(g.name))
            for g in sorted(subject.cluster.groups, key=lambda each: -each.priority)
        ]
        asked = []
        for group, queue, shape, count, raw in wanted:
            if queue and count > MOST_PODS:
                raise subject.entry.error(
                    f"group {group}: over {MOST_PODS:,} pods in pod mode; ask for fewer"
                )
            template, sets = raw.get("template"), (PodSet(shape=as_pod(shape)),)
            priority = priority_of(self._snapshot, dig(template, "metadata", "labels"), dig(template, "spec"))
            running = sum(bool(each.reserved_in) for each in member.by_group.get(group, ()))
            for _ in range(count - running if queue else 0):
                workload = self._workload((subject.cluster.namespace, queue), sets, priority)
                self._put_pod(subject, group, workload.owner_uid)
                self.view.put("Workload", workload.uid, workload)
                asked.append(workload)
        return asked

    def _put_pod(self, subject: Subject, group: str, uid: str) -> None:
        cluster = subject.cluster
        pod = Pod(
            uid=uid,
            namespace=cluster.namespace,
            cluster=cluster.name,
            cluster_uid=cluster.uid,
            group=group,
            gated=False,
            leaving=False,
            kuberay_version="",
        )
        self.view.put("Pod", uid, pod)

    def _workload(self, local_queue: Key, sets: tuple[PodSet, ...], priority: int) -> Workload:
        serial = next(self._serial)
        name = f"planned-{serial}"
        return Workload(
            uid=name,
            namespace=local_queue[0],
            name=name,
            owner_uid=f"{name}/owner",
            owner_kind="",
            owner_name="",
            local_queue=local_queue,
            priority=priority,
            created=self._now + serial,
            generation=0,
            active=True,
            replaces="",
            pod_sets=sets,
            reserved_in="",
            holdings={},
            verdict=None,
            requested={},
            pending_checks=(),
            backing_off=False,
        )
