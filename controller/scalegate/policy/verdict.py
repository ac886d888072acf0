"""What Kueue's answer to a waiting Workload means.

Words about affinity or taints, and the reason NoMatchingFlavor, decide nothing: Kueue prints them for a
plain lack of quota too. Detailed reasons are off by default before 0.20, and some have several meanings,
so the message is read first.
"""

import re
from enum import Enum

from scalegate.model.parsing import Condition
from scalegate.model.quantity import Resources, parse_quantity, to_units
from scalegate.model.workloads import Workload


class Verdict(Enum):
    UNDECIDED = "undecided"
    REFUSED = "refused"
    PREEMPTING = "preempting"
    HELD = "held"
    MISCONFIGURED = "misconfigured"


_REASONS = {
    "PendingEvaluation": Verdict.UNDECIDED,
    "WaitingForPreemptedWorkloads": Verdict.PREEMPTING,
    **dict.fromkeys(("Misconfigured", "Inadmissible"), Verdict.MISCONFIGURED),
    **dict.fromkeys(("Waiting", "WaitingForPodsReady", "AdmissionGated", "OnHold"), Verdict.HELD),
}
_PHRASES = {
    "AdmissionGatedBy cleared": Verdict.UNDECIDED,
    "The workload is deactivated": Verdict.UNDECIDED,  # it waits, so it has been activated since
    "Pending the preemption of": Verdict.PREEMPTING,
    "Pending the migration of": Verdict.PREEMPTING,
    "failed, will retry": Verdict.PREEMPTING,
    "will fit after": Verdict.PREEMPTING,
    "requires preemption, but it's gated": Verdict.HELD,
    "failed admission checks": Verdict.HELD,
    "workload namespace": Verdict.MISCONFIGURED,
    "Workload namespace": Verdict.MISCONFIGURED,
    "resources validation failed": Verdict.MISCONFIGURED,
    "LimitRange constraints": Verdict.MISCONFIGURED,
    "unavailable in ClusterQueue": Verdict.MISCONFIGURED,
}
_POD_SET = "couldn't assign flavors to pod set "
_NO_PLACE = ("doesn't allow to fit", "no topology domains")
_SOME_PLACE = "allows to fit only"
_PODS_THAT_FIT = re.compile(rf"{_SOME_PLACE} (\d{{1,10}}) out of (\d{{1,10}}) pod")
_MORE_NEEDED = re.compile(
    r"insufficient unused quota for (\S+) in flavor \S+, (\d{1,19}(?:[mk]|[KMGT]i?)?) more"
)


def read_verdict(workload: Workload) -> Verdict:
    condition = workload.verdict
    if condition is None:
        return Verdict.UNDECIDED
    verdict = _meaning(condition)
    # A DRA error keeps a Workload out of the queue in the same way as a backoff.
    return Verdict.HELD if workload.backing_off and verdict is not Verdict.MISCONFIGURED else verdict


def _meaning(condition: Condition) -> Verdict:
    # A complaint about a queue outlives its cause until the Workload's turn comes. See `unavailable`.
    if condition.message.startswith(("LocalQueue ", "ClusterQueue ")):
        return Verdict.UNDECIDED
    cited = (verdict for phrase, verdict in _PHRASES.items() if phrase in condition.message)
    return next(cited, None) or _REASONS.get(condition.reason, Verdict.REFUSED)


def is_fresh(workload: Workload) -> bool:
    """Whether the verdict is about today's counts. Kueue edits a waiting slice in place."""
    return workload.verdict is not None and workload.verdict.generation == workload.generation


def is_for_topology(workload: Workload) -> bool:
    phrases = (*_NO_PLACE, _SOME_PLACE)
    return is_fresh(workload) and any(each in message for message in _messages(workload) for each in phrases)


def _messages(workload: Workload) -> tuple[str, ...]:
    return (workload.verdict.message, *workload.earlier_verdicts) if workload.verdict else ()


def complaint_about(workload: Workload, pod_set: str) -> str:
    parts = (part for message in _messages(workload) for part in message.split(_POD_SET))
    return " ".join(part for part in parts if part.startswith(f"{pod_set}:"))


def pods_too_many(workload: Workload, pod_set: str, cost: Resources) -> int | None:
    """By how many pods Kueue says that a pod set is too large. None where it gives no number."""
    complaint = complaint_about(workload, pod_set) if is_fresh(workload) else ""
    if match := _PODS_THAT_FIT.search(complaint):
        return int(match[2]) - int(match[1])
    if any(phrase in complaint for phrase in _NO_PLACE):
        return next(each.count for each in workload.pod_sets if each.name == pod_set)
    missing = [
        -(-to_units(resource, parse_quantity(amount)) // cost[resource])
        for resource, amount in _MORE_NEEDED.findall(complaint)
        if cost.get(resource)
    ]
    return max(missing, default=None)
