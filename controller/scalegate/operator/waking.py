"""Resuming a cluster: with the user's own rights, or by asking the controller.

In elastic mode a cluster is woken through its Workload, which most users may not touch. They set
`scalegate.dev/resume` on the RayCluster. The controller removes it, or replaces it with a refusal.
"""

import time

from scalegate.contract import names
from scalegate.contract.fields import Json, annotations, dig, is_true
from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.kinds import RAY_CLUSTER, WORKLOAD
from scalegate.model.clusters import Cluster, parse_cluster
from scalegate.model.endings import parse_ended
from scalegate.model.workloads import parse_workload
from scalegate.operator.ending import FIELD_MANAGER, NO_MARKS, set_active

_REFUSED = "refused: "
_NOT_SUSPENDED = "it is not suspended, but waits for Kueue to admit it"
_AWAKE = {names.SUSPENDED: None, names.RESUME: None}


def resume(client: Client, namespace: str, name: str, patience: float = 30) -> bool:
    """False if the cluster was not suspended."""
    obj = own_cluster(client, namespace, name, "resume that instead")
    cluster = parse_cluster(obj)
    suspended, by_ray = (bool(dig(obj, "spec", field)) for field in ("suspend", "idleSuspend"))
    if by_ray:
        _patch(client, cluster, NO_MARKS, {"idleSuspend": False})
    try:
        slices = _slices(client, cluster)
        inactive = [each for each in slices if _is_inactive(each)]
        if inactive and NO_MARKS.keys() & annotations(obj).keys():
            _patch(client, cluster, NO_MARKS)
        for workload in inactive:
            set_active(client, _identity(workload), True)
    except ApiError as error:
        if error.status != 403:
            raise
        if cluster.local_queue:
            stopped = suspended or names.SUSPENDED in annotations(obj)
            return (stopped and _ask_controller(client, cluster, patience)) or by_ray
        slices = inactive = []
    if suspended and not slices:  # otherwise the field is Kueue's
        _patch(client, cluster, NO_MARKS | _AWAKE, {"suspend": False})
        return True
    if inactive and _AWAKE.keys() & annotations(obj).keys():
        _patch(client, cluster, _AWAKE)
    return bool(inactive) or by_ray


def own_cluster(client: Client, namespace: str, name: str, advice: str) -> Object:
    """A RayCluster that belongs to no RayJob or RayService."""
    obj = client.get(RAY_CLUSTER, namespace, name)
    if obj is None:
        raise UserError(f"there is no RayCluster {namespace}/{name}; check the name and -n")
    if parent := parse_cluster(obj).parent:
        raise UserError(f"RayCluster {namespace}/{name} belongs to {parent.kind} {parent.name}; {advice}")
    return obj


def _ask_controller(client: Client, cluster: Cluster, patience: float) -> bool:
    subject = f"RayCluster {cluster.namespace}/{cluster.name}"
    answer = annotations(_patch(client, cluster, {names.RESUME: "true"})).get(names.RESUME)
    deadline = time.monotonic() + patience
    while is_true(answer):
        if time.monotonic() > deadline:
            raise UserError(
                f"you may not activate the Workload of {subject}, and the controller has not answered. "
                f"The request stays in {names.RESUME}; check that the controller runs, and is 0.2 or later"
            )
        time.sleep(0.2)
        answer = annotations(client.request("GET", RAY_CLUSTER.path(cluster.namespace, cluster.name))).get(
            names.RESUME
        )
    if answer is None:
        return True
    _patch(client, cluster, {names.RESUME: None})
    if answer == _REFUSED + _NOT_SUSPENDED:
        return False
    raise UserError(f"{subject} stays suspended: {answer.removeprefix(_REFUSED)}")


def answer_request(client: Client, cluster: Cluster, stopped: bool) -> tuple[Object, str]:
    """The controller's side. Returns the cluster as it is afterwards, and why it was not woken, if so."""
    if not stopped:
        return _patch(client, cluster, _AWAKE), ""
    slices = _slices(client, cluster)
    if slices or cluster.local_queue:
        refusal, spec = _activate(client, cluster, slices), None
    else:
        record = parse_ended(cluster.mark(names.SUSPENDED))
        ours = record is not None and record.uid == cluster.uid
        refusal, spec = (
            "" if ours else "scalegate did not suspend it; run scalegate resume",
            {"suspend": False},
        )
    if refusal:
        return _patch(client, cluster, {names.RESUME: _REFUSED + refusal}), refusal
    return _patch(client, cluster, NO_MARKS | _AWAKE, spec), ""


def _activate(client: Client, cluster: Cluster, slices: list[Object]) -> str:
    """Goes by the Workload alone. A tenant can write anything on the RayCluster, and nothing here."""
    inactive = [each for each in slices if _is_inactive(each)]
    if not inactive:
        # With our record still on it, we woke it and then failed to say so.
        return "" if slices and cluster.mark(names.SUSPENDED) else _NOT_SUSPENDED
    for workload in inactive:
        name, owners = workload["metadata"]["name"], _owners_of_active(workload)
        if owners != {FIELD_MANAGER}:
            who = ", ".join(sorted(owners - {FIELD_MANAGER})) or "somebody else"
            return f"its Workload {name} was deactivated by {who}, not by scalegate; ask an administrator"
    try:
        for workload in inactive:
            unchanged = {"resourceVersion": workload["metadata"]["resourceVersion"]}
            set_active(client, _identity(workload) | unchanged, True)
    except ApiError as error:
        if error.status != 403:
            raise
        return "the controller may not change Workloads; ask an administrator for idleActions.enabled"
    return ""


def _owners_of_active(workload: Json) -> set[str]:
    entries = dig(workload, "metadata", "managedFields") or []
    return {each["manager"] for each in entries if dig(each, "fieldsV1", "f:spec", "f:active") is not None}


def _slices(client: Client, cluster: Cluster) -> list[Object]:
    listed = client.list(WORKLOAD, cluster.namespace, f"kueue.x-k8s.io/job-uid={cluster.uid}")
    return [each for each in listed if parse_workload(each)]


def _is_inactive(workload: Json) -> bool:
    return dig(workload, "spec", "active") is False


def _identity(workload: Json) -> dict[str, str]:
    return {key: workload["metadata"][key] for key in ("namespace", "name", "uid")}


def _patch(client: Client, cluster: Cluster, marks: Json, spec: Json | None = None) -> Object:
    body = {"metadata": {"uid": cluster.uid, "annotations": marks}, **({"spec": spec} if spec else {})}
    return client.patch(RAY_CLUSTER, cluster.namespace, cluster.name, body)
