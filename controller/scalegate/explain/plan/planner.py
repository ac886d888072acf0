"""What Kueue would admit of a request, what would be gated, and where the rest would go."""

from collections.abc import Collection, Sequence

from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.baseline import baseline
from scalegate.explain.plan.outcome import Plan
from scalegate.explain.plan.play import play_together
from scalegate.explain.plan.quota_changes import Setting
from scalegate.explain.plan.requests import Requests
from scalegate.explain.plan.trial import Trial
from scalegate.explain.wording import listed


def make_plan(
    snapshot: Snapshot,
    subjects: Sequence[Subject],
    target: Subject,
    requests: Requests,
    settings: Collection[Setting],
    now: float,
) -> Plan:
    trial = baseline(snapshot, subjects, target, settings, now)
    for other in subjects:
        if other is not target and other.cluster.uid in requests:
            trial.enter(other)
            play_together(trial, [other], requests)
    (plan,) = play_together(trial, [target], requests)
    if obstacle := obstacle_of(snapshot, trial, target):
        raise target.entry.error(f"Kueue cannot admit it: {obstacle}")
    return plan


def obstacle_of(snapshot: Snapshot, trial: Trial, subject: Subject) -> str:
    """Why Kueue would not even weigh what the cluster has asked for. Empty if it would."""
    if not (obstacles := trial.remarks[subject.cluster.uid].obstacles):
        return ""
    absent = [] if snapshot.live else snapshot.lacking(QUEUE_KINDS)
    more = f" (the input has no {listed(absent)}; pass them with -f too)" if absent else ""
    return f"{next(iter(obstacles))}{more}"
