"""Whether to end a cluster that is marked idle. Every doubt keeps it alive."""

from dataclasses import dataclass
from enum import StrEnum

from scalegate.contract import names
from scalegate.contract.idle import DELETE, IdleSetting
from scalegate.contract.times import format_duration, format_time
from scalegate.model.clusters import Cluster
from scalegate.model.view import View
from scalegate.model.workloads import Workload
from scalegate.policy import notices
from scalegate.policy.memory import Memory, Stopwatch, Timers
from scalegate.policy.notices import Notice

# The extension confirms on every loop, so one that has been silent for this long is hung or gone.
CONFIRMATION_LASTS = 15.0


class Ending(StrEnum):
    DELETE = "delete"
    SUSPEND = "suspend"
    UNMARK = "unmark"  # the cluster is suspended, and its marks must not be there when it comes back


@dataclass(frozen=True, slots=True)
class IdleDecision:
    cluster: Cluster
    ending: Ending | None = None
    workload: Workload | None = (
        None  # to deactivate; Kueue undoes `spec.suspend` on a cluster that it admitted
    )
    notice: Notice | None = None  # of a condition that lasts
    wake_at: float | None = None


def decide_idle(view: View, cluster: Cluster, memory: Memory, now: float, timers: Timers) -> IdleDecision:
    stopwatch = Stopwatch(memory.idle_clocks, now)
    ending, workload, notice = _decide(view, cluster, stopwatch, timers)
    stopwatch.stop([cluster.uid])
    return IdleDecision(cluster, ending, workload, notice, stopwatch.wake_at.get(cluster.uid))


def _decide(
    view: View, cluster: Cluster, stopwatch: Stopwatch, timers: Timers
) -> tuple[Ending | None, Workload | None, Notice | None]:
    setting = cluster.idle
    if not cluster.idle_expired or cluster.ignored or cluster.deleting:
        return None, None, None
    objection = _objection(cluster)
    if objection or setting is None:
        return None, None, Notice(notices.IDLE_KEPT, f"{names.IDLE_EXPIRED} ends nothing here: {objection}")
    slices = view.slices_of(cluster)
    if cluster.suspended or (slices and not any(each.active for each in slices)):
        return Ending.UNMARK, None, None

    uid, record = cluster.uid, cluster.autoscaler
    # A new expiry between two looks starts a new grace, and so does another setting.
    waited = stopwatch.lasted(uid, ("expired", record and record.expired_at, setting), timers.idle_grace)
    old_enough = stopwatch.reached(uid, cluster.created + setting.seconds + 1)  # the stamp is rounded down
    confirmed = _is_confirmed(cluster, stopwatch, timers)
    notice = _warning(cluster, setting, timers) if old_enough else None
    if not (waited and old_enough and confirmed):
        return None, None, notice
    if setting.action == DELETE:
        return Ending.DELETE, None, notice
    if not slices and not cluster.local_queue:
        return Ending.SUSPEND, None, notice
    # With two live slices Kueue only finishes the deactivated one, and the cluster runs on.
    return (Ending.SUSPEND, slices[0], notice) if len(slices) == 1 else (None, None, notice)


def _objection(cluster: Cluster) -> str | None:
    if cluster.idle is None:
        return f"idle termination is off; set {names.IDLE_SECONDS} to a valid value"
    if cluster.parent:
        return f"the cluster belongs to {cluster.parent.kind} {cluster.parent.name}"
    if cluster.mark(names.AUTOSCALER) is not None or cluster.runs_extension:
        record = cluster.autoscaler
        if record is None or record.uid != cluster.uid or record.expired_at is None:
            return "this cluster's own autoscaler has not confirmed it"
    return None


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


def _warning(cluster: Cluster, setting: IdleSetting, timers: Timers) -> Notice:
    record = cluster.autoscaler
    since = f" since {format_time(record.idle_since)}" if record and record.idle_since else ""
    fate = "deleted" if setting.action == DELETE else "suspended"
    return Notice(
        notices.IDLE_EXPIRED,
        f"The cluster has been idle{since}, for longer than its limit of {format_duration(setting.seconds)}. "
        f"It will be {fate} in {format_duration(timers.idle_grace)} unless work arrives",
    )
