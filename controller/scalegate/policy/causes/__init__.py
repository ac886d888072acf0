"""Why a worker group cannot grow. Each cause is one module, which knows nothing of the others."""

from collections.abc import Collection

from scalegate.policy.causes import (
    admission_check_failed,
    kueue_disagrees,
    no_capacity,
    quota_exceeded,
    resource_quota_exceeded,
)
from scalegate.policy.causes.limit import Ended, GroupFacts, Limit

# Of two with the same allowance, the earlier one names the gate.
CAUSES = {
    module.CAUSE.reason: module.CAUSE
    for module in (
        no_capacity,
        resource_quota_exceeded,
        admission_check_failed,
        kueue_disagrees,
        quota_exceeded,
    )
}


def limits_of(facts: GroupFacts, enabled: Collection[str]) -> tuple[tuple[Limit, ...], dict[str, Ended]]:
    """The limits, the lowest first, and the causes of the group's gate that have ended."""
    gate = facts.member.cluster.gates.get(facts.allocation.group.name)
    recorded = gate.by_reason if gate else {}
    limits, ended = [], {}
    for reason, cause in CAUSES.items():
        answer: Limit | Ended | None = None
        if reason not in enabled:
            answer = Ended(f"the cause {reason} is turned off")
        elif reason in recorded or cause.needs.isdisjoint(facts.view.unseen):
            answer = cause.assess(facts, recorded.get(reason))
        if isinstance(answer, Limit):
            limits.append(answer)
        elif answer and reason in recorded:
            ended[reason] = answer
    for reason in sorted(recorded.keys() - CAUSES.keys()):
        evidence, ends_when = "another version of scalegate has gated it", "its retry is due"
        allow = recorded[reason].allow
        limits.append(Limit(cause=reason, allow=allow, evidence=evidence, ends_when=ends_when, waiting=False))
    return tuple(sorted(limits, key=lambda each: each.allow)), ended
