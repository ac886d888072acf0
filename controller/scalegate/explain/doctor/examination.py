"""The findings about the Ray objects in a snapshot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scalegate.explain.doctor.extension import installed_for
from scalegate.explain.doctor.findings import Finding, error
from scalegate.explain.doctor.placement import misplaced_elsewhere, misplaced_in
from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.look import look_at
from scalegate.model.parsing import KUEUE
from scalegate.model.versions import Version
from scalegate.policy.assessment import Assessment
from scalegate.policy.problems import Level


def blind_spots(snapshot: Snapshot) -> list[str]:
    """The kinds for lack of which queues and flavors cannot be checked."""
    return [kind for kind in QUEUE_KINDS if kind in snapshot.unseen()]


def examine(
    snapshot: Snapshot,
    subjects: Sequence[Subject],
    now: float,
    kueue: Version | None = None,
    kuberay: Version | None = None,
) -> list[Finding]:
    faults = (Level.ERROR, "invalid-value", snapshot.bad), (Level.WARNING, "unknown-field", snapshot.doubtful)
    findings = [
        Finding(level, check, f"{fault.field}: {fault.problem}", fault.mend, str(entry))
        for level, check, pairs in faults
        for entry, fault in pairs
    ]
    view = snapshot.view(replace(each.cluster, exists=each.exists) for each in subjects)
    view.kueue_version, view.kuberay_version = kueue, kuberay
    assessment = look_at(view, (each.cluster.uid for each in subjects), now)
    findings += misplaced_elsewhere(snapshot)
    for subject in subjects:
        if not (subject.cluster.ignored or subject.finished):
            found = [
                *_problems(assessment, subject.cluster.uid),
                *installed_for(
                    snapshot, view, view.clusters.get(subject.cluster.uid) or subject.cluster, now
                ),
                *misplaced_in(view, subject),
            ]
            found += _priority_class(snapshot, subject)
            findings += [replace(each, about=str(subject.entry)) for each in found]
    return list(dict.fromkeys(findings))


def _problems(assessment: Assessment, uid: str) -> Iterator[Finding]:
    if uid in assessment.faults:
        problem = (
            f"It cannot be assessed, so the controller leaves it alone: {assessment.faults[uid].error!r}"
        )
        yield error("assessment-failed", problem, "report this with its manifest")
    else:
        yield from (
            Finding(each.level, each.code, each.sentence, each.remedy)
            for each in assessment.clusters[uid].problems
        )


def _priority_class(snapshot: Snapshot, subject: Subject) -> Iterator[Finding]:
    """The controller does not watch these, and files seldom hold them."""
    kind, name = "WorkloadPriorityClass", subject.meta.label(f"{KUEUE}priority-class")
    known = snapshot.live and kind not in snapshot.hidden
    if known and name and subject.local_queue and not snapshot.get(kind, "", name):
        problem = f"{kind} {name} does not exist, so Kueue can make no Workload for it"
        yield error("priority-class-missing", problem, "create it, or correct the label")
