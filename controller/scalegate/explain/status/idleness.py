"""How near a cluster is to being ended for idleness, and how `status` and `why` say it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from scalegate.contract import names
from scalegate.contract.idle import IdleSetting
from scalegate.contract.settings import Source
from scalegate.contract.times import LATEST, format_duration, format_time
from scalegate.model.clusters import Cluster
from scalegate.model.endings import Ended, parse_ended
from scalegate.model.extension import has_extension
from scalegate.model.view import View
from scalegate.policy.idle import OVERDUE_AFTER, UNCONFIRMED, confirmation_lapses_at, keep_command, objection

_FIRST_RELEASE = "0.1.0"  # of the extension, which reads only the cluster's own threshold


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
    expires_at: float | None = None  # while idle, unless it is kept for good
    ended: Ended | None = None  # where the controller suspended it


def idle_state(view: View, cluster: Cluster, now: float) -> Idle:
    if cluster.suspended:
        ended = parse_ended(cluster.mark(names.SUSPENDED))
        detail = "Ray's own idle policy has suspended it" if cluster.suspended_by_ray else ""
        return Idle(Idleness.SUSPENDED, detail, ended=ended if ended and ended.uid == cluster.uid else None)
    if cluster.ignored:
        ignore = cluster.settings.get(names.IGNORE)
        there = "" if ignore is None or ignore.source is Source.CLUSTER else " on the Namespace"
        return Idle(Idleness.OFF, f"{names.IGNORE} is set{there}")
    if cluster.parent:
        return Idle(Idleness.OFF, f"its {cluster.parent.kind} decides when it ends")
    if cluster.idle is None:
        bad = next((each for each in cluster.bad_values if each.of_idle_setting), None)
        fault = bad and f"{bad.field}: {bad.problem}; {bad.mend}"
        return Idle(Idleness.OFF, fault or f"{names.IDLE_SECONDS} is not set")
    return _reported(view, cluster, cluster.idle, now)


def _reported(view: View, cluster: Cluster, setting: IdleSetting, now: float) -> Idle:
    record = cluster.autoscaler if cluster.autoscaler and cluster.autoscaler.uid == cluster.uid else None
    since = record.idle_since if record else None
    due = setting.expires_at(now - setting.seconds if since is None else since)
    expires_at = due if due < LATEST else None
    if cluster.idle_expired:
        lapsed = UNCONFIRMED if now >= confirmation_lapses_at(cluster) else None
        if doubt := objection(view, cluster) or lapsed:
            return Idle(Idleness.UNKNOWN, f"{names.IDLE_EXPIRED} is set but ignored, because {doubt}")
        # An older extension, or another writer, marks a cluster that is kept too.
        return Idle(Idleness.EXPIRED if due <= now + 1 else Idleness.IDLE, since=since, expires_at=expires_at)
    if record and record.busy.startswith("unknown: "):
        return Idle(Idleness.UNKNOWN, record.busy.removeprefix("unknown: "))
    if record and record.busy:
        return Idle(Idleness.BUSY, record.busy)
    if since is not None and now > due + OVERDUE_AFTER:
        late = f"its extension should have marked it at {format_time(due)}, and may be hung, gone or too old"
        return Idle(Idleness.UNKNOWN, late)
    if since is not None:
        return Idle(Idleness.IDLE, since=since, expires_at=expires_at)
    if record and record.version == _FIRST_RELEASE and names.IDLE_SECONDS not in cluster.settings.own:
        return Idle(Idleness.UNKNOWN, "its extension is too old to read the Namespace's threshold")
    silent = "the extension has not reported yet" if has_extension(view, cluster) else "it runs no extension"
    return Idle(Idleness.UNKNOWN, silent)


def idle_json(idle: Idle, cluster: Cluster) -> dict[str, Any]:
    setting = cluster.idle
    return {
        "state": idle.state.value,
        "detail": idle.detail or None,
        "since": _time(idle.since),
        "limitSeconds": setting and setting.seconds,
        "action": setting and setting.action,
        "expiresAt": _time(idle.expires_at),
        "keepUntil": _time(setting.keep_until) if setting else None,
        "ended": idle.ended and idle.ended.as_json(),
    }


def idle_cell(idle: Idle, cluster: Cluster, now: float) -> str:
    setting = cluster.idle
    if idle.ended:
        return f"suspended {format_duration(now - idle.ended.time)} ago"
    if idle.state is not Idleness.IDLE or setting is None:
        return idle.state.value
    rested = "idle" if idle.since is None else f"idle {format_duration(now - idle.since)}"
    if idle.expires_at is None:
        return f"{rested}, kept"
    if _is_kept(idle, setting):
        return f"{rested}, kept until {_moment(idle.expires_at, now)}"
    return f"{rested} of {format_duration(setting.seconds)}, expires {_moment(idle.expires_at, now)}"


def idle_sentence(idle: Idle, cluster: Cluster, now: float) -> str:
    setting, name = cluster.idle, f"{cluster.name} -n {cluster.namespace}"
    if idle.ended or (idle.state is Idleness.SUSPENDED and idle.detail):
        what = f"It {ending_sentence(idle.ended, now)}" if idle.ended else f"{idle.detail}."
        return f"{what} To bring it back: scalegate resume {name}"
    if idle.state is Idleness.SUSPENDED:
        return "It is suspended, so no idle timer runs."
    if idle.state is Idleness.OFF or setting is None:
        return f"Idle termination is off: {idle.detail}."
    limit, fate = format_duration(setting.seconds), setting.fate
    if idle.state is Idleness.BUSY:
        return (
            f"It is not idle: {idle.detail}. "
            f"It will be {fate} after {limit} without work{_keeping(setting, now)}."
        )
    if idle.state is Idleness.UNKNOWN:
        return f"It counts as busy, since nobody can tell whether it is idle: {idle.detail}."
    if idle.state is Idleness.EXPIRED:
        return (
            f"It has been idle for over {limit}, and will be {fate} after the controller's grace period. "
            "If that does not happen, check that the controller runs with idleActions.enabled=true."
        )
    rested = (
        "It is marked idle"
        if idle.since is None
        else f"It has been idle for {format_duration(now - idle.since)}"
    )
    if idle.expires_at is None:
        return f"{rested}, but {names.KEEP_UNTIL} keeps it for good." if setting.keep_until else f"{rested}."
    left, due = format_duration(idle.expires_at - now), format_time(idle.expires_at)
    if idle.since is not None and not _is_kept(idle, setting):
        command = keep_command(cluster, setting, idle.since, idle.expires_at)
        advice = (
            f"To keep it past {due}: {command}"
            if command
            else f"Its Namespace lets nobody keep it past {due}."
        )
        return f"{rested}, and will be {fate} in about {left}. {advice}"
    limited = ", as long as its Namespace allows" if idle.expires_at < (setting.keep_until or 0) else ""
    return f"{rested}, and is kept until {due}{limited}. If it is still idle in {left}, it will be {fate}."


def ending_sentence(ended: Ended, now: float) -> str:
    """Without its subject."""
    when = f"{format_time(ended.time)}, {format_duration(now - ended.time)} ago"
    return f"was {ended.fate} for being idle at {when}. {ended.details}."


def _is_kept(idle: Idle, setting: IdleSetting) -> bool:
    return idle.since is None or (idle.expires_at or 0) > idle.since + setting.seconds


def _keeping(setting: IdleSetting, now: float) -> str:
    if setting.keep_until is None or setting.keep_until <= now:
        return ""
    if setting.max_keep is not None:
        return f", or after up to {format_duration(max(setting.max_keep, setting.seconds))} while it is kept"
    until = _time(setting.keep_until)
    return f", but not before {until}" if until else f", once {names.KEEP_UNTIL} is corrected"


def _time(moment: float | None) -> str | None:
    return None if moment is None or moment >= LATEST else format_time(moment)


def _moment(moment: float, now: float) -> str:
    """The time of day in UTC, with its date unless it comes soon."""
    text = format_time(moment)
    return f"{text[11:16]}Z" if moment - now < 12 * 3600 else f"{text[:16]}Z"
