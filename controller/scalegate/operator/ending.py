"""The requests that delete or suspend a cluster."""

from scalegate.contract import names
from scalegate.kube.client import Client, Object
from scalegate.kube.kinds import RAY_CLUSTER, WORKLOAD
from scalegate.policy.idle import Ending, IdleDecision

NO_MARKS = {names.IDLE_EXPIRED: None, names.AUTOSCALER: None}
# The API server notes who last set each field. That is how the controller knows its own suspensions.
FIELD_MANAGER = "scalegate"


def end(client: Client, decision: IdleDecision) -> Object | None:
    """Returns the Workload if it deactivated one. Fails if the cluster has changed since it was judged."""
    cluster, workload = decision.cluster, decision.workload
    judged = {"uid": cluster.uid, "resourceVersion": cluster.resource_version}
    if decision.ending is Ending.DELETE:
        options = {"preconditions": judged, "propagationPolicy": "Background"}
        client.delete(RAY_CLUSTER, cluster.namespace, cluster.name, options)
        return None
    marks: dict[str, str | None] = {**NO_MARKS}
    if decision.record:
        marks |= {names.SUSPENDED: decision.record.as_text(), names.RESUME: None}
    patch: dict[str, object] = {"metadata": {**judged, "annotations": marks}}
    if workload is None:
        spec = {"spec": {"suspend": True}} if decision.ending is Ending.SUSPEND else {}
        client.patch(RAY_CLUSTER, cluster.namespace, cluster.name, patch | spec)
        return None
    target = {"namespace": workload.namespace, "name": workload.name, "uid": workload.uid}
    set_active(client, target, False, dry_run=True)  # without the right, the marks must stay
    # This goes first, since it carries the precondition. After a crash here the extension marks it again.
    client.patch(RAY_CLUSTER, cluster.namespace, cluster.name, patch)
    return set_active(client, target, False)


def set_active(client: Client, metadata: dict[str, str], active: bool, dry_run: bool = False) -> Object:
    """`metadata` names the Workload. Its UID and resourceVersion, where given, are preconditions."""
    return client.request(
        "PATCH",
        WORKLOAD.path(metadata["namespace"], metadata["name"]),
        {"metadata": metadata, "spec": {"active": active}},
        query={"dryRun": "All" if dry_run else None, "fieldManager": FIELD_MANAGER},
        content_type="application/merge-patch+json",
    )
