"""Setting `scalegate.dev/keep-until`, and saying what that comes to under the Namespace's rules."""

import math

from scalegate.contract import names
from scalegate.contract.idle import max_keep
from scalegate.contract.times import format_duration, format_time
from scalegate.errors import UserError
from scalegate.kube.client import Client
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.model.clusters import Cluster, parse_cluster
from scalegate.operator.waking import own_cluster


def keep(client: Client, namespace: str, name: str, until: float | None, now: float) -> str:
    """None stops the keeping. Returns what to tell the user."""
    subject = f"RayCluster {namespace}/{name}"
    cluster = parse_cluster(own_cluster(client, namespace, name, "idleness never ends it"))
    if until is not None:
        _check(cluster, subject, until - now)
    value = None if until is None else format_time(math.ceil(until))
    patch = {"metadata": {"uid": cluster.uid, "annotations": {names.KEEP_UNTIL: value}}}
    cluster = parse_cluster(client.patch(RAY_CLUSTER, namespace, name, patch))
    if until is None:
        still = cluster.idle and (cluster.idle.keep_until or 0) > now
        return f"{subject} is {'kept only by its Namespace now' if still else 'no longer kept'}"
    return f"{subject} is kept until {value}{_caveat(cluster, until)}"


def _check(cluster: Cluster, subject: str, seconds: float) -> None:
    if cluster.deleting:
        raise UserError(f"{subject} is being deleted already")
    if cluster.settings.enforced and (fixed := cluster.settings.default(names.KEEP_UNTIL)):
        raise UserError(f"{subject} cannot be kept otherwise: its Namespace enforces {fixed.name}")
    limit = max_keep(cluster.settings)
    if limit is not None and round(seconds) > limit:
        raise UserError(
            f"{subject} may be kept for at most {format_duration(limit)}, by {names.MAX_KEEP} on its "
            "Namespace; ask for less"
        )


def _caveat(cluster: Cluster, until: float) -> str:
    setting, record = cluster.idle, cluster.autoscaler
    if cluster.suspended:
        return f", but it is suspended; to wake it: scalegate resume {cluster.name} -n {cluster.namespace}"
    if setting is None or cluster.ignored:
        return ", though idle termination is off for it anyway"
    if record and record.idle_since is not None and setting.expires_at(record.idle_since) < until:
        return (
            f", but only until {format_time(setting.expires_at(record.idle_since))} if it stays idle: its "
            "Namespace's limit on keeping counts from the last activity"
        )
    return ""
