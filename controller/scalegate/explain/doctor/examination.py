"""The findings about the Ray objects in a snapshot."""

from collections.abc import Sequence
from dataclasses import replace

from scalegate.explain.doctor.extension import installed_for
from scalegate.explain.doctor.findings import Finding, error
from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.model.versions import Version
from scalegate.policy.assessment import ONE_LOOK, assess
from scalegate.policy.memory import Memory
from scalegate.policy.scope import whole_view


def blind_spots(snapshot: Snapshot) -> list[str]:
    """The kinds for lack of which queues and flavors cannot be checked."""
    return [kind for kind in QUEUE_KINDS if kind in snapshot.unseen()]


def examine(
    snapshot: Snapshot, subjects: Sequence[Subject], now: float, kueue: Version | None = None
) -> list[Finding]:
    findings = [
        replace(error("invalid-value", f"{fault.field}: {fault.problem}", fault.mend), about=str(entry))
        for entry, fault in snapshot.bad
    ]
    view = snapshot.view(replace(each.cluster, exists=each.exists) for each in subjects)
    view.kueue_version = kueue
    assessed = assess(view, whole_view(view), Memory(), now, ONE_LOOK).clusters
    for subject in subjects:
        if not (subject.cluster.ignored or subject.finished):
            problems = assessed[subject.cluster.uid].problems
            found = [Finding(each.level, each.code, each.sentence, each.remedy) for each in problems]
            found += installed_for(snapshot, subject.cluster, now)
            findings += [replace(each, about=str(subject.entry)) for each in found]
    return list(dict.fromkeys(findings))
