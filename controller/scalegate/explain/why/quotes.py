"""What KubeRay, Kueue and the controller have said about a cluster, in their own words."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from scalegate.contract.fields import FieldError
from scalegate.contract.times import format_duration
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.model.parsing import Condition, Time, at, parse
from scalegate.policy import notices
from scalegate.policy.assessment import ClusterAssessment

_MOST_EVENTS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class _Event:
    about: Annotated[str, at("involvedObject.uid")] = ""
    source: Annotated[str, at("source.component", "reportingComponent")] = ""
    type: str = ""
    reason: str = ""
    message: str = ""
    time: Annotated[Time, at("series.lastObservedTime", "lastTimestamp", "eventTime")] = 0.0

    @property
    def is_ours(self) -> bool:
        return self.source.startswith("scalegate")


@dataclass(frozen=True, slots=True, kw_only=True)
class _RayStatus:
    state: Annotated[str, at("status.jobDeploymentStatus", "status.state")] = ""
    reason: Annotated[str, at("status.reason")] = ""
    message: Annotated[str, at("status.message")] = ""
    conditions: Annotated[tuple[Condition, ...], at("status.conditions")] = ()


def kuberay_quotes(subject: Subject) -> Iterator[str]:
    conditions = [] if subject.cluster.suspended else [*subject.cluster.conditions]
    with suppress(FieldError):
        status = parse(_RayStatus, subject.entry.obj)
        conditions += [each for each in status.conditions if each.reason == "ValidationFailed"]
        if status.state.lower().endswith("failed"):
            yield f"KubeRay says: {': '.join(filter(None, (status.state, status.reason, status.message)))}"
    for each in conditions:
        yield f"KubeRay says: {each.type} is {each.status} ({each.reason}): {each.message}".rstrip(": ")


def kueue_quotes(assessed: ClusterAssessment, now: float) -> Iterator[str]:
    """Of a refusal only where the arithmetic has no better answer."""
    if (eviction := assessed.eviction) and eviction.reason != "Preempted":
        ago = format_duration(now - eviction.time)
        yield f"Kueue evicted it {ago} ago ({eviction.reason}), and says: {eviction.message}"
    if any(each.allocation.shortages for each in assessed.groups):
        return
    stranded = {
        each.uid for name in assessed.stranded_pods for each in assessed.member.by_group.get(name, ())
    }
    for each in assessed.waiting:
        verdict = each.workload.verdict
        quoted = each.cause and each.cause.reason in (notices.PREEMPTING, notices.HELD)
        if verdict and verdict.message and not quoted and each.workload.uid not in stranded:
            caution = " (it often names the wrong group)" if len(each.workload.pod_sets) > 1 else ""
            yield f"Kueue says{caution}: {verdict.message}"
            return


def warning_quotes(snapshot: Snapshot, subject: Subject, now: float) -> Iterator[str]:
    """KubeRay and Kueue report some faults, such as an invalid spec, in an Event alone."""
    latest = {e.reason: e for e in _events(snapshot, subject) if e.type == "Warning" and not e.is_ours}
    for each in sorted(latest.values(), key=lambda each: each.time)[-_MOST_EVENTS:]:
        ago = format_duration(now - each.time)
        yield f"{each.source or 'An Event'} warned {ago} ago ({each.reason}): {each.message}"


def controller_quotes(snapshot: Snapshot, subject: Subject) -> list[str]:
    """For a user who may not see the quota: one note for each gate."""
    reasons = notices.GATED, notices.ALLOWANCE_CHANGED, notices.CLUSTER_REFUSED
    notes = [each.message for each in _events(snapshot, subject) if each.is_ours and each.reason in reasons]
    count = len(subject.cluster.gates) or subject.cluster.suspended
    return notes[-count:] if count else []


def _events(snapshot: Snapshot, subject: Subject) -> list[_Event]:
    """Oldest first."""
    found = []
    for entry in snapshot.of("Event"):
        with suppress(FieldError):
            found.append(parse(_Event, entry.obj))
    ours = subject.cluster.uid, subject.meta.given_uid
    return sorted((each for each in found if each.about in ours), key=lambda each: each.time)
