"""Problems between a cluster's pod sets and the flavors and quota of their ClusterQueue."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from scalegate.contract import names
from scalegate.model.clusters import Cluster, Mode
from scalegate.model.problem import Blocks, Level, Problem
from scalegate.model.quantity import format_amount
from scalegate.model.queues import ClusterQueue, Quota
from scalegate.model.view import View
from scalegate.model.wording import listed
from scalegate.model.workloads import PodSet
from scalegate.quota.assign import Ask, Request
from scalegate.quota.cost import costs_by_release, pod_cost
from scalegate.quota.flavors import is_eligible
from scalegate.quota.ledger import Ledger, Rank
from scalegate.quota.pod_sets import HEAD

_ANY_RANK = Rank(0, 0)  # an empty ledger has nobody to preempt


def flavor_problems(
    empty: Ledger, queue: ClusterQueue, cluster: Cluster, sets: Sequence[PodSet]
) -> Iterator[Problem]:
    """`sets` are the pod sets of the cluster that go to this queue."""
    view, as_pod = empty.view, cluster.mode is Mode.POD
    groups = {group.pod_set: group.name for group in cluster.groups}
    admitted = next((each for each in reversed(view.slices_of(cluster)) if each.reserved_in), None)
    held = {name: each.flavors for name, each in admitted.holdings.items()} if admitted else {}
    asks, placeable = [], True
    for pod_set in sets:
        name, group = pod_set.name, groups.get(pod_set.name, "")
        ask = Ask(name, pod_set.shape, pod_cost(view, cluster.namespace, pod_set.shape, as_pod=as_pod))
        asks.append(ask)
        if not as_pod:
            yield from _limit_or_default(
                view, cluster, pod_set, f"group {group}" if group else f"the {name}", group
            )
        choices = _choices(view, queue, ask)
        if not all(choices):
            placeable = False
            yield _no_flavor(queue, cluster, name, group)
            continue
        yield from _uncovered(view, queue, ask, group, bool(pod_set.count and cluster.local_queue))
        if group and cluster.mode is Mode.ELASTIC:
            if name in held:
                yield from _sticking(empty, queue, replace(ask, flavors=held[name]), group, held)
            elif not pod_set.count and any(len(each) > 1 for each in choices):
                first = Request(empty, queue, _ANY_RANK, [ask]).assign({name: 0}).flavors.get(name, {})
                yield from _sticking(empty, queue, replace(ask, flavors=first), group, held)
    if placeable and not admitted:
        # In pod mode the head starts by itself, and workers that do not fit wait.
        counts = {each.name: each.count for each in sets if not as_pod or each.name == HEAD}
        yield from _too_large(empty, queue, cluster, [ask for ask in asks if ask.name in counts], counts)


def _choices(view: View, queue: ClusterQueue, ask: Ask) -> list[list[str]]:
    """The flavors that accept the pods, for each resource group that they need."""
    return [
        [
            name
            for name in each.flavors
            if (found := view.flavor_named.one(name)) and is_eligible(ask.shape, found)
        ]
        for each in queue.resource_groups
        if "pods" in each.resources or not each.resources.isdisjoint(ask.cost)
    ]


def _no_flavor(queue: ClusterQueue, cluster: Cluster, name: str, group: str) -> Problem:
    subject, what = f"ClusterQueue {queue.name}", f"group {group}" if group else f"the {name}"
    whole = ", which blocks the whole cluster even at zero replicas" if group and cluster.local_queue else ""
    flavors = listed(flavor for each in queue.resource_groups for flavor in each.flavors)
    remedy = f"match its nodeSelector, affinity and tolerations to one of {flavors}"
    blocks = Blocks.GROUP if group and not whole else Blocks.CLUSTER
    sentence = f"No flavor of {subject} accepts {what}{whole}"
    return Problem("no-eligible-flavor", subject, sentence, remedy, blocks=blocks, group=group)


def _uncovered(view: View, queue: ClusterQueue, ask: Ask, group: str, at_start: bool) -> Iterator[Problem]:
    uncovered = [resource for resource, amount in ask.cost.items() if amount and not queue.covers(resource)]
    if uncovered and not (view.config and view.config.quota_check == "IgnoreUndeclared"):
        subject, what = f"ClusterQueue {queue.name}", f"group {group}" if group else f"the {ask.name}"
        unless = "" if view.config else "; if Kueue's configuration excludes it, pass --kueue-config"
        yield Problem(
            "uncovered-resource",
            subject,
            f"{subject} has no quota for {listed(uncovered)}, which {what} requests",
            f"add it to coveredResources{unless}",
            Level.ERROR if view.config else Level.WARNING,
            Blocks.GROUP if group and not at_start else Blocks.CLUSTER,
            group,
        )


def _too_large(
    empty: Ledger, queue: ClusterQueue, cluster: Cluster, asks: list[Ask], counts: dict[str, int]
) -> Iterator[Problem]:
    request = Request(empty, queue, _ANY_RANK, asks)
    if shortages := request.assign(counts).shortages:
        least = counts | {g.pod_set: g.min_replicas * g.hosts for g in cluster.groups if g.pod_set in counts}
        shrinks = cluster.mode is Mode.ELASTIC and request.assign(least).fits
        if shrinks and (found := cluster.settings.get(names.ON_REFUSAL)) and found.value == "fall-back":
            return  # the controller lowers them
        short = shortages[0]
        needed, room = (format_amount(short.resource, each) for each in (short.needed, short.room))
        yield Problem(
            "exceeds-quota",
            f"ClusterQueue {queue.name}",
            f"Kueue can never admit it: it needs {needed} {short.resource} of flavor {short.flavor}, and "
            f"ClusterQueue {queue.name} can get at most {room}, even when nothing else runs",
            "lower replicas, which the autoscaler raises later, or raise the quota"
            if shrinks
            else "raise the quota, or ask for less",
            blocks=Blocks.CLUSTER,
        )


def _limit_or_default(
    view: View, cluster: Cluster, pod_set: PodSet, what: str, group: str
) -> Iterator[Problem]:
    older, newer = costs_by_release(view, cluster.namespace, pod_set.shape)
    if differing := [resource for resource, amount in newer.items() if amount != older.get(resource)]:
        yield Problem(
            "limit-or-default",
            what.removeprefix("the "),
            f"A container of {what} has a limit but no request for {listed(differing)}. Kueue before "
            "0.18.7 and 0.19.3 charges the LimitRange's default for it, and later releases charge the limit",
            "set its requests, so that the quota is what the pods use",
            Level.WARNING,
            group=group,
        )


def _sticking(
    empty: Ledger, queue: ClusterQueue, ask: Ask, group: str, held: Mapping[str, Mapping[str, str]]
) -> Iterator[Problem]:
    """A pod set admitted with no pods gets the first flavor that accepts it, and keeps that one."""
    stuck = set(ask.flavors.values())
    rivals = [
        name
        for each in queue.resource_groups
        if stuck.intersection(each.flavors)
        for name in each.flavors
        if name not in stuck
        if all(queue.quotas.get((name, r), Quota()).nominal for r in each.resources if ask.cost.get(r))
    ]
    if ask.name in held:
        # Kueue has written the flavor's labels into the template, so only the outcome shows the mistake.
        others = [set(flavors.values()) for name, flavors in held.items() if name != ask.name]
        rivals = [name for name in rivals if stuck in others and not any(name in each for each in others)]
    else:
        flavors = filter(None, map(empty.view.flavor_named.one, rivals))
        rivals = [flavor.name for flavor in flavors if is_eligible(ask.shape, flavor)]
    if rivals:
        shortages = Request(empty, queue, _ANY_RANK, [ask]).assign({ask.name: 1}).shortages
        never = f", which has too little {shortages[0].resource} for even one pod" if shortages else ""
        start = (
            f"Kueue keeps group {group} on"
            if ask.name in held
            else f"Starting at zero replicas ties group {group} to"
        )
        yield Problem(
            "wrong-flavor",
            f"group {group}",
            f"{start} flavor {listed(sorted(stuck))}{never}; it will never use {listed(rivals)}",
            "give the group a nodeSelector that only the right flavor matches"
            + (", and create the cluster again" if ask.name in held else ""),
            Level.ERROR if shortages else Level.WARNING,
            Blocks.GROUP if shortages else None,
            group,
        )
