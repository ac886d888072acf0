"""Is anything using the cluster right now? Pure: how long that has been so is the timer's business."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from scalegate.autoscaler.idle.records import DRAINING, IDLE, RUNNING, Actor, Load, Node, Tables
from scalegate.autoscaler.pods import hosts
from scalegate.contract.fields import Json, worker_groups

# Detached actors that Ray's libraries leave behind for good, as (namespace, name). Any other actor is work.
HELPERS = frozenset(
    {
        ("_dataset_stats_actor", "datasets_stats_actor"),
        ("_dataset_stats_summary_actor", "dataset_stats_summary_actor"),
        ("_train_state_actor", "train_state_actor"),
        ("_train_state_actor", "train_v2_state_actor"),
        ("ActorLocationTracker", "ActorLocationTracker"),
        ("AutoscalingCoordinator", "AutoscalingCoordinator"),
        ("AutoscalingRequester", "AutoscalingRequester"),
        ("DataUsageCollectionActor", "DataUsageCollectionActor"),
        ("llm_batch_telemetry", "llm_batch_telemetry"),
        ("llm_serve_telemetry", "llm_serve_telemetry"),
    }
)

_INTERNAL = "_ray_internal_"
_SERVE = "serve"


@dataclass(frozen=True, slots=True)
class Busy:
    """Work, or a doubt. It restarts the timer."""

    reason: str


@dataclass(frozen=True, slots=True)
class Quiet:
    history: object  # differs from the one before if work came and went in between, or Ray restarted
    nodes_idle_for: float
    # Holds expiry back while the timer runs on. Were surplus workers activity, the threshold would only
    # start once idleTimeoutSeconds had removed them.
    waiting_for: str = ""


def judge(cluster: Json, load: Load, tables: Tables | None) -> Busy | Quiet:
    """Without `tables` the cluster is busy, and the reason is as exact as the load allows."""
    standing = _standing_request(load)
    if standing:
        return Busy(standing)  # it outlives its driver, so no table explains it
    reasons = [next(_work(tables), "") if tables else "", evident_work(load)]
    if any(reasons):
        return Busy("; ".join(filter(None, reasons)))
    if tables is None:
        return Busy("Ray's drivers, jobs and actors have not been read")
    heads = sorted(node.id for node in load.nodes if node.is_head)
    if not heads:
        return Busy("Ray reports no live head node")

    # A node with a helper on it reads RUNNING for ever, and its idle clock stays at 0.
    helped = {actor.node for actor in tables.actors}
    held = [node for node in load.nodes if node.status == RUNNING and node.id in helped]
    for node in load.nodes:
        if node.status not in (IDLE, DRAINING) and node not in held:
            return Busy(f"{_node_name(node)} is not idle")
    return Quiet(
        history=(load.session, heads, tables.endings),
        nodes_idle_for=min((node.idle_for for node in load.nodes if node.status == IDLE), default=math.inf),
        waiting_for=next(_surplus(cluster, load, held), ""),
    )


def evident_work(load: Load) -> str:
    """Work that the load proves without any table. It names no amounts, which change all the time."""
    # Helpers hold a sliver of a `node:` resource and nothing else.
    used = [name for node in load.nodes for name in node.used if not name.startswith("node:")]
    if used:
        return f"{_resource_names(used)} in use"
    if any(node.has_bundle for node in load.nodes):
        return "a placement group holds a node"
    if load.requests:
        return f"work waiting for {_resource_names(name for each in load.requests for name in each)}"
    if load.gangs:
        return "a placement group waiting for nodes"
    return _standing_request(load)


def shows_its_end(load: Load, tables: Tables) -> bool:
    """Whether a node runs a user's actor and no helper, so that it will turn IDLE when the work ends."""
    running = {node.id for node in load.nodes if node.status == RUNNING}
    helped = {actor.node for actor in tables.actors if _is_helper(actor)}
    return any(actor.node in running - helped for actor in tables.actors)


def has_work(tables: Tables) -> bool:
    return any(_work(tables))


def _is_helper(actor: Actor) -> bool:
    return (actor.namespace, actor.name) in HELPERS


def _standing_request(load: Load) -> str:
    # A cleared request_resources stays behind with no bundles, or with bundles of nothing.
    bundles = [bundle for constraint in load.constraints for bundle in constraint]
    names = [name for bundle in bundles for name, amount in bundle.items() if amount > 0]
    if not names:
        return ""
    return f"request_resources for {_resource_names(names)}, until request_resources() clears it"


def _work(tables: Tables) -> Iterator[str]:
    """What lives longest comes first: it is what people forget, and the name stays true longest."""
    actors = [actor for actor in tables.actors if not _is_helper(actor)]
    if any(actor.namespace == _SERVE for actor in actors):
        yield "Ray Serve, until serve.shutdown()"
    # A job's supervisor is detached too, but its submission is the better name.
    yield from (_actor_name(each) for each in actors if each.detached and not each.name.startswith(_INTERNAL))
    for group in tables.placement_groups:
        if group.detached:
            yield f"detached placement group {quoted(group.name)}"
    for submission in tables.submissions:
        yield f"submitted job {quoted(submission.id)} ({submission.status})"
    for driver in tables.drivers:
        if not is_internal(driver.namespace):
            # Not its command line, which may hold secrets.
            yield f"driver of job {driver.job} (pid {driver.pid})"
    yield from map(_actor_name, actors)
    yield from (f"placement group {quoted(group.name)}" for group in tables.placement_groups)


def is_internal(driver_namespace: str) -> bool:
    """The dashboard connects as a driver at the first job submission, and never leaves."""
    return driver_namespace.startswith(_INTERNAL)


def _surplus(cluster: Json, load: Load, held: list[Node]) -> Iterator[str]:
    live = Counter(node.group for node in load.nodes if not node.is_head)
    # Ray never removes a worker with a helper on it, so waiting for that would be for ever.
    kept = Counter(node.group for node in held if not node.is_head)
    for group in worker_groups(cluster):
        name = group["groupName"]
        allowed = max(group.get("minReplicas") or 0, kept[name])
        wanted = 0 if group.get("suspend") else group.get("replicas") or 0
        if wanted > allowed or live[name] > allowed * hosts(group):
            yield f"worker group {quoted(name)} is above minReplicas"
    yield from (f"{_node_name(node)} is draining" for node in load.nodes if node.status == DRAINING)


def _actor_name(actor: Actor) -> str:
    kind = "detached actor" if actor.detached else "actor"
    name = quoted(actor.name) if actor.name else f"of class {quoted(actor.class_name)}"
    return f"{kind} {name} in namespace {quoted(actor.namespace)}"


def _node_name(node: Node) -> str:
    return "the head node" if node.is_head else f"a node of worker group {quoted(node.group)}"


def _resource_names(names: Iterable[str]) -> str:
    # A placement group's share of CPU is called CPU_group_<id>.
    plain = sorted({name.partition("_group_")[0] for name in names} - {"bundle"})
    return ", ".join(map(_short, plain[:4])) or "a node"


def quoted(name: str) -> str:
    return f"`{_short(name)}`"


def _short(name: str) -> str:
    text = "".join(char if char.isprintable() else "?" for char in name[:64])
    return text if len(name) <= 64 else f"{text[:61]}..."
