"""Whether to end a cluster that is marked idle. Every doubt keeps it alive."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

from scalegate.contract import names
from scalegate.contract.idle import DELETE, IdleSetting
from scalegate.contract.settings import Source
from scalegate.contract.times import LATEST, format_duration, format_time
from scalegate.model.clusters import Cluster
from scalegate.model.endings import Ended, parse_ended
from scalegate.model.extension import expects_extension
from scalegate.model.quantity import format_amount, summed
from scalegate.model.view import View
from scalegate.model.workloads import Workload
from scalegate.policy import notices
from scalegate.policy.defaults import is_handed_over
from scalegate.policy.memory import Memory, Stopwatch, Timers
from scalegate.policy.notices import Notice

# The extension confirms on every loop, so one that has been silent for this long is hung or gone.
CONFIRMATION_LASTS = 15.0
# An extension that has not marked its cluster this long after expiry is hung, gone, or too old to know.
OVERDUE_AFTER = 60.0
UNCONFIRMED = "its extension has stopped confirming it, or the head's clock is behind"
_ADVISED_KEEP = 4 * 3600


class Ending(StrEnum):
    DELETE = "delete"
    SUSPEND = "suspend"
    UNMARK = "unmark"  # the cluster is suspended, and its marks must not be there when it comes back


@dataclass(frozen=True, slots=True)
class IdleDecision:
    cluster: Cluster
    ending: Ending | None = None
    # To deactivate. Kueue undoes `spec.suspend` on a cluster that it admitted.
    workload: Workload | None = None
    notice: Notice | None = None  # of a condition that lasts
    wake_at: float | None = None
    due_at: float | None = None  # from the warning on: when the cluster expires
    record: Ended | None = None  # to leave behind, where it is deleted or suspended


def decide_idle(view: View, cluster: Cluster, memory: Memory, now: float, timers: Timers) -> IdleDecision:
    stopwatch = Stopwatch(memory.idle_clocks, now)
    decision = _decide(view, cluster, stopwatch, timers)
    stopwatch.stop([cluster.uid])
    return replace(decision, wake_at=stopwatch.wake_at.get(cluster.uid))


def is_stopped(view: View, cluster: Cluster) -> bool:
    slices = view.slices_of(cluster)
    return cluster.suspended or (bool(slices) and not any(each.active for each in slices))


def objection(view: View, cluster: Cluster) -> str | None:
    """Why the idle mark cannot end this cluster, however long it stays."""
    if cluster.parent:
        return f"the cluster belongs to {cluster.parent.kind} {cluster.parent.name}"
    if cluster.idle is None:
        bad = next((each for each in cluster.bad_values if each.of_idle_setting), None)
        mend = f"correct {bad.field}" if bad else f"set {names.IDLE_SECONDS} to a valid value"
        return f"idle termination is off; {mend}"
    # Only an owner who opts in can know of another writer, so a Namespace's default does not trust one.
    opted_in = names.IDLE_SECONDS in cluster.settings.own
    if cluster.mark(names.AUTOSCALER) is not None or expects_extension(view, cluster) or not opted_in:
        record = cluster.autoscaler
        if record is None or record.uid != cluster.uid or record.expired_at is None:
            return "this cluster's own autoscaler has not confirmed it"
    return None


def confirmation_lapses_at(cluster: Cluster) -> float:
    """From then on the mark is a left-over, as of a head that came back without the extension."""
    confirmed_at = cluster.autoscaler.confirmed_at if cluster.autoscaler else None
    return math.inf if confirmed_at is None else confirmed_at + OVERDUE_AFTER


def keep_command(cluster: Cluster, setting: IdleSetting, idle_since: float, due_at: float) -> str | None:
    """What would keep the cluster past `due_at`. None where its Namespace allows no more."""
    limit = math.inf if setting.max_keep is None else setting.max_keep
    fixed = cluster.settings.enforced and cluster.settings.default(names.KEEP_UNTIL)
    if fixed or idle_since + limit <= due_at:
        return None
    span = format_duration(math.floor(min(_ADVISED_KEEP, limit)))
    return f"scalegate keep {cluster.name} -n {cluster.namespace} --for {span}"


def _decide(view: View, cluster: Cluster, stopwatch: Stopwatch, timers: Timers) -> IdleDecision:
    nothing = IdleDecision(cluster)
    if cluster.ignored or cluster.deleting or not (cluster.idle or cluster.idle_expired):
        return nothing
    if not is_handed_over(view, cluster):
        return nothing  # the next write mends that, and brings another decision
    doubt = objection(view, cluster) if cluster.idle_expired else None
    if cluster.settings.defaults and not view.namespace_named.one(cluster.namespace):
        doubt = f"its Namespace cannot be read; remove {names.DEFAULTS} to go by the cluster's own settings"
    if doubt or cluster.idle is None or cluster.parent:
        return _spared(cluster, doubt) if cluster.idle_expired else nothing
    if is_stopped(view, cluster):
        return IdleDecision(cluster, Ending.UNMARK) if cluster.idle_expired else nothing
    return _count_down(view, cluster, cluster.idle, stopwatch, timers)


def _count_down(
    view: View, cluster: Cluster, setting: IdleSetting, stopwatch: Stopwatch, timers: Timers
) -> IdleDecision:
    """Goes by our own reading of the settings: an older extension knows only the cluster's threshold."""
    uid, idle_since = cluster.uid, _idle_since(cluster, setting, stopwatch)
    if idle_since is None:
        return IdleDecision(cluster)
    due_at = setting.expires_at(idle_since)
    warning = min(timers.idle_warning, setting.seconds / 2)
    if due_at >= LATEST or not stopwatch.reached(uid, due_at - warning):
        if not cluster.idle_expired:
            return IdleDecision(cluster)
        kept = due_at > idle_since + setting.seconds
        return _spared(cluster, f"{names.KEEP_UNTIL} keeps it" if kept else "its threshold is longer now")
    if not cluster.idle_expired and stopwatch.reached(uid, due_at + OVERDUE_AFTER):
        return IdleDecision(cluster)
    if cluster.idle_expired and stopwatch.reached(uid, confirmation_lapses_at(cluster)):
        return _spared(cluster, UNCONFIRMED)
    if cluster.settings.defaults or _may_have_lost_defaults(view, cluster, due_at):
        # Somebody else may have just shortened the threshold. The owner still gets the whole warning.
        due_at = max(due_at, stopwatch.since(uid, ("warned", setting)) + warning)
    if not (stopwatch.reached(uid, due_at) and cluster.idle_expired):
        notice = _early_warning(cluster, setting, idle_since, due_at) if warning else None
        return IdleDecision(cluster, notice=notice, due_at=due_at if warning else None)
    return replace(_after_expiry(view, cluster, setting, stopwatch, timers), due_at=due_at)


