"""Plays Kueue on a private view: Workloads are made up, assessed, and admitted as far as they fit."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from scalegate.contract.fields import dig
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.look import look_at
from scalegate.explain.plan.made_up import made_up_pod, made_up_workload
from scalegate.explain.plan.priority import priority_of
from scalegate.model.clusters import Mode
from scalegate.model.parsing import Key
from scalegate.model.quantity import summed
from scalegate.model.workloads import Holding, PodSet, Workload
from scalegate.policy.assessment import ClusterAssessment
from scalegate.policy.scope import Member
from scalegate.policy.waiting import WaitingWorkload
from scalegate.quota.assign import Shortage
from scalegate.quota.ledger import Ledger
from scalegate.quota.pod_sets import as_pod, head_shape, pod_sets

Replicas = dict[str, int]  # by group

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
        self._clusters: list[str] = []  # those submitted since the last decision, with their Workloads
        self._submitted: dict[str, Workload] = {}
        self._pods_named: dict[Key, list[str]] = {}  # by what KubeRay's name for them starts with
        for each in self.view.workloads:
            prefix = each.owner_name.rpartition("-")[0]
            self._pods_named.setdefault((each.namespace, prefix), []).append(each.owner_uid)

    def enter(self, subject: Subject) -> None:
        """Brings in a cluster that is yet to be made, and the pods that only their Workloads tell of."""
        cluster = subject.cluster
        self.view.put("RayCluster", cluster.uid, cluster)
        prefixes = {f"{cluster.name}-{each.name}-worker".lower(): each.name for each in cluster.groups}
        for prefix, group in (prefixes | {f"{cluster.name}-head": ""}).items():
            for uid in self._pods_named.get((cluster.namespace, prefix), ()):
                if subject.mode is Mode.POD and not self.view.pods.get(uid):
                    self.view.put("Pod", uid, made_up_pod(cluster, group, uid))

    def member(self, subject: Subject) -> Member:
        return Member.of(self.view, self.view.clusters.get(subject.cluster.uid) or subject.cluster)

    def held(self, subject: Subject) -> Replicas:
        assessed = look_at(self.view, [subject.cluster.uid], self._now).clusters[subject.cluster.uid]
        return {each.group.name: each.allocation.held // each.group.hosts for each in assessed.groups}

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
        self.submit(subject, replicas)
        return self.decide()[subject.cluster.uid]

    def submit(self, subject: Subject, replicas: Mapping[str, int]) -> None:
        self.shrink(subject, replicas)
        member = self.member(subject)
        groups = tuple(replace(each, replicas=replicas[each.name]) for each in subject.cluster.groups)
        cluster = replace(subject.cluster, groups=groups, ignored=False, suspended=False)
        self.view.put("RayCluster", cluster.uid, cluster)
        self._clusters.append(cluster.uid)
        if subject.local_queue or member.admitted:
            self._submit_slice(subject, member, replicas)
        else:
            self._submit_pods(subject, member, replicas)

    def submit_job(self, local_queue: Key, pod_set: PodSet, priority: int) -> None:
        """For a neighbour that is not Ray's."""
        self._put(made_up_workload(next(self._serial), self._now, local_queue, (pod_set,), priority))

    def decide(self) -> dict[str, Answer]:
        """Admits what fits of all that was submitted, and withdraws the rest. By the UID of a cluster."""
        queues = map(self.view.queue_behind, {each.local_queue for each in self._submitted.values()})
        assessment = look_at(self.view, self._clusters, self._now, [each.name for each in queues if each])
        left_out: set[str] = set()
        answers = {uid: _answer(assessment.clusters[uid], left_out) for uid in self._clusters}
        for uid in self._submitted:
            self.view.put("Workload", uid, None)
        ledger = Ledger(self.view)
        first_refused: dict[str, str] = {}  # by StrictFIFO queue
        for each in assessment.waiting:
            workload, queue = each.workload, each.request.queue if each.request else None
            if workload.uid not in self._submitted:
                if queue and queue.policies.strategy == "StrictFIFO" and not each.fits:
                    first_refused.setdefault(queue.name, f"{workload.namespace}/{workload.name}")
            elif each.cause:
                self.obstacles[each.cause.note] = None
            elif queue and queue.name in first_refused:
                note = f"ClusterQueue {queue.name} is StrictFIFO: all of this waits behind Workload"
                self.notes[f"{note} {first_refused[queue.name]}."] = None
            if workload.uid in self._submitted and workload.uid not in left_out:
                self._admit(ledger, each)
        self._clusters, self._submitted = [], {}
        return answers

    def _admit(self, ledger: Ledger, waiting: WaitingWorkload) -> None:
        request, assignment, workload = waiting.request, waiting.assignment, waiting.workload
        if request is None or assignment is None or waiting.granted is None:
            return
        queue = request.queue
        for slot, amount in assignment.usage.items():
            if amount > ledger.available(queue, slot):
                note = f"This counts on Kueue preempting other work for {slot[1]} of flavor {slot[0]}."
                self.notes[note] = None
        ledger.charge(queue, assignment.usage)
        per_pod = {"pods": 1} if queue.covers("pods") else {}
        holdings = {
            name: Holding(waiting.granted[name], assignment.flavors[name], ask.cost | per_pod)
            for name, ask in request.asks.items()
        }
        old = next((w for w in self.view.owned_by[workload.owner_uid] if w.name == workload.replaces), None)
        self._store(old, replace(workload, reserved_in=queue.name, holdings=holdings, replaces=""))

    def _store(self, old: Workload | None, new: Workload | None) -> None:
        """Moves the queue's status along, since it may count Workloads that are out of view."""
        for workload, sign in (old, -1), (new, 1):
            if workload:
                self.view.put("Workload", workload.uid, workload if sign > 0 else None)
            if workload and (queue := self.view.queue_named.one(workload.reserved_in)):
                moved = summed([queue.reserved, {slot: sign * n for slot, n in workload.usage().items()}])
                reserved = {slot: max(0, amount) for slot, amount in moved.items()}
                self.view.put("ClusterQueue", queue.name, replace(queue, reserved=reserved))

    def _submit_slice(self, subject: Subject, member: Member, replicas: Mapping[str, int]) -> None:
        cluster, old = subject.cluster, member.admitted
        sets = pod_sets(subject.cluster, replicas)
        if old:  # Kueue's own pod sets know what this input may not, such as a parent's submitter
            counts = {each.name: each.count for each in sets}
            sets = tuple(replace(each, count=counts.get(each.name, each.count)) for each in old.pod_sets)
        head = dig(subject.raw, "spec", "headGroupSpec", "template", "spec")
        priority = old.priority if old else priority_of(self._snapshot, subject.meta.labels, head)
        local_queue = old.local_queue if old else (cluster.namespace, subject.local_queue)
        workload = made_up_workload(next(self._serial), self._now, local_queue, sets, priority)
        owner = cluster.parent.uid if cluster.parent else cluster.uid
        self._put(replace(workload, owner_uid=owner, replaces=old.name if old else ""))

    def _submit_pods(self, subject: Subject, member: Member, replicas: Mapping[str, int]) -> None:
        cluster, head = subject.cluster, dig(subject.raw, "spec", "headGroupSpec")
        wanted = [("", cluster.head.local_queue, head_shape(cluster), 1, head)]
        wanted += [
            (g.name, g.local_queue, g.shape, replicas[g.name] * g.hosts, subject.raw_group(g.name))
            for g in sorted(cluster.groups, key=lambda each: -each.priority)
        ]
        for group, queue, shape, count, raw in wanted:
            if queue and count > MOST_PODS:
                problem = f"group {group}: over {MOST_PODS:,} pods in pod mode; ask for fewer"
                raise subject.entry.error(problem)
            template, sets = raw.get("template"), (PodSet(shape=as_pod(shape)),)
            priority = priority_of(self._snapshot, dig(template, "metadata", "labels"), dig(template, "spec"))
            running = sum(bool(each.reserved_in) for each in member.by_group.get(group, ()))
            for _ in range(count - running if queue else 0):
                local_queue = cluster.namespace, queue
                workload = made_up_workload(next(self._serial), self._now, local_queue, sets, priority)
                self.view.put("Pod", workload.owner_uid, made_up_pod(cluster, group, workload.owner_uid))
                self._put(workload)

    def _put(self, workload: Workload) -> None:
        self.view.put("Workload", workload.uid, workload)
        self._submitted[workload.uid] = workload


def _answer(assessed: ClusterAssessment, left_out: set[str]) -> Answer:
    """Adds to `left_out` the Workloads that fit, but of a replica or a cluster that does not."""
    member, answer = assessed.member, Answer({each.name: each.replicas for each in assessed.cluster.groups})
    for each in (each.allocation for each in assessed.groups if member.slice or each.group.local_queue):
        group = each.group
        fitting = answer.admitted[group.name] = min(group.replicas, each.fitting)
        if fitting < group.replicas:
            pods = 1 if member.slice else each.asked - each.granted  # each pod is weighed singly
            answer.shortages[group.name] = tuple(replace(s, needed=s.needed * pods) for s in each.shortages)
        left_out |= {pod.uid for pod in member.by_group.get(group.name, [])[fitting * group.hosts :]}
    with_head = {each.uid for each in member.by_group.get("", member.slices)}
    answer.starts = bool(member.admitted) or all(
        w.fits for w in assessed.waiting if w.workload.uid in with_head
    )
    if not answer.starts:
        left_out |= {each.workload.uid for each in assessed.waiting}
    return answer
