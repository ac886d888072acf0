"""Checks the manifests of a simulation."""

from collections.abc import Iterator, Sequence

from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.requests import require_readable
from scalegate.model.view import View
from scalegate.model.wording import plain


def check_objects(snapshot: Snapshot, subjects: Sequence[Subject]) -> list[str]:
    """Refuses a bad object that the answer could depend on, and returns a note for each other fault."""
    view = snapshot.view()
    for subject in subjects:
        require_readable(snapshot, view, subject)
    missing = list(_missing(view, subjects))
    # A real fleet may have a broken queue. With no object of a kind at all, a file has been forgotten.
    if missing and snapshot.lacking(QUEUE_KINDS):
        raise UserError(plain(f"{missing[0]}; add it with -f"))
    return [
        *(f"{each}, so Kueue admits none of its work" for each in missing),
        *(f"left out {entry}: {error}" for entry, error in snapshot.bad),
        *(f"{entry}: {doubt}" for entry, doubt in snapshot.doubtful),
        *(f"{each.entry}: {problem}" for each in subjects for problem in each.cluster.problems),
    ]


def _missing(view: View, subjects: Sequence[Subject]) -> Iterator[str]:
    for subject in subjects:
        for name in sorted({subject.local_queue, *subject.pod_queues} - {""}):
            key = subject.entry.namespace, name
            if not (local := view.local_queue_named.one(key)):
                yield f"{subject.entry}: its LocalQueue {name} is not in the manifests"
            elif not view.queue_behind(key):
                yield f"{subject.entry}: its ClusterQueue {local.cluster_queue} is not in the manifests"
    for queue in view.queues:
        for flavor in dict.fromkeys(flavor for flavor, _ in queue.quotas):
            if not view.flavor_named.one(flavor):
                yield f"ClusterQueue {queue.name}: its ResourceFlavor {flavor} is not in the manifests"
