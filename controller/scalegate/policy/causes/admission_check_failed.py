"""An admission check, such as a ProvisioningRequest, has failed or has been pending for too long."""

from scalegate.contract.gates import ADMISSION_CHECK_FAILED, Gate
from scalegate.contract.times import format_duration
from scalegate.model.workloads import Workload
from scalegate.policy.causes.limit import Cause, Ended, GroupFacts, Limit


def _assess(facts: GroupFacts, gate: Gate | None) -> Limit | Ended | None:
    allocation, member = facts.allocation, facts.member
    group = allocation.group
    workloads = [each for each in member.slices if each.active] or member.by_group.get(group.name, [])
    checked = [each for each in workloads if each.check_failure or each.pending_checks]
    if not (checked or gate):
        return None
    # In elastic mode a check stands before the whole slice, but holds back only the groups that grew.
    held_back = checked and group.replicas > allocation.admitted
    # Kueue lists a flavor's checks a moment after it reserves the quota, so only ungated pods prove a pass.
    ungated = allocation.replicas_of(pod for pod in allocation.pods if not pod.gated)
    # And it can admit a slice a moment after its pods were withdrawn.
    passed = min(allocation.admitted, ungated, group.replicas)
    if failures := [
        text for each in checked if held_back and (text := _failure(facts, each, gate is not None))
    ]:
        return _limit(passed, failures[0], waiting=True)
    if gate is None:
        return None
    if not held_back and passed > gate.allow:
        return Ended("the admission check has passed")
    return _limit(max(gate.allow, passed), "an admission check did not let its pods through")


def _failure(facts: GroupFacts, workload: Workload, gated: bool) -> str:
    # Kueue deactivates a rejected Workload, and its pod stays gated for ever. After a while that pod no
    # longer counts as waiting, so that the retry replaces it.
    old_news = facts.timers.slow_retry_after / 2
    if gated and not workload.active and facts.lasted(("rejected", workload.uid), old_news):
        return ""
    if workload.check_failure:
        return f"an admission check has failed ({workload.check_failure})"
    wait = facts.timers.admission_check_after
    if workload.active and facts.lasted(("check pending", workload.uid), wait):
        return f"admission check {workload.pending_checks[0]} has been pending for {format_duration(wait)}"
    return ""


def _limit(allow: int, evidence: str, waiting: bool = False) -> Limit:
    return Limit(
        cause=ADMISSION_CHECK_FAILED,
        allow=allow,
        evidence=evidence,
        ends_when="the check passes for one more replica",
        waiting=waiting,
    )


CAUSE = Cause(reason=ADMISSION_CHECK_FAILED, assess=_assess, slow=True)
