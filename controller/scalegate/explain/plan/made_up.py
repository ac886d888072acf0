"""The Workloads and pods that Kueue and KubeRay would make."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from scalegate.contract.fields import dig
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.priority import priority_of
from scalegate.model.clusters import Cluster
from scalegate.model.parsing import Key
from scalegate.model.pods import Pod
from scalegate.model.workloads import Holding, PodSet, Workload
from scalegate.policy.scope import Member
from scalegate.quota.pod_sets import as_pod, head_shape, pod_sets

MOST_PODS = 10_000  # in pod mode, where each is weighed singly

_PREFIX = "planned/"  # no real name starts so


class WorkloadMaker:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot, self._now = snapshot, now
        self._serial = itertools.count(1)

    def workload(self, local_queue: Key, sets: tuple[PodSet, ...], priority: int) -> Workload:
        """All are equally old, so that a group's pods are weighed as one. Their UIDs keep them in order."""
        uid = f"{_PREFIX}{next(self._serial):09}"
        return Workload(
            uid=uid,
            namespace=local_queue[0],
            name=uid,
            owner_uid=f"{uid}/owner",
            owner_kind="",
            owner_name="",
            local_queue=local_queue,
            priority=priority,
            created=self._now + 1,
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

    def admitted(self, workload: Workload, queue: str, holdings: Mapping[str, Holding]) -> Workload:
        moment = self._now + next(self._serial)
        return replace(workload, reserved_in=queue, reserved_at=moment, holdings=holdings, replaces="")

    def slice(self, subject: Subject, member: Member, replicas: Mapping[str, int]) -> Workload:
        cluster, old = subject.cluster, member.admitted
        sets = pod_sets(cluster, replicas)
        if old:  # Kueue's own pod sets know what this input may not, such as a parent's submitter
            counts = {each.name: each.count for each in sets}
            sets = tuple(replace(each, count=counts.get(each.name, each.count)) for each in old.pod_sets)
        head = dig(subject.raw, "spec", "headGroupSpec", "template", "spec")
        priority = old.priority if old else priority_of(self._snapshot, subject.meta.labels, head)
        local_queue = old.local_queue if old else (cluster.namespace, subject.local_queue)
        owner = cluster.parent.uid if cluster.parent else cluster.uid
        workload = self.workload(local_queue, sets, priority)
        return replace(workload, owner_uid=owner, replaces=old.name if old else "")

    def one_for_each_pod(
        self, subject: Subject, member: Member, replicas: Mapping[str, int]
    ) -> Iterator[tuple[str, Workload]]:
        """For the pods that hold no quota yet, each with the name of its group."""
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
                yield group, self.workload((cluster.namespace, queue), sets, priority)


def is_made_up(workload: Workload) -> bool:
    return workload.name.startswith(_PREFIX)


def has_made_up_uid(workload: Workload) -> bool:
    """One that takes the place of a real Workload in its queue has that one's UID."""
    return workload.uid.startswith(_PREFIX)


def made_up_pod(cluster: Cluster, group: str, uid: str) -> Pod:
    return Pod(
        uid=uid,
        namespace=cluster.namespace,
        cluster=cluster.name,
        cluster_uid=cluster.uid,
        group=group,
        gated=False,
        leaving=False,
        kuberay_version="",
    )
