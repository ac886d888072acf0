"""Every check of the Ray objects in a snapshot."""

from collections.abc import Sequence
from dataclasses import replace

from scalegate.explain.check_cluster import check_cluster
from scalegate.explain.check_queues import check_labels, check_queues, emptied
from scalegate.explain.findings import Finding, Version, error
from scalegate.explain.snapshot import Snapshot
from scalegate.explain.subjects import Subject

_QUEUE_KINDS = ("LocalQueue", "ClusterQueue", "ResourceFlavor")


def blind_spots(snapshot: Snapshot) -> list[str]:
    """The kinds for lack of which queues and flavors cannot be checked."""
    spoiled = {entry.kind for entry, _ in snapshot.bad}
    absent = snapshot.hidden if snapshot.live else {k for k in _QUEUE_KINDS if not any(snapshot.of(k))}
    return [kind for kind in _QUEUE_KINDS if kind in absent | spoiled]


def examine(
    snapshot: Snapshot, subjects: Sequence[Subject], now: float, kueue: Version | None = None
) -> list[Finding]:
    findings = []
    for entry, fault in snapshot.bad:
        problem, _, mend = str(fault).rpartition("; ")
        findings.append(replace(error("invalid-value", problem, mend), about=str(entry)))
    view, empty, blind = snapshot.view(), emptied(snapshot), blind_spots(snapshot)
    for subject in subjects:
        if not (subject.cluster.ignored or subject.finished):
            found = [
                *check_cluster(snapshot, subject, now),
                *check_labels(snapshot, subject, kueue),
                *(() if blind else check_queues(view, empty, subject)),
            ]
            findings += [replace(each, about=str(subject.entry)) for each in found]
    return list(dict.fromkeys(findings))
