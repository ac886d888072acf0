"""What Kueue would admit of a request, what would be gated, and where the rest would go."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from scalegate.contract import names
from scalegate.contract.fallback import ACCELERATORS, preference
from scalegate.contract.fields import MAX_INT32, dig, shown
from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Entry, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.baseline import baseline
from scalegate.explain.plan.quota_changes import Setting
from scalegate.explain.plan.trial import Answer, Replicas, Trial
from scalegate.explain.wording import listed
from scalegate.manifests.ray_objects import CLUSTER_SPEC
from scalegate.model.clusters import Group, Mode
from scalegate.model.quantity import format_amount
from scalegate.model.ray_resources import demand_of, worth
from scalegate.model.view import View
from scalegate.quota.assign import Shortage

Requests = dict[str, Replicas]  # by the UID of a cluster


@dataclass(slots=True, kw_only=True)
class GroupPlan:
    """Counts are replicas in all, running ones included."""

    group: Group
    queue: str
    running: int
    wanted: int
    admitted: int  # of the request as given, after trimming
    final: int  # once the rest has fallen back
    gated: bool
    shortages: tuple[Shortage, ...]
    flavors: list[str] = field(default_factory=list)
    moved: Replicas = field(default_factory=dict)  # what other groups add in its place, in their replicas
    waiting: int = 0  # that no group can take

    def to_json(self) -> dict[str, Any]:
        return {
            "priority": self.group.priority,
            "clusterQueue": self.queue or None,
            "flavors": self.flavors,
            "running": self.running,
            "wanted": self.wanted,
            "admitted": self.admitted,
            "afterFallback": self.final,
            "gated": self.gated,
            "fallsBackTo": self.moved,
            "waiting": self.waiting,
            "shortages": [shortage_json(each) for each in self.shortages],
        }


@dataclass(frozen=True, slots=True)
class Plan:
    subject: Subject
    starts: bool
    groups: list[GroupPlan]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            **self.subject.reference(),
            "mode": self.subject.mode.value,
            "starts": self.starts,
            "groups": {each.group.name: each.to_json() for each in self.groups},
            "notes": self.notes,
        }


def shortage_json(shortage: Shortage) -> dict[str, str]:
    amounts = {"needed": shortage.needed, "room": shortage.room, "short": shortage.needed - shortage.room}
    named = {key: format_amount(shortage.resource, amount) for key, amount in amounts.items()}
    return {"flavor": shortage.flavor, "resource": shortage.resource, **named}


def parse_requests(texts: Sequence[str], subjects: Sequence[Subject], target: Subject) -> Requests:
    """GROUP=N, or CLUSTER/GROUP=N for a neighbour that grows first. +N is so many more than now."""
    requests: Requests = {}
    for text in (each for given in texts for each in given.split(",")):
        match = re.fullmatch(r"\s*(?:(.+)/)?(.+?)\s*=\s*(\+?[0-9]{1,10})\s*", text)
        if not match or int(match[3]) > MAX_INT32:
            raise UserError(f"--replicas {shown(text)}: write GROUP=N with a whole number, as in reserved=4")
        owner = match[1] or target.entry.name
        known = [s for s in subjects if owner in (s.entry.name, f"{s.entry.namespace}/{s.entry.name}")]
        if target not in known and len(known) != 1:
            choices = listed(f"{each.entry.namespace}/{each.entry.name}" for each in known or subjects)
            raise UserError(f"--replicas {shown(text)}: the cluster must be one of {choices}")
        subject = target if target in known else known[0]
        if match[2] not in (groups := subject.replicas):
            has = f"its groups are {listed(groups)}" if groups else "it has none"
            raise UserError(
                f"--replicas {shown(text)}: {subject.entry.title} has no such worker group; {has}"
            )
        base = groups[match[2]] if match[3].startswith("+") else 0
        requests.setdefault(subject.cluster.uid, {})[match[2]] = base + int(match[3])
    return requests


def queues_of(view: View, subject: Subject) -> set[str]:
    local = {subject.local_queue} if subject.local_queue else subject.pod_queues
    behind = (view.queue_behind((subject.cluster.namespace, name)) for name in local)
    return {queue.name for queue in behind if queue}


def spoils_plan(entry: Entry, view: View, subject: Subject) -> bool:
    """Whether the answer could be wrong without this object."""
    namespace = subject.cluster.namespace
    if entry.kind == "ClusterQueue":
        shares = dig(entry.obj, "spec", "cohortName") or dig(entry.obj, "spec", "cohort")
        return bool(shares) or any(each.namespace == namespace for each in view.feeding[entry.name])
    if entry.kind in ("LocalQueue", "LimitRange"):
        return entry.namespace == namespace
    return entry.kind not in (*CLUSTER_SPEC, "Pod", "Job", "ConfigMap")


def make_plan(
    snapshot: Snapshot,
    subjects: Sequence[Subject],
    target: Subject,
    requests: Requests,
    settings: Collection[Setting],
    now: float,
) -> Plan:
    trial = baseline(snapshot, subjects, target, settings, now)
    own = requests.get(target.cluster.uid, {})
    for other in subjects:
        if other is not target and other.cluster.uid in requests:
            trial.enter(other)
            _play(trial, other, requests[other.cluster.uid])
    trial.notes.clear()
    trial.obstacles.clear()
    starts, groups = _play(trial, target, own)
    if trial.obstacles:
        absent = [] if snapshot.live else snapshot.lacking(QUEUE_KINDS)
        more = f" (the input has no {listed(absent)}; pass them with -f too)" if absent else ""
        raise target.entry.error(f"Kueue cannot admit it: {next(iter(trial.obstacles))}{more}")
    return Plan(target, starts, groups, [*trial.notes, *_caveats(target, groups, starts)])


def _play(trial: Trial, subject: Subject, request: Replicas) -> tuple[bool, list[GroupPlan]]:
    groups, start = subject.cluster.groups, subject.replicas
    wanted = {
        g.name: max(g.min_replicas, request.get(g.name, min(g.replicas, g.max_replicas))) for g in groups
    }
    asked = {g.name: min(wanted[g.name], g.max_replicas) for g in groups}
    starts = True
    if not any(each.reserved_in for each in trial.member(subject).workloads()):
        # The first admission fixes the flavors, also those of groups that start with no replicas.
        starts = trial.ask(subject, {name: min(start[name], asked[name]) for name in asked}).starts
    running = trial.held(subject)
    answer = trial.ask(subject, asked)
    if not starts and subject.mode is Mode.POD:
        answer = Answer(dict.fromkeys(asked, 0), answer.shortages)
    plans = {
        group.name: GroupPlan(
            group=group,
            queue=_queue_name(trial.view, subject, group),
            running=running[group.name] if _queue_name(trial.view, subject, group) else group.replicas,
            wanted=wanted[group.name],
            admitted=answer.admitted[group.name],
            final=answer.admitted[group.name] if starts else 0,
            gated=answer.admitted[group.name] < asked[group.name],
            shortages=answer.shortages.get(group.name, ()),
        )
        for group in groups
    }
    for plan in sorted(plans.values(), key=lambda each: -each.group.priority):
        plan.waiting = plan.wanted - (plan.admitted if starts else 0)
        # Replicas that only minReplicas asks for carry no work, so nothing moves in their place.
        idle = 0 if plan.group.name in request else max(0, plan.group.min_replicas - plan.admitted)
        if starts and plan.waiting > idle and subject.cluster.autoscaler_spec.enabled:
            plan.waiting = idle + _fall_back(trial, subject, plans, plan, plan.waiting - idle)
    member = trial.member(subject)
    for name, plan in plans.items():
        holdings = [each.holdings.get("main") for each in member.by_group.get(name, ())]
        holdings += [member.admitted.holdings.get(plan.group.pod_set)] if member.admitted else []
        plan.flavors = sorted({flavor for each in holdings if each for flavor in each.flavors.values()})
    return starts, list(plans.values())


def _queue_name(view: View, subject: Subject, group: Group) -> str:
    queue = view.queue_behind((subject.cluster.namespace, subject.local_queue or group.local_queue))
    return queue.name if queue else ""


def _fall_back(
    trial: Trial, subject: Subject, plans: dict[str, GroupPlan], source: GroupPlan, replicas: int
) -> int:
    """Offers the demand to the other groups in the extension's order. Returns the replicas left over."""
    sizes = {name: dict(each.group.offers) for name, each in plans.items()}
    demand, left = demand_of(sizes[source.group.name]), Fraction(replicas)
    for name in sorted(
        plans, key=lambda n: preference(sizes[n], demand, plans[n].group.priority), reverse=True
    ):
        plan, each_holds = plans[name], worth(sizes[name], demand)
        if (
            left <= 0
            or plan is source
            or plan.gated
            or not each_holds
            or subject.raw_group(name).get("suspend")
        ):
            continue
        asked = min(plan.group.max_replicas, plan.final + math.ceil(left / each_holds))
        answer = trial.ask(subject, {key: each.final for key, each in plans.items()} | {name: asked})
        if added := answer.admitted[name] - plan.final:
            source.moved[name] = added
            if special := sizes[source.group.name].keys() - sizes[name].keys() - {"CPU", *ACCELERATORS}:
                note = f"Work that asks for {listed(sorted(special))} cannot move to {name}, which has none."
                trial.notes[note] = None
        left -= added * each_holds
        plan.final += added
        plan.gated, plan.shortages = plan.final < asked, answer.shortages.get(name, ())
    return max(0, math.ceil(left))


def _caveats(subject: Subject, groups: list[GroupPlan], starts: bool) -> Iterator[str]:
    if not starts:
        yield (
            "Kueue refuses the cluster as a whole, so nothing runs and nothing falls back. "
            "Lower its initial replicas, or raise the quota."
        )
    if subject.mode is Mode.NONE:
        yield "It has no queue-name label, so Kueue does not manage it and no quota applies."
    if subject.mode is Mode.FIXED:
        yield "It lacks the elastic-job annotation, so Kueue admits it only whole, and it cannot grow."
    for each in groups:
        if each.wanted > each.group.max_replicas:
            yield f"{each.group.name} stops at its maxReplicas of {each.group.max_replicas}."
    if any(each.moved for each in groups):
        if subject.cluster.ignored:
            yield f"Nothing falls back until {names.IGNORE} is removed."
        elif not subject.cluster.runs_extension:
            yield "Falling back needs the autoscaler extension; add it with scalegate enable."