def _may_have_lost_defaults(view: View, cluster: Cluster, due_at: float) -> bool:
    """It was marked long after it was due, as happens when a Namespace's last setting is taken off."""
    expired_at = cluster.autoscaler.expired_at if cluster.autoscaler else None
    late = expired_at is not None and expired_at > due_at + OVERDUE_AFTER
    return late and view.namespace_named.one(cluster.namespace) is not None


def _idle_since(cluster: Cluster, setting: IdleSetting, stopwatch: Stopwatch) -> float | None:
    record = cluster.autoscaler
    if record and record.uid == cluster.uid and record.idle_since is not None:
        return record.idle_since
    # A mark that comes with no time claims a whole threshold.
    return stopwatch.since(cluster.uid, "marked") - setting.seconds if cluster.idle_expired else None


def _after_expiry(
    view: View, cluster: Cluster, setting: IdleSetting, stopwatch: Stopwatch, timers: Timers
) -> IdleDecision:
    uid, record = cluster.uid, cluster.autoscaler
    # A new expiry between two looks starts a new grace, and so does another setting.
    waited = stopwatch.lasted(uid, ("expired", record and record.expired_at, setting), timers.idle_grace)
    old_enough = stopwatch.reached(uid, cluster.created + setting.seconds + 1)  # the stamp is rounded down
    confirmed = _is_confirmed(cluster, stopwatch, timers)
    waiting = IdleDecision(cluster, notice=_last_warning(cluster, setting, timers) if old_enough else None)
    if not (waited and old_enough and confirmed):
        return waiting
    ending = replace(
        waiting, ending=Ending(setting.action), record=_record(view, cluster, setting, stopwatch.now)
    )
    slices = view.slices_of(cluster)
    if setting.action == DELETE or not (slices or cluster.local_queue):
        return ending
    # With two live slices Kueue only finishes the deactivated one, and the cluster runs on.
    return replace(ending, workload=slices[0]) if len(slices) == 1 else waiting


