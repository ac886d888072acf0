"""What a plan starts from: whatever runs, or would, gets the Workloads that the input lacks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from scalegate.contract.fields import FieldError, dig
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.answer import Replicas
from scalegate.explain.plan.created_pods import Pods
from scalegate.explain.plan.priority import priority_of
from scalegate.explain.plan.quota_changes import Setting, apply_settings
from scalegate.explain.plan.trial import Trial
from scalegate.model.clusters import Mode
from scalegate.model.parsing import QUEUE_LABEL, Count, Meta, at, parse, uid_of
from scalegate.model.pods import PodShape
from scalegate.model.workloads import PodSet
from scalegate.quota.pod_sets import as_pod


@dataclass(frozen=True, slots=True, kw_only=True)
class _Job(Meta):
    """A batch Job or a plain pod."""

    shape: Annotated[PodShape, at("spec.template.spec", "spec")]
    count: Annotated[Count, at("spec.parallelism")] = 1


def baseline(
    snapshot: Snapshot,
    subjects: Sequence[Subject],
    target: Subject,
    settings: Collection[Setting],
    now: float,
) -> Trial:
    """What already runs keeps its quota under the new settings. What does not is admitted under them."""
    trial, new = running(snapshot, subjects, [target], settings, now)
    start_new(trial, snapshot, [each for each in new if each is not target])
    return trial


def running(
    snapshot: Snapshot,
    subjects: Sequence[Subject],
    targets: Sequence[Subject],
    settings: Collection[Setting],
    now: float,
) -> tuple[Trial, list[Subject]]:
    """What runs, under the new settings, and the manifests that have never been applied."""
    trial, planned = Trial(snapshot, now), {each.cluster.uid for each in targets}
    present = [s for s in subjects if s.cluster.uid in planned or not (snapshot.live or s.finished)]
    for subject in present:
        trial.enter(subject)
    trial.pods.adopt([(each.cluster, _pods_of(snapshot, trial, each)) for each in subjects if _runs(each)])
    lacking = [
        each
        for each in present
        if not snapshot.live and each.mode is not Mode.NONE and not trial.member(each).workloads()
    ]
    _restore(trial, [each for each in lacking if _runs(each)])
    apply_settings(trial.view, settings)
    return trial, [each for each in lacking if is_new(each)]


def start_new(trial: Trial, snapshot: Snapshot, new: Sequence[Subject], preempt: bool = False) -> None:
    """These Ray clusters, and the Jobs and pods among the files."""
    for entry in snapshot.of("Job", "Pod"):
        _submit_job(trial, snapshot, entry)
    for subject in new:
        trial.submit(subject, subject.replicas)
    trial.decide(preempt)


def is_new(subject: Subject) -> bool:
    return not subject.meta.given_uid and not _runs(subject)


def _runs(subject: Subject) -> bool:
    stored = subject.meta.given_uid or subject.entry.obj.get("status")
    return bool(stored) and not subject.cluster.suspended and not dig(subject.entry.obj, "spec", "suspend")


def _pods_of(snapshot: Snapshot, trial: Trial, subject: Subject) -> Pods:
    cluster = subject.cluster
    if not snapshot.lacking(["Pod"]):
        return {group: len(pods) for group, pods in trial.member(subject).pods.items()}
    replicas = _allowed(subject)
    return {} if subject.finished else {"": 1} | {g.name: replicas[g.name] * g.hosts for g in cluster.groups}


def _allowed(subject: Subject) -> Replicas:
    gates = subject.cluster.gates
    return {name: min(n, gates[name].allow) if name in gates else n for name, n in subject.replicas.items()}


def _restore(trial: Trial, subjects: list[Subject]) -> None:
    """The queues' statuses count these clusters already, so they must not be charged on top of them."""
    view, queues = trial.view, list(trial.view.queues)
    for queue in queues:
        view.put("ClusterQueue", queue.name, replace(queue, reserved={}))
    for subject in subjects:
        member, replicas = trial.member(subject), _allowed(subject)
        if member.pods:
            replicas = {group.name: member.ungated(group) // group.hosts for group in subject.cluster.groups}
        trial.submit(subject, replicas)
    answers = trial.decide()
    for subject in subjects:
        if not answers[subject.cluster.uid].starts:  # a part of it must be waiting
            trial.submit(subject, answers[subject.cluster.uid].admitted)
    trial.decide()
    for queue in queues:
        used = view.usage(queue.name)
        reserved = {slot: max(used.get(slot, 0), queue.reserved.get(slot, 0)) for slot in queue.quotas}
        view.put("ClusterQueue", queue.name, replace(queue, reserved=reserved))


def _submit_job(trial: Trial, snapshot: Snapshot, entry: Entry) -> None:
    meta = entry.obj["metadata"]
    queue = dig(meta, "labels", QUEUE_LABEL)
    if not queue or meta.get("uid") or trial.view.owned_by[uid_of(entry.obj)]:
        return  # one from a cluster is in its queue's status
    try:
        job = parse(_Job, entry.obj)
    except FieldError as error:
        raise entry.error(error) from None
    spec = dig(entry.obj, "spec", "template", "spec") or entry.obj["spec"]
    pod_set = PodSet(count=job.count, shape=as_pod(job.shape) if entry.kind == "Pod" else job.shape)
    trial.submit_job(
        (entry.namespace, queue), pod_set, priority_of(snapshot, job.labels, spec), (entry.kind, entry.name)
    )
