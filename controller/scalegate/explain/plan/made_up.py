"""The Workloads and pods that Kueue and KubeRay would make."""

from scalegate.model.clusters import Cluster
from scalegate.model.parsing import Key
from scalegate.model.pods import Pod
from scalegate.model.workloads import PodSet, Workload


def made_up_workload(
    serial: int, now: float, queue: Key, sets: tuple[PodSet, ...], priority: int
) -> Workload:
    """All are equally old, so that a group's pods are weighed as one. Their names keep them in order."""
    name = f"planned-{serial:09}"
    return Workload(
        uid=name,
        namespace=queue[0],
        name=name,
        owner_uid=f"{name}/owner",
        owner_kind="",
        owner_name="",
        local_queue=queue,
        priority=priority,
        created=now + 1,
        generation=0,
        active=True,
        replaces="",
        pod_sets=sets,
        reserved_in="",
        holdings={},
        verdict=None,
        requested={},
        pending_checks=(),
        backing_off=False,
    )


def made_up_pod(cluster: Cluster, group: str, uid: str) -> Pod:
    return Pod(
        uid=uid,
        namespace=cluster.namespace,
        cluster=cluster.name,
        cluster_uid=cluster.uid,
        group=group,
        gated=False,
        leaving=False,
        kuberay_version="",
    )
