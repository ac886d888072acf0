"""Plays Kueue on a private view: Workloads are made up, assessed, and admitted as far as they fit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from scalegate.contract.gates import RESOURCE_QUOTA_EXCEEDED
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.look import look_at
from scalegate.explain.plan.answer import Answer, Hold, Replicas, answer_of
from scalegate.explain.plan.created_pods import CreatedPods
from scalegate.explain.plan.made_up import WorkloadMaker, has_made_up_uid, is_made_up, made_up_pod
from scalegate.explain.plan.outcome import Remarks, Victim
from scalegate.explain.plan.preempting import cluster_uid_of, is_orphaned, preemptions
from scalegate.model.clusters import Mode
from scalegate.model.parsing import Key
from scalegate.model.quantity import summed
from scalegate.model.workloads import Holding, PodSet, Workload
from scalegate.policy.allocation import Allocator
from scalegate.policy.assessment import ClusterAssessment
from scalegate.policy.scope import Member
from scalegate.policy.waiting import WaitingWorkload

_UNKNOWN_VICTIMS = (
    "This counts on Kueue preempting other work. The Workloads in view do not free enough, "
    "so Kueue may admit less."
)


class Trial:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self.view = snapshot.view()
        self.remarks: defaultdict[str, Remarks] = defaultdict(Remarks)  # by the UID of a cluster
        self.victims: list[Victim] = []  # of anyone
        self.pods = CreatedPods(self.view)
        self._now = max([now, *(each.created for each in self.view.workloads)])  # ours must be the newest
        self._maker = WorkloadMaker(snapshot, self._now)
        # What was submitted since the last decision.
        self._clusters: dict[str, Subject] = {}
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

    def assessed(self, subjects: Iterable[Subject]) -> Mapping[str, ClusterAssessment]:
        return look_at(self.view, [each.cluster.uid for each in subjects], self._now).clusters

    def held(self, subject: Subject) -> Replicas:
        member, allocator = self.member(subject), Allocator(self.view, [])
        return {g.name: allocator.allocation(member, g).held // g.hosts for g in member.cluster.groups}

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
        return self.decide(preempt=True)[subject.cluster.uid]

    def submit(self, subject: Subject, replicas: Mapping[str, int]) -> None:
        places = _places_in_queue(self.member(subject))
        self.shrink(subject, replicas)
        member = self.member(subject)
        groups = tuple(replace(each, replicas=replicas[each.name]) for each in subject.cluster.groups)
        gates = {name: gate for name, gate in subject.cluster.gates.items() if not gate.is_stale(self._now)}
        whole = bool(subject.local_queue or member.admitted)
        cluster = replace(
            subject.cluster,
            groups=groups,
            gates=gates,
            exists=True,
            ignored=False,
            suspended=whole and not member.admitted,
        )
        self.view.put("RayCluster", cluster.uid, cluster)
        self._clusters[cluster.uid] = subject
        if whole:
            self._put(self._maker.slice(subject, member, replicas), places.get(""))
        for group, workload in () if whole else self._maker.one_for_each_pod(subject, member, replicas):
            self.view.put("Pod", workload.owner_uid, made_up_pod(cluster, group, workload.owner_uid))
            self._put(workload, places.get(group))

    def submit_job(self, local_queue: Key, pod_set: PodSet, priority: int, owner: Key = ("", "")) -> None:
        """For a neighbour that is not Ray's. `owner` is its kind and name."""
        workload = self._maker.workload(local_queue, (pod_set,), priority)
        self._put(replace(workload, owner_kind=owner[0], owner_name=owner[1]))

    def take_up(self, workload: Workload) -> None:
        """Has the next decision admit a Workload that waits already, if it fits."""
        self._submitted[workload.uid] = workload

    def decide(self, preempt: bool = False) -> dict[str, Answer]:
        """Admits what fits of all that was submitted, and withdraws the rest. By the UID of a cluster.

        Without `preempt`, victims stay and their quota is overdrawn.
        """
        queues = map(self.view.queue_behind, {each.local_queue for each in self._submitted.values()})
        assessment = look_at(self.view, self._clusters, self._now, [each.name for each in queues if each])
        for fault in (assessment.faults[uid] for uid in self._clusters if uid in assessment.faults):
            raise fault.error
        answers = {uid: answer_of(assessment.clusters[uid]) for uid in self._clusters}
        self._note_obstacles(assessment.waiting)
        submitted = [each for each in assessment.waiting if each.workload.uid in self._submitted]
        admitted, kept = [], set()
        for each in submitted:
            starts = not each.member or answers[each.member.cluster.uid].starts
            if each.assignment and starts:
                admitted.append(each)
            elif not (each.member and starts) and not has_made_up_uid(each.workload):
                kept.add(each.workload.uid)  # no autoscaler withdraws it, so it keeps its place in the queue
        for uid in self._submitted.keys() - kept:
            self.view.put("Workload", uid, None)
        # Kueue admits what fits whole first, and may preempt that for a cluster that has lowered its request.
        for turn in ([each for each in admitted if each.fits], [each for each in admitted if not each.fits]):
            if preempt and turn:
                self._preempt_for(turn)
            for each in turn:
                self._admit(each)
        for uid, subject in self._clusters.items():
            if answers[uid].starts:
                self._create_pods(subject, answers[uid])
        self._clusters, self._submitted = {}, {}
        return answers

    def _note_obstacles(self, waiting: list[WaitingWorkload]) -> None:
        first_refused: dict[str, WaitingWorkload] = {}  # by StrictFIFO queue
        for each in waiting:
            queue, ours = each.request and each.request.queue, each.workload.uid in self._submitted
            first = first_refused.get(queue.name) if queue else None
            if ours and each.cause:
                self.remarks[cluster_uid_of(each)].obstacles[each.cause.note] = None
            elif ours and queue and first and cluster_uid_of(first) != cluster_uid_of(each):
                ahead = first.workload
                named = f"Workload {ahead.namespace}/{ahead.name}"
                named = self.view.title_of(ahead) if is_made_up(ahead) else named
                note = f"ClusterQueue {queue.name} is StrictFIFO: all of this waits behind {named}."
                self.remarks[cluster_uid_of(each)].notes[note] = None
            if queue and queue.policies.strategy == "StrictFIFO" and not each.fits:
                first_refused.setdefault(queue.name, each)

    def _preempt_for(self, admitted: list[WaitingWorkload]) -> None:
        for uid, found in preemptions(self.view, admitted, lambda victim: self._store(victim, None)):
            if found is None:
                self.remarks[uid].notes[_UNKNOWN_VICTIMS] = None
            self.remarks[uid].victims += found or ()
            self.victims += found or ()

    def _admit(self, waiting: WaitingWorkload) -> None:
        request, assignment, workload = waiting.request, waiting.assignment, waiting.workload
        if (
            request is None
            or assignment is None
            or waiting.granted is None
            or is_orphaned(self.view, waiting)
        ):
            return
        per_pod = {"pods": 1} if request.queue.covers("pods") else {}
        holdings = {
            name: Holding(waiting.granted[name], assignment.flavors[name], ask.cost | per_pod)
            for name, ask in request.asks.items()
        }
        old = next((w for w in self.view.owned_by[workload.owner_uid] if w.name == workload.replaces), None)
        if (
            old
            and all(held.count == waiting.granted.get(name) for name, held in old.holdings.items())
            and not any(assignment.usage.values())
        ):
            return  # Kueue makes no new slice, so the old one keeps its age, by which victims are chosen
        self._store(old, self._maker.admitted(workload, request.queue.name, holdings))

    def _create_pods(self, subject: Subject, answer: Answer) -> None:
        """Quota goes back where there is no pod for it, or only a part of a replica."""
        for group, (replicas, room) in self.pods.create(subject.cluster, answer.admitted).items():
            if group:
                answer.hold(group, replicas, RESOURCE_QUOTA_EXCEEDED, str(room))
            else:
                answer.starts, answer.holds[""] = False, Hold(RESOURCE_QUOTA_EXCEEDED, str(room))
        if not answer.starts:
            answer.admitted = dict.fromkeys(answer.admitted, 0)
        self.shrink(subject, answer.admitted)

    def _store(self, old: Workload | None, new: Workload | None) -> None:
        """Moves the queue's status along, since it may count Workloads that are out of view."""
        for workload, sign in (old, -1), (new, 1):
            if workload:
                self.view.put("Workload", workload.uid, workload if sign > 0 else None)
            if workload and (queue := self.view.queue_named.one(workload.reserved_in)):
                moved = summed([queue.reserved, {slot: sign * n for slot, n in workload.usage().items()}])
                reserved = {slot: max(0, amount) for slot, amount in moved.items()}
                self.view.put("ClusterQueue", queue.name, replace(queue, reserved=reserved))

    def _put(self, workload: Workload, places: list[Workload] | None = None) -> None:
        if places and (old := places.pop()):
            workload = replace(workload, uid=old.uid, created=old.created, sent_back=old.sent_back)
        self.view.put("Workload", workload.uid, workload)
        self._submitted[workload.uid] = workload


def _places_in_queue(member: Member) -> dict[str, list[Workload]]:
    """What waits already keeps its turn. By group, the first in line last; a slice is under the head's."""
    by_group = {"": [member.pending]} if member.pending else member.by_group
    return {
        group: sorted((w for w in workloads if w.pending), key=lambda w: (w.queued, w.uid), reverse=True)
        for group, workloads in by_group.items()
    }
