"""Checks of how a Ray object meets Kueue: its labels, its queues and its flavors."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from scalegate.contract.fields import worker_groups
from scalegate.explain.findings import Finding, error, warning
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.pod_sets import HEAD, pod_sets
from scalegate.explain.subjects import DEFAULT_QUEUE, Mode, Subject
from scalegate.explain.wording import listed
from scalegate.model.parsing import ELASTIC_ANNOTATION, QUEUE_LABEL
from scalegate.model.queues import ClusterQueue, Quota
from scalegate.model.versions import Version
from scalegate.model.view import View
from scalegate.model.workloads import PodSet
from scalegate.policy.scope import Member
from scalegate.policy.verdict import queue_problem
from scalegate.quota.assign import Ask, Request
from scalegate.quota.cost import pod_cost
from scalegate.quota.flavors import is_eligible
from scalegate.quota.ledger import Ledger, Rank

_MOST_POD_SETS = {(0, 17): 8, (0, 18): 10, (0, 19): 18}


def check_labels(snapshot: Snapshot, subject: Subject, kueue: Version | None) -> Iterator[Finding]:
    cluster = subject.cluster
    has_default = snapshot.get("LocalQueue", cluster.namespace, DEFAULT_QUEUE)
    if (
        subject.pod_queues
        and has_default
        and subject.local_queue in ("", DEFAULT_QUEUE)
        and not subject.elastic
    ):
        yield (error if subject.local_queue else warning)(
            "default-queue",
            f"LocalQueue {DEFAULT_QUEUE} makes Kueue label every new {subject.entry.kind} in the namespace, "
            "and so ignore the queue on its pods: that defeats pod mode",
            f"rename that LocalQueue, or use elastic mode ({ELASTIC_ANNOTATION}=true)",
        )
    elif subject.mode is Mode.FIXED and subject.head.autoscales:
        problem = "It autoscales in a queue without being elastic, which Kueue's webhook refuses"
        yield error("elastic-missing", problem, f'annotate it {ELASTIC_ANNOTATION}: "true"')
    # Idle termination is of use without Kueue.
    if subject.mode is Mode.NONE and (subject.elastic or not cluster.idle):
        yield (error if subject.elastic else warning)(
            "queue-label-missing",
            "It is in no queue, so Kueue refuses nothing and no group is ever gated",
            f'label it {QUEUE_LABEL}: QUEUE, and annotate it {ELASTIC_ANNOTATION}: "true"',
        )
    if subject.mode is Mode.POD and (bare := [each.name for each in cluster.groups if not each.local_queue]):
        problem = f"The pods of {listed(bare)} are in no queue, so they take no quota and are never gated"
        yield warning("queue-label-missing", problem, f"label their templates {QUEUE_LABEL}: QUEUE")
    if subject.local_queue:
        yield from _size(subject, kueue)
        yield from _start_params(subject)


def _start_params(subject: Subject) -> Iterator[Finding]:
    bare = [group["groupName"] for group in worker_groups(subject.raw) if group.get("rayStartParams") is None]
    if bare and not subject.meta.given_uid:
        yield warning(
            "start-params-missing",
            f"Without rayStartParams on {listed(bare)}, Kueue 0.19 writes a null that KubeRay 1.8 refuses",
            "add rayStartParams: {} to each worker group",
        )


def _size(subject: Subject, kueue: Version | None) -> Iterator[Finding]:
    groups = subject.cluster.groups
    if any(group.pod_set == HEAD for group in groups):
        yield error("invalid-value", "Kueue refuses a worker group named head", "rename the group")
    others = len(pod_sets(subject, subject.replicas)) - len(groups)
    limits = {version: most - others for version, most in _MOST_POD_SETS.items()}
    most = limits.get(kueue or max(limits), max(limits.values()))
    mend = "merge groups, or use pod mode, which has no such limit"
    if len(groups) > most:
        yield error("too-many-groups", f"It has {len(groups)} worker groups, and Kueue takes {most}", mend)
    elif not kueue and (old := [version for version, limit in limits.items() if len(groups) > limit]):
        problem = (
            f"It has {len(groups)} worker groups, and Kueue 0.{max(old)[1]} takes only {limits[max(old)]}"
        )
        yield warning("too-many-groups", problem, f"use a later Kueue, {mend}")


def emptied(snapshot: Snapshot) -> Ledger:
    """The quota as if nothing ran: a fault in the set-up does not come and go with the load."""
    view = snapshot.view()
    for workload in list(view.workloads):
        view.put("Workload", workload.uid, None)
    for queue in list(view.queues):
        view.put("ClusterQueue", queue.name, replace(queue, reserved={}))
    return Ledger(view)


def check_queues(
    view: View, empty: Ledger, subject: Subject, unreadable: Collection[tuple[str, str]], with_flavors: bool
) -> Iterator[Finding]:
    """`unreadable` has the kind and name of objects that exist, and are not in the view."""
    cluster = subject.cluster
    local = {HEAD: subject.head.labels.get(QUEUE_LABEL, "")} | {
        g.pod_set: g.local_queue for g in cluster.groups
    }
    admitted = Member.of(view, cluster).admitted
    held = {name: each.flavors for name, each in admitted.holdings.items()} if admitted else {}
    for pod_set in pod_sets(subject, subject.replicas):
        key = cluster.namespace, subject.local_queue or local.get(pod_set.name, "")
        queue = empty.view.queue_behind(key)
        behind = view.local_queue_named.one(key)
        if ("LocalQueue", key[1]) in unreadable or (
            behind and ("ClusterQueue", behind.cluster_queue) in unreadable
        ):
            continue
        if key[1] and (text := queue_problem(view, key)):
            problem, _, mend = text.rpartition("; ")
            yield error("queue-unavailable", problem or text, mend if problem else "mend what Kueue names")
        elif queue:
            yield from _flavors(empty, queue, subject, pod_set, held) if with_flavors else ()
            if queue.policies.strategy == "StrictFIFO" and len(cluster.groups) > 1:
                yield warning(
                    "strict-fifo",
                    f"ClusterQueue {queue.name} is StrictFIFO: one refused Workload, anybody's, blocks all "
                    "behind it, and a fallback with them",
                    "set its queueingStrategy to BestEffortFIFO",
                )


def _flavors(
    empty: Ledger,
    queue: ClusterQueue,
    subject: Subject,
    pod_set: PodSet,
    held: Mapping[str, Mapping[str, str]],
) -> Iterator[Finding]:
    view, name = empty.view, pod_set.name
    group = next((each for each in subject.cluster.groups if each.pod_set == name), None)
    what = f"group {group.name}" if group else f"the {name}"
    cost = pod_cost(view, subject.cluster.namespace, pod_set.shape, as_pod=subject.mode is Mode.POD)
    request = Request(empty, queue, Rank(0, 0), [Ask(name, pod_set.shape, cost)])
    if request.without_flavor():
        blocks = (
            ", which blocks the whole cluster even at zero replicas" if group and subject.local_queue else ""
        )
        flavors = listed(flavor for each in queue.resource_groups for flavor in each.flavors)
        yield error(
            "no-eligible-flavor",
            f"No flavor of ClusterQueue {queue.name} accepts {what}{blocks}",
            f"match its nodeSelector, affinity and tolerations to one of {flavors}",
        )
        return
    uncovered = [resource for resource, amount in cost.items() if amount and not queue.covers(resource)]
    if uncovered and not (view.config and view.config.quota_check == "IgnoreUndeclared"):
        unless = "" if view.config else "; if Kueue's configuration excludes it, pass --kueue-config"
        yield (error if view.config else warning)(
            "uncovered-resource",
            f"ClusterQueue {queue.name} has no quota for {listed(uncovered)}, which {what} requests",
            f"add it to coveredResources{unless}",
        )
    if group and subject.mode is Mode.ELASTIC and (name in held or not pod_set.count):
        first = held.get(name) or request.assign({name: 0}).flavors.get(name, {})
        ask = Ask(name, pod_set.shape, cost, flavors=first)
        yield from _sticking(empty, queue, ask, what, held)


def _sticking(
    empty: Ledger, queue: ClusterQueue, ask: Ask, what: str, held: Mapping[str, Mapping[str, str]]
) -> Iterator[Finding]:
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
        start = "Kueue keeps" if ask.name in held else "Starting at zero replicas ties"
        yield (error if shortages else warning)(
            "wrong-flavor",
            f"{start} {what} {'on' if ask.name in held else 'to'} flavor {listed(sorted(stuck))}{never}; "
            f"it will never use {listed(rivals)}",
            "give the group a nodeSelector that only the right flavor matches"
            + (", and create the cluster again" if ask.name in held else ""),
        )
