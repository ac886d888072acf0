"""The pod sets that Kueue would make of a Ray object."""

from collections.abc import Mapping
from dataclasses import replace

from scalegate.contract.fields import dig
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.subjects import Subject
from scalegate.model.parsing import KUEUE, parse
from scalegate.model.pods import Container, PodShape
from scalegate.model.workloads import PodSet

HEAD = "head"

# KubeRay's defaults.
_AUTOSCALER = parse(Container, {"resources": {"requests": {"cpu": "500m", "memory": "512Mi"}}})
_SUBMITTER = parse(Container, {"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}})


def head_shape(subject: Subject) -> PodShape:
    head = subject.head
    added = []
    if head.autoscales:
        added.append(_AUTOSCALER if head.autoscaler.get("resources") is None else head.sidecar)
    if subject.submitter and subject.submitter.mode == "SidecarMode":
        added.append(_SUBMITTER)
    return replace(head.shape, containers=(*head.shape.containers, *added))


def pod_sets(subject: Subject, replicas: Mapping[str, int]) -> tuple[PodSet, ...]:
    sets = [PodSet(name=HEAD, shape=head_shape(subject))]
    sets += [
        PodSet(name=group.pod_set, count=replicas[group.name] * group.hosts, shape=group.shape)
        for group in subject.cluster.groups
    ]
    if subject.submitter and subject.submitter.mode == "K8sJobMode":
        shape = subject.submitter.shape or PodShape(containers=(_SUBMITTER,))
        sets.append(PodSet(name="submitter", shape=shape))
    return tuple(sets)


def as_pod(shape: PodShape) -> PodShape:
    """The API server copies a pod's limits into its missing requests before Kueue sees it."""

    def filled(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            replace(each, requests=tuple(sorted(dict(each.limits + each.requests).items())))
            for each in containers
        )

    return replace(shape, containers=filled(shape.containers), init_containers=filled(shape.init_containers))


def priority_of(snapshot: Snapshot, labels: object, pod_spec: object) -> int:
    """Kueue's own class comes first, then the pod's."""
    for kind, name in (
        ("WorkloadPriorityClass", dig(labels, f"{KUEUE}priority-class")),
        ("PriorityClass", dig(pod_spec, "priorityClassName")),
    ):
        if name and (entry := snapshot.get(kind, "", str(name))):
            if type(value := entry.obj.get("value")) is not int:
                raise entry.error("value: is not a whole number; write it like 100")
            return value
    return 0
