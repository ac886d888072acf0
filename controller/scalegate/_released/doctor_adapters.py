"""The first release's readers and checks of a Ray object, over today's model and problems."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from scalegate.contract.fallback import ACCELERATORS
from scalegate.explain.doctor.extension import installed_for
from scalegate.explain.doctor.findings import Finding
from scalegate.explain.inputs import subjects
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.model.clusters import Group
from scalegate.model.parsing import Key, at, parse
from scalegate.model.pods import Container, PodShape
from scalegate.model.problem import Problem
from scalegate.model.ray_resources import Capacity
from scalegate.model.versions import Version
from scalegate.model.view import View
from scalegate.model.workloads import PodSet
from scalegate.policy.problems.autoscaler import autoscaler_problems
from scalegate.policy.problems.modes import mode_problems
from scalegate.policy.problems.queues import queue_problems, unavailable
from scalegate.policy.problems.settings import setting_problems
from scalegate.quota import pod_sets as today
from scalegate.quota.ledger import Ledger


@dataclass(frozen=True, slots=True, kw_only=True)
class Head:
    shape: Annotated[PodShape, at("spec.headGroupSpec.template.spec")]
    labels: Annotated[dict[str, str], at("spec.headGroupSpec.template.metadata.labels")] = field(
        default_factory=dict
    )
    autoscales: Annotated[bool, at("spec.enableInTreeAutoscaling")] = False
    autoscaler: Annotated[dict[str, Any], at("spec.autoscalerOptions")] = field(default_factory=dict)
    sidecar: Annotated[Container, at("spec.autoscalerOptions")] = field(default_factory=Container)


class Subject(subjects.Subject):
    """`head` and `submitter` are now read from `raw` and `cluster`."""

    def __init__(
        self,
        *,
        entry: Any,
        meta: Any,
        raw: Any,
        cluster: Any,
        exists: bool,
        head: Any,
        submitter: Any,
        local_queue: str,
    ) -> None:
        super().__init__(
            entry=entry, meta=meta, raw=raw, cluster=cluster, exists=exists, local_queue=local_queue
        )


head = property(lambda subject: parse(Head, subject.raw))
submitter = property(lambda subject: subject.cluster.submitter)
elastic = property(lambda subject: subject.cluster.elastic)


def head_shape(subject: subjects.Subject) -> PodShape:
    return today.head_shape(subject.cluster)


def pod_sets(subject: subjects.Subject, replicas: Mapping[str, int]) -> tuple[PodSet, ...]:
    return today.pod_sets(subject.cluster, replicas)


def capacity(subject: subjects.Subject, group: Group) -> Capacity:
    return dict(group.offers)


def wastes_accelerators(replica: Capacity, demand: Capacity) -> bool:
    return any(name in replica and name not in demand for name in ACCELERATORS)


def queue_problem(view: View, local_queue: Key) -> str | None:
    problem = unavailable(view, local_queue)
    return str(problem) if problem else None


def _findings(*problems: Problem) -> Iterator[Finding]:
    return (Finding(each.level, each.code, each.sentence, each.remedy) for each in problems)


def check_cluster(snapshot: Snapshot, subject: subjects.Subject, now: float) -> Iterator[Finding]:
    cluster, view = subject.cluster, snapshot.view()
    yield from _findings(*setting_problems(view, cluster), *cluster.invalid.always)
    yield from stuck_service(subject)
    yield from _findings(*autoscaler_problems(view, cluster))
    yield from installed_for(snapshot, view, cluster, now)


def stuck_service(subject: subjects.Subject) -> Iterator[Finding]:
    view = View()
    view.add(subject.entry.obj)
    found = mode_problems(view, replace(subject.cluster, exists=subject.exists))
    return _findings(*(each for each in found if each.code == "service-suspended"))


def check_labels(snapshot: Snapshot, subject: subjects.Subject, kueue: Version | None) -> Iterator[Finding]:
    view = snapshot.view()
    view.kueue_version = kueue
    return _findings(
        *(each for each in mode_problems(view, subject.cluster) if each.code != "service-suspended")
    )


def emptied(snapshot: Snapshot) -> Ledger:
    return Ledger(snapshot.view(), empty=True)


def check_queues(
    view: View,
    empty: Ledger,
    subject: subjects.Subject,
    unreadable: Collection[tuple[str, str]],
    with_flavors: bool,
) -> Iterator[Finding]:
    empty.view.unreadable = set(unreadable)
    empty.view.unseen = set() if with_flavors else {"ResourceFlavor"}
    return _findings(*queue_problems(empty, subject.cluster))
