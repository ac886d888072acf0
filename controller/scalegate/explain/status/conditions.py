"""What is the matter with a cluster as a whole, in the words of the controller's Events."""

from collections.abc import Iterator
from dataclasses import replace

from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.model.problem import Blocks, Problem
from scalegate.model.view import View
from scalegate.policy import notices
from scalegate.policy.assessment import ONE_LOOK, ClusterAssessment
from scalegate.policy.conditions import lasting_notices
from scalegate.policy.memory import Stopwatch
from scalegate.policy.notices import Notice

_AT_ONCE = replace(ONE_LOOK, disagree_after=0)


def unseen_quota(snapshot: Snapshot) -> list[str]:
    """The kinds that Kueue's arithmetic needs, and that the files or this user's rights leave out."""
    return sorted({*snapshot.lacking(QUEUE_KINDS), *(snapshot.hidden & {"Workload", "Cohort"})})


def conditions_of(view: View, assessed: ClusterAssessment, blind: bool, now: float) -> list[Notice]:
    if assessed.cluster.ignored:
        return []
    told = lasting_notices(view, assessed, Stopwatch({}, now), _AT_ONCE)
    # An Event names one problem of the set-up, and these are all. A queue that is out of sight is not absent.
    stopping = [Notice(notices.MISCONFIGURED, str(each)) for each in stopping_problems(assessed)]
    kept = [each for each in told if each.reason not in notices.OF_THE_SET_UP or not (stopping or blind)]
    return list({each.note: each for each in (*stopping, *kept)}.values())


def stopping_problems(assessed: ClusterAssessment) -> Iterator[Problem]:
    """A warning may be wrong, as pods that Kueue has admitted in spite of it show."""
    admitted = {each.group.name for each in assessed.groups if each.allocation.held}
    admitted |= {"" for each in assessed.member.workloads() if each.reserved_in}
    for each in assessed.problems:
        if each.stops_pods or (each.blocks in (Blocks.CLUSTER, Blocks.GROUP) and each.group not in admitted):
            yield each
