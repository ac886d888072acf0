"""What a cluster gets of one request, as the assessment has it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from scalegate.contract import names
from scalegate.contract.gates import QUOTA_EXCEEDED, RESOURCE_QUOTA_EXCEEDED
from scalegate.policy.assessment import ClusterAssessment, GroupAssessment
from scalegate.policy.splits import Split
from scalegate.quota.assign import Shortage

Replicas = dict[str, int]  # by group


class Hold(NamedTuple):
    """Why a group gets fewer replicas than it asks for."""

    cause: str
    evidence: str


@dataclass(slots=True)
class Answer:
    admitted: Replicas
    shortages: dict[str, tuple[Shortage, ...]] = field(default_factory=dict)
    starts: bool = True  # False when the cluster as a whole gets no quota
    holds: dict[str, Hold] = field(default_factory=dict)  # by group; the head's is the empty one
    split: Split | None = None  # if it does not start, the replicas with which it would

    def hold(self, group: str, replicas: int, cause: str, evidence: str) -> None:
        """The lowest allowance wins."""
        if replicas < self.admitted[group]:
            self.admitted[group], self.holds[group] = replicas, Hold(cause, evidence)


def answer_of(assessed: ClusterAssessment) -> Answer:
    member = assessed.member
    answer = Answer({group.name: group.replicas for group in assessed.cluster.groups}, split=assessed.split)
    for each in assessed.groups:
        if member.slice or each.group.local_queue:
            _hold_for_quota(answer, each, one_workload=member.slice is not None)
        _hold_for_gates(answer, each)
    with_head = {each.uid for each in member.by_group.get("", member.slices)}
    head_fits = all(each.fits for each in assessed.waiting if each.workload.uid in with_head)
    answer.starts = member.admitted is not None or head_fits
    return answer


def _hold_for_quota(answer: Answer, assessed: GroupAssessment, one_workload: bool) -> None:
    allocation, name = assessed.allocation, assessed.group.name
    if allocation.fitting < assessed.group.replicas:
        pods = 1 if one_workload else allocation.asked - allocation.granted  # each pod is weighed singly
        answer.shortages[name] = tuple(replace(s, needed=s.needed * pods) for s in allocation.shortages)
        lack = " and ".join(map(str, answer.shortages[name])) or "has no room"
        answer.hold(name, allocation.fitting, QUOTA_EXCEEDED, f"in ClusterQueue {allocation.queue} it {lack}")


def _hold_for_gates(answer: Answer, assessed: GroupAssessment) -> None:
    """No arithmetic foresees a stock-out, but one that has raised a gate is known."""
    group = assessed.group
    for limit in assessed.limits:
        if limit.cause not in (QUOTA_EXCEEDED, RESOURCE_QUOTA_EXCEEDED):
            answer.hold(group.name, limit.allow, limit.cause, limit.evidence)
    for gate in (each for each in group.scale_gate if each != names.QUOTA_GATE):
        most = max(group.min_replicas, assessed.allocation.admitted)
        answer.hold(group.name, most, gate, f"another controller gates it with {gate}")
