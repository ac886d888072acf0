"""What Kueue's answer to a waiting Workload means.

Words about affinity or taints, and the reason NoMatchingFlavor, decide nothing: Kueue prints them for a
plain lack of quota too. Detailed reasons are off by default before 0.20, and some have several meanings,
so the message is read first.
"""

from enum import Enum

from scalegate.model.parsing import Condition, Key
from scalegate.model.view import View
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


def read_verdict(workload: Workload) -> Verdict:
    condition = workload.verdict
    if condition is None:
        return Verdict.UNDECIDED
    verdict = _meaning(condition)
    # A DRA error keeps a Workload out of the queue in the same way as a backoff.
    return Verdict.HELD if workload.backing_off and verdict is not Verdict.MISCONFIGURED else verdict


def _meaning(condition: Condition) -> Verdict:
    # A complaint about a queue outlives its cause until the Workload's turn comes. See `queue_problem`.
    if condition.message.startswith(("LocalQueue ", "ClusterQueue ")):
        return Verdict.UNDECIDED
    cited = (verdict for phrase, verdict in _PHRASES.items() if phrase in condition.message)
    return next(cited, None) or _REASONS.get(condition.reason, Verdict.REFUSED)


def queue_problem(view: View, local_queue: Key) -> str | None:
    """Why nothing can be admitted through this LocalQueue, with the mend."""
    name = local_queue[1]
    local = view.local_queue_named.one(local_queue)
    if local is None:
        return f"LocalQueue {name} does not exist; create it, or correct the queue-name label"
    if local.stop != "None":
        return f"LocalQueue {name} is stopped; set its stopPolicy to None"
    queue = view.queue_named.one(local.cluster_queue)
    if queue is None:
        return f"ClusterQueue {local.cluster_queue} does not exist; create it, or correct LocalQueue {name}"
    if queue.policies.stop != "None":
        return f"ClusterQueue {queue.name} is stopped; set its stopPolicy to None"
    if queue.inactive:
        return f"ClusterQueue {queue.name} is inactive: {queue.inactive}"
    if view.ancestors(queue) is None:
        return f"the cohorts above ClusterQueue {queue.name} form a cycle; correct their parentName"
    return None
