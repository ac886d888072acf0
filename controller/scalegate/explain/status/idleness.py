"""How near a cluster is to being ended for idleness, and how `status` and `why` say it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from scalegate.contract import names
from scalegate.contract.idle import DELETE
from scalegate.contract.times import format_duration, format_time
from scalegate.model.clusters import Cluster
from scalegate.model.view import View
from scalegate.policy import notices
from scalegate.policy.idle import decide_idle
from scalegate.policy.memory import Memory, Timers


class Idleness(StrEnum):
    OFF = "off"
    UNKNOWN = "unknown"
    BUSY = "busy"
    IDLE = "idle"
    EXPIRED = "expired"
    SUSPENDED = "suspended"


@dataclass(frozen=True, slots=True)
class Idle:
    state: Idleness
    detail: str = ""  # what keeps it busy, or why it is off or unknown
    since: float | None = None


def idle_state(view: View, cluster: Cluster, now: float) -> Idle:
    record = cluster.autoscaler
    if cluster.suspended:
        return Idle(Idleness.SUSPENDED)
    if cluster.ignored:
        return Idle(Idleness.OFF, f"{names.IGNORE} is set")
    if cluster.parent:
        return Idle(Idleness.OFF, f"its {cluster.parent.kind} decides when it ends")
    if cluster.idle is None:
        bad = next((each for each in cluster.bad_values if each.of_idle_setting), None)
        fault = bad and f"{bad.field}: {bad.problem}; {bad.mend}"
        return Idle(Idleness.OFF, fault or f"{names.IDLE_SECONDS} is not set")
    if cluster.idle_expired:
        notice = decide_idle(view, cluster, Memory(), now, Timers()).notice
        if notice and notice.reason == notices.IDLE_KEPT:
            return Idle(Idleness.UNKNOWN, notice.note)
        return Idle(Idleness.EXPIRED, since=record.idle_since if record else None)
    if record is None or record.uid != cluster.uid or not (record.busy or record.idle_since):
        silent = "the extension has not reported yet" if cluster.runs_extension else "it runs no extension"
        return Idle(Idleness.UNKNOWN, silent)
    if record.busy.startswith("unknown: "):
        return Idle(Idleness.UNKNOWN, record.busy.removeprefix("unknown: "))
    return Idle(Idleness.BUSY, record.busy) if record.busy else Idle(Idleness.IDLE, since=record.idle_since)


def idle_json(idle: Idle, cluster: Cluster) -> dict[str, Any]:
    return {
        "state": idle.state.value,
        "detail": idle.detail or None,
        "since": None if idle.since is None else format_time(idle.since),
        "limitSeconds": cluster.idle and cluster.idle.seconds,
        "action": cluster.idle and cluster.idle.action,
    }


def idle_cell(idle: Idle, cluster: Cluster, now: float) -> str:
    setting = cluster.idle
    if idle.state is Idleness.IDLE and idle.since and setting:
        return f"idle {format_duration(now - idle.since)} of {format_duration(setting.seconds)}"
    return idle.state.value


def idle_sentence(idle: Idle, cluster: Cluster, now: float) -> str:
    setting = cluster.idle
    if idle.state is Idleness.SUSPENDED:
        return "It is suspended, so no idle timer runs."
    if idle.state is Idleness.OFF or setting is None:
        return f"Idle termination is off: {idle.detail}."
    limit, fate = format_duration(setting.seconds), "deleted" if setting.action == DELETE else "suspended"
    if idle.state is Idleness.BUSY:
        return f"It is not idle: {idle.detail}. It is {fate} after {limit} without work."
    if idle.state is Idleness.EXPIRED:
        return (
            f"It has been idle for over {limit}, and is {fate} after the controller's grace period. "
            "If it stays, check that the controller runs, with the chart's idleActions.enabled."
        )
    if idle.since is None:
        return f"It counts as busy, since nobody can tell whether it is idle: {idle.detail}."
    left = format_duration(idle.since + setting.seconds - now)
    return f"It has been idle for {format_duration(now - idle.since)}, and is {fate} in about {left}."
