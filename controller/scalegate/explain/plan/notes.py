"""The sentences about a planned cluster as a whole."""

from collections.abc import Iterator, Sequence

from scalegate.contract import names
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.answer import Hold
from scalegate.explain.plan.outcome import GroupPlan
from scalegate.explain.plan.set_up import SetUp
from scalegate.model.clusters import Mode
from scalegate.policy.splits import Split, format_replicas


def start_notes(set_up: SetUp, starts: bool, split: Split | None, head: Hold | None) -> Iterator[str]:
    replicas = format_replicas(split.replicas) if split else ""
    if split and starts:
        yield (
            f"Kueue refuses the replicas as they are written. Since {names.ON_REFUSAL} is fall-back, "
            f"the controller changes them to {replicas}, and the cluster starts."
        )
    elif head:
        yield f"Nothing runs, since the head pod cannot be created: {head.evidence}."
    elif not set_up.may_start:
        yield "Nothing runs until its set-up is mended."
    elif not starts:
        yield (
            "Kueue refuses the cluster as a whole, so nothing runs and nothing falls back. "
            "Lower its initial replicas, or raise the quota."
        )
        if split:
            automatic = split.counted.autoscaler_spec.enabled
            how = f" Set {names.ON_REFUSAL} to fall-back, and the controller writes those." * automatic
            yield f"It would be admitted with the replicas {replicas}.{how}"


def set_up_notes(subject: Subject, set_up: SetUp, starts: bool, plans: Sequence[GroupPlan]) -> Iterator[str]:
    yield from set_up.notes
    if subject.mode is Mode.NONE:
        yield "It has no queue-name label, so Kueue does not manage it and none of its quota applies."
    if subject.mode is Mode.FIXED:
        yield "It lacks the elastic-job annotation, so Kueue admits it only whole, and it cannot grow."
    for each in plans:
        if each.wanted > each.group.max_replicas:
            yield f"{each.group.name} stops at its maxReplicas of {each.group.max_replicas}."
    if set_up.no_fallback and starts and any(each.waiting for each in plans):
        yield set_up.no_fallback
    if set_up.lacks_extension and any(each.moved for each in plans):
        yield "Falling back needs the autoscaler extension; add it with scalegate enable."
