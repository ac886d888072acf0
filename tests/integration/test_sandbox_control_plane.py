"""The control plane: what it enforces, and stopping and starting its parts."""

import pytest

from scalegate.kube.client import ApiError
from scalegate.kube.kinds import CONFIG_MAP, NAMESPACE, POD
from scalegate.sandbox import builders, names

pytestmark = pytest.mark.sandbox_only


def label(scene, key, value):
    scene.client.patch(NAMESPACE, None, scene.namespace, {"metadata": {"labels": {key: value}}})


def refusal(scene):
    """What the API server has against a new pod, if anything."""
    pod = builders.neighbour("pod", "any", "spot", 1, {})
    try:
        scene.client.request("POST", POD.path(scene.namespace), pod, query={"dryRun": "All"})
    except ApiError as error:
        return str(error)
    return ""


def test_pod_security_is_enforced(scene):
    label(scene, "pod-security.kubernetes.io/enforce", "restricted")
    scene.wait_for(lambda: "violates PodSecurity" in refusal(scene), "the refusal")


def test_kueue_converts_its_older_api(scene):
    scene.queue(cohort="all")
    old = scene.client.request("GET", f"/apis/kueue.x-k8s.io/v1beta1/clusterqueues/{scene.unique('main')}")
    assert old["spec"]["cohort"] == scene.unique("all")


@pytest.mark.disruptive
def test_a_stopped_kueue_blocks_pods_except_where_its_webhooks_are_off(scene, backend):
    backend.stop("kueue")
    try:
        assert "failed calling webhook" in refusal(scene)
        label(scene, names.NO_WEBHOOKS, "true")
        scene.wait_for(lambda: not refusal(scene), "the label to count")
    finally:
        backend.start("kueue")
    scene.queue()


@pytest.mark.disruptive
def test_the_cluster_outlasts_a_compaction_and_a_restart_of_the_api_server(scene, backend):
    scene.queue()
    cluster = scene.start(scene.ray_cluster())
    version = scene.cluster()["metadata"]["resourceVersion"]

    backend.compact_etcd()
    backend.restart("apiserver")

    query = {"resourceVersion": version, "resourceVersionMatch": "Exact"}
    with pytest.raises(ApiError, match="answered 410"):
        scene.client.request("GET", CONFIG_MAP.path(scene.namespace), query=query)
    scene.scale({"reserved": 1}, cluster)
    scene.wait_for(lambda: scene.ready() == {"reserved": 1}, "KubeRay, Kueue and the kubelet", timeout=120)
