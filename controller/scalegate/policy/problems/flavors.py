"""Problems between one pod set and the flavors of its ClusterQueue."""

from collections.abc import Iterator, Mapping

from scalegate.model.clusters import Cluster, Mode
from scalegate.model.problem import Blocks, Level, Problem
from scalegate.model.queues import ClusterQueue, Quota
from scalegate.model.view import View
from scalegate.model.wording import listed
from scalegate.model.workloads import PodSet
from scalegate.quota.assign import Ask, Request
from scalegate.quota.cost import costs_by_release, pod_cost
from scalegate.quota.flavors import is_eligible
from scalegate.quota.ledger import Ledger, Rank


def flavor_problems(
    empty: Ledger, queue: ClusterQueue, cluster: Cluster, pod_set: PodSet
) -> Iterator[Problem]:
    view, name, subject = empty.view, pod_set.name, f"ClusterQueue {queue.name}"
    group = next((each.name for each in cluster.groups if each.pod_set == name), "")
    what = f"group {group}" if group else f"the {name}"
    cost = pod_cost(view, cluster.namespace, pod_set.shape, as_pod=cluster.mode is Mode.POD)
    if cluster.mode is not Mode.POD:
        yield from _limit_or_default(view, cluster, pod_set, what, group)
    request = Request(empty, queue, Rank(0, 0), [Ask(name, pod_set.shape, cost)])
    if request.without_flavor():
        whole = (
            ", which blocks the whole cluster even at zero replicas" if group and cluster.local_queue else ""
        )
        flavors = listed(flavor for each in queue.resource_groups for flavor in each.flavors)
        sentence = f"No flavor of {subject} accepts {what}{whole}"
        remedy = f"match its nodeSelector, affinity and tolerations to one of {flavors}"
        blocks = Blocks.GROUP if group and not whole else Blocks.CLUSTER
        yield Problem("no-eligible-flavor", subject, sentence, remedy, blocks=blocks, group=group)
        return
    uncovered = [resource for resource, amount in cost.items() if amount and not queue.covers(resource)]
    if uncovered and not (view.config and view.config.quota_check == "IgnoreUndeclared"):
        unless = "" if view.config else "; if Kueue's configuration excludes it, pass --kueue-config"
        yield Problem(
            "uncovered-resource",
            subject,
            f"{subject} has no quota for {listed(uncovered)}, which {what} requests",
            f"add it to coveredResources{unless}",
            Level.ERROR if view.config else Level.WARNING,
            Blocks.GROUP if group and not (pod_set.count and cluster.local_queue) else Blocks.CLUSTER,
            group,
        )
    admitted = next((each for each in reversed(view.slices_of(cluster)) if each.reserved_in), None)
    held = {name: each.flavors for name, each in admitted.holdings.items()} if admitted else {}
    if group and cluster.mode is Mode.ELASTIC and (name in held or not pod_set.count):
        first = held.get(name) or request.assign({name: 0}).flavors.get(name, {})
        yield from _sticking(empty, queue, Ask(name, pod_set.shape, cost, flavors=first), group, held)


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
        shortages = Request(empty, queue, Rank(0, 0), [ask]).assign({ask.name: 1}).shortages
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
