"""Whether a cluster has the autoscaler extension. The webhook gives it to the head pod, not to the spec."""

from scalegate.contract.injection import ENABLED
from scalegate.model.clusters import Cluster
from scalegate.model.pods import Pod
from scalegate.model.view import View


def head_pod_of(view: View, cluster: Cluster) -> Pod | None:
    heads = (pod for pod in view.pods_of(cluster) if not pod.group)
    return max(heads, key=lambda pod: pod.created, default=None)


def has_extension(view: View, cluster: Cluster) -> bool:
    """The record counts only where no head pod is in view, since it outlives the head that wrote it."""
    if cluster.runs_extension:
        return True
    if head := head_pod_of(view, cluster):
        return head.runs_extension
    return cluster.autoscaler is not None and cluster.autoscaler.uid == cluster.uid


def in_labelled_namespace(view: View, cluster: Cluster) -> bool:
    namespace = view.namespace_named.one(cluster.namespace)
    return namespace is not None and namespace.labels.get(ENABLED) == "true"


def expects_extension(view: View, cluster: Cluster) -> bool:
    """It has the extension, or has no head pod yet and the webhook is to give it to the first."""
    spec = cluster.autoscaler_spec
    injectable = not spec.own_command and spec.extension_volume is None
    awaited = injectable and in_labelled_namespace(view, cluster) and head_pod_of(view, cluster) is None
    return awaited or has_extension(view, cluster)
