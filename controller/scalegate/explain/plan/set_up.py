"""What the problems and settings of a cluster mean for its plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from scalegate.contract import names
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.answer import Replicas
from scalegate.explain.plan.trial import Trial
from scalegate.explain.status.conditions import stopping_problems
from scalegate.model.problem import Blocks, Problem
from scalegate.policy.assessment import ONE_LOOK, ClusterAssessment
from scalegate.policy.gate_settings import gate_settings
from scalegate.policy.problems import problems_of
from scalegate.quota.ledger import Ledger

# These are about the spec as it is written. The plan works them out for the request.
_LEFT_TO_THE_PLAN = ("exceeds-quota", "wrong-flavor")


@dataclass(slots=True)
class SetUp:
    problems: tuple[Problem, ...]
    causes: Collection[str]  # those that may gate it
    may_start: bool = True
    stuck_at: Replicas = field(default_factory=dict)  # groups that a problem keeps from growing
    no_fallback: str = ""  # why nothing moves
    lacks_extension: bool = False  # which is mended so easily that the plan shows what it would do
    notes: list[str] = field(default_factory=list)


def set_ups_of(trial: Trial, subjects: Sequence[Subject]) -> list[SetUp]:
    assessed, empty = trial.assessed(subjects), Ledger(trial.view, empty=True)
    return [_set_up(trial, each, assessed[each.cluster.uid], empty) for each in subjects]


def _set_up(trial: Trial, subject: Subject, assessed: ClusterAssessment, empty: Ledger) -> SetUp:
    cluster = subject.cluster
    settings = gate_settings(trial.view, cluster, ONE_LOOK)
    problems = problems_of(trial.view, replace(cluster, ignored=False), empty)
    found = SetUp(problems, () if cluster.ignored else settings.causes)
    found.notes += [f"{each}." for each in settings.problems]
    if cluster.borrows_last:
        found.notes.append(
            f"This plan leaves {names.BORROWING}: last out. "
            "The real cluster fills its other groups before it borrows."
        )
    if cluster.ignored:
        found.no_fallback = f"Nothing is gated or falls back until {names.IGNORE} is removed."
    assessed, held = replace(assessed, problems=problems), trial.held(subject)
    for problem in stopping_problems(assessed):
        if problem.code not in _LEFT_TO_THE_PLAN:
            _block(found, problem, subject, held, has_pods=bool(assessed.member.pods))
    for problem in problems:
        if problem.code == "extension-missing":
            found.lacks_extension = True
        elif problem.blocks is Blocks.FALLBACK:
            found.no_fallback = found.no_fallback or f"{problem}."
    return found


def _block(found: SetUp, problem: Problem, subject: Subject, held: Replicas, has_pods: bool) -> None:
    found.notes.append(f"{problem}.")
    if problem.blocks is Blocks.CLUSTER and has_pods:  # those go on, and no other starts
        found.stuck_at = dict(held)
    elif problem.blocks is Blocks.CLUSTER:
        found.may_start = False
    elif problem.blocks is Blocks.AUTOSCALING:
        found.stuck_at = subject.replicas | found.stuck_at
    else:
        counted_by_kueue = subject.replicas if problem.code == "replicas-out-of-range" else held
        found.stuck_at[problem.group] = counted_by_kueue.get(problem.group, 0)
