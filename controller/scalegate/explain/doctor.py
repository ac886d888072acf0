"""Every check of the Ray objects in a snapshot."""

from collections.abc import Sequence
from dataclasses import replace

from scalegate.explain.check_cluster import check_cluster
from scalegate.explain.check_queues import check_labels, check_queues, emptied
from scalegate.explain.findings import Finding, error
from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.explain.subjects import Subject
from scalegate.model.versions import Version


def blind_spots(snapshot: Snapshot) -> list[str]:
    """The kinds for lack of which queues and flavors cannot be checked."""
    spoiled = {entry.kind for entry, _ in snapshot.bad} & {"ResourceFlavor"}
    absent = set(snapshot.lacking(QUEUE_KINDS))
    return [kind for kind in QUEUE_KINDS if kind in absent | spoiled]


def examine(
    snapshot: Snapshot, subjects: Sequence[Subject], now: float, kueue: Version | None = None
) -> list[Finding]:
    findings = []
    for entry, fault in snapshot.bad:
        finding = error("invalid-value", f"{fault.field}: {fault.problem}", fault.mend)
        findings.append(replace(finding, about=str(entry)))
    view = snapshot.view(each.cluster for each in subjects)
    empty, blind = emptied(snapshot), blind_spots(snapshot)
    unreadable = {(entry.kind, entry.name) for entry, _ in snapshot.bad}
    for subject in subjects:
        if not (subject.cluster.ignored or subject.finished):
            found = [
                *check_cluster(snapshot, subject, now),
                *check_labels(snapshot, subject, kueue),
            ]
            if blind in ([], ["ResourceFlavor"]):
                found += check_queues(view, empty, subject, unreadable, with_flavors=not blind)
            findings += [replace(each, about=str(subject.entry)) for each in found]
    return list(dict.fromkeys(findings))
