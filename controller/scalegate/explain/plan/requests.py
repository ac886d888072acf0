"""`--replicas`, and which of the input a request depends on."""

import re
from collections.abc import Sequence

from scalegate.contract.fields import MAX_INT32, dig, shown
from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.answer import Replicas
from scalegate.explain.wording import listed, plain
from scalegate.manifests.ray_objects import CLUSTER_SPEC
from scalegate.model.view import View

Requests = dict[str, Replicas]  # by the UID of a cluster


def parse_requests(texts: Sequence[str], subjects: Sequence[Subject], target: Subject | None) -> Requests:
    """GROUP=N, or CLUSTER/GROUP=N for a neighbour that grows first. +N is so many more than now.

    The cluster that is named last comes last.
    """
    requests: Requests = {}
    for text in (each for given in texts for each in given.split(",")):
        match = re.fullmatch(r"\s*(?:(.+)/)?(.+?)\s*=\s*(\+?[0-9]{1,10})\s*", text)
        if not match or int(match[3]) > MAX_INT32:
            raise UserError(f"--replicas {shown(text)}: write GROUP=N with a whole number, as in reserved=4")
        owner = match[1] or (target and target.entry.name)
        if not owner:
            having = [each for each in subjects if match[2] in each.replicas] or subjects
            choices = listed(f"{each.entry.kind.lower()}/{each.entry.name}" for each in having)
            example = f"{having[0].entry.name}/{text.strip()}"
            raise UserError(
                f"--replicas {shown(text)}: there are several Ray clusters; name one of {choices}, "
                f"or plan them all with CLUSTER/GROUP=N, as in {plain(example)}"
            )
        known = [s for s in subjects if owner in _names_of(s.entry)]
        if target not in known and len(known) != 1:
            by_kind = len({each.entry.kind for each in known}) == len(known) > 1
            choices = listed(_names_of(each.entry)[2 if by_kind else 1] for each in known or subjects)
            raise UserError(f"--replicas {shown(text)}: the cluster must be one of {choices}")
        subject = target if target and target in known else known[0]
        if match[2] not in (groups := subject.replicas):
            has = f"its groups are {listed(groups)}" if groups else "it has none"
            raise UserError(
                f"--replicas {shown(text)}: {subject.entry.title} has no such worker group; {has}"
            )
        base = groups[match[2]] if match[3].startswith("+") else 0
        uid = subject.cluster.uid
        requests[uid] = requests.pop(uid, {}) | {match[2]: base + int(match[3])}
    return requests


def _names_of(entry: Entry) -> tuple[str, str, str]:
    return entry.name, f"{entry.namespace}/{entry.name}", f"{entry.kind.lower()}/{entry.name}"


def queues_of(view: View, subject: Subject) -> set[str]:
    local = {subject.local_queue} if subject.local_queue else subject.pod_queues
    behind = (view.queue_behind((subject.cluster.namespace, name)) for name in local)
    return {queue.name for queue in behind if queue}


def require_readable(snapshot: Snapshot, view: View, subject: Subject) -> None:
    for entry, error in snapshot.bad:
        if spoils_plan(entry, view, subject):
            raise entry.error(error)


def spoils_plan(entry: Entry, view: View, subject: Subject) -> bool:
    """Whether the answer could be wrong without this object."""
    namespace = subject.cluster.namespace
    if entry.kind == "ClusterQueue":
        shares = dig(entry.obj, "spec", "cohortName") or dig(entry.obj, "spec", "cohort")
        return bool(shares) or any(each.namespace == namespace for each in view.feeding[entry.name])
    if entry.kind in ("LocalQueue", "LimitRange", "ResourceQuota"):
        return entry.namespace == namespace
    return entry.kind not in (*CLUSTER_SPEC, "Pod", "Job", "ConfigMap", "Event", "Node")