def _is_confirmed(cluster: Cluster, stopwatch: Stopwatch, timers: Timers) -> bool:
    record = cluster.autoscaler
    if record is None:
        return True  # another writer set the mark; the objections have ruled out our extension
    if record.expired_at is None or record.confirmed_at is None:
        return False
    # Timed by our own clock as well, in case the head's runs ahead.
    silent = stopwatch.lasted(cluster.uid, ("confirmed", record.confirmed_at), CONFIRMATION_LASTS)
    recent = abs(stopwatch.now - record.confirmed_at) < CONFIRMATION_LASTS
    return record.confirmed_at - record.expired_at >= timers.idle_grace and recent and not silent


def _record(view: View, cluster: Cluster, setting: IdleSetting, now: float) -> Ended:
    workloads = view.slices_of(cluster)[-1:] or [each for _, each in view.pod_workloads_of(cluster)]
    quota: dict[str, dict[str, str]] = {}
    for (flavor, resource), amount in sorted(summed(each.usage() for each in workloads).items()):
        if amount:
            quota.setdefault(flavor, {})[resource] = format_amount(resource, amount)
    threshold = cluster.settings.get(names.IDLE_SECONDS)
    return Ended(
        uid=cluster.uid,
        action=setting.action,
        time=now,
        idle_since=cluster.autoscaler.idle_since if cluster.autoscaler else None,
        threshold=round(setting.seconds),
        source=threshold.source if threshold else Source.CLUSTER,
        workers={group.name: group.replicas for group in cluster.groups if group.replicas},
        quota=quota,
    )


def _spared(cluster: Cluster, reason: str | None) -> IdleDecision:
    note = f"{names.IDLE_EXPIRED} is ignored, because {reason}"
    return IdleDecision(cluster, notice=Notice(notices.IDLE_KEPT, note))


def _early_warning(cluster: Cluster, setting: IdleSetting, idle_since: float, due_at: float) -> Notice:
    command = keep_command(cluster, setting, idle_since, due_at)
    advice = f"To keep it: {command}" if command else "Its Namespace lets nobody keep it longer"
    return Notice(
        notices.IDLE_SOON,
        f"The cluster has been idle since {format_time(idle_since)}, and will be {setting.fate} after "
        f"{format_time(due_at)} unless work arrives. {advice}",
    )


def _last_warning(cluster: Cluster, setting: IdleSetting, timers: Timers) -> Notice:
    record = cluster.autoscaler
    since = f" since {format_time(record.idle_since)}" if record and record.idle_since else ""
    return Notice(
        notices.IDLE_EXPIRED,
        f"The cluster has been idle{since}, for longer than its threshold of "
        f"{format_duration(setting.seconds)}. "
        f"It will be {setting.fate} in {format_duration(timers.idle_grace)} unless work arrives",
    )


def outdated_marks(view: View, cluster: Cluster) -> list[str]:
    """What a suspension has left on a cluster that runs again, or on a copy of its manifest."""
    left = [name for name in (names.SUSPENDED, names.RESUME) if cluster.mark(name) is not None]
    if not left or cluster.parent:  # a parent's annotations come back
        return []
    slices, record = view.slices_of(cluster), parse_ended(cluster.mark(names.SUSPENDED))
    if not is_stopped(view, cluster):
        return left
    # A cluster that waits for quota again has `spec.suspend` too, but an active Workload.
    still_ours = record and record.uid == cluster.uid and not any(each.active for each in slices)
    return [name for name in left if name == names.SUSPENDED and not still_ours]
