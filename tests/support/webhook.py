"""Head pods as KubeRay writes them, and what the webhook's tests ask of a pod."""

from scalegate.contract.fields import starts_extension
from scalegate.contract.injection import ENABLED
from scalegate.kube.kinds import NAMESPACE
from scalegate.manifests.shipping.command import START_VARIABLE

START = (
    "ray kuberay-autoscaler --cluster-name $(RAY_CLUSTER_NAME) --cluster-namespace $(RAY_CLUSTER_NAMESPACE)"
)


def head_pod(cluster="ray", uid=None, **autoscaler):
    """With a `uid` it belongs to that RayCluster. No scheduler takes it."""
    fields = {"RAY_CLUSTER_NAME": "labels['ray.io/cluster']", "RAY_CLUSTER_NAMESPACE": "namespace"}
    env = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.{path}"}}}
        for name, path in fields.items()
    ]
    shared = {
        "image": "rayproject/ray",
        "command": ["/bin/bash", "-c", "--"],
        "volumeMounts": [{"name": "ray-logs", "mountPath": "/tmp/ray"}],
        "resources": {"limits": {"cpu": "500m", "memory": "512Mi"}},
    }
    own = {"args": [START], "env": [*env, {"name": START_VARIABLE, "value": START}]}
    labels = {"ray.io/cluster": cluster, "ray.io/node-type": "head", "ray.io/is-ray-node": "yes"}
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": cluster, "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": f"{cluster}-head-",
            "labels": labels,
            "ownerReferences": [owner] if uid else [],
        },
        "spec": {
            "schedulerName": "none",
            "containers": [
                {"name": "ray-head", **shared, "args": ["ray start --head --block"], "env": env},
                {"name": "autoscaler", **shared, **own, **autoscaler},
            ],
            "volumes": [{"name": "ray-logs", "emptyDir": {}}],
        },
    }


def is_injected(pod):
    return any(map(starts_extension, pod["spec"]["containers"]))


def label_namespace(scene, annotations=None, **labels):
    changes = {"labels": {ENABLED: "true", **labels}, "annotations": annotations or {}}
    scene.client.patch(NAMESPACE, None, scene.namespace, {"metadata": changes})
