"""`status`, `why`, `doctor` and `plan` against real Kueue and KubeRay."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping.bundle import config_map
from scalegate.sandbox.builders import Group
from tests.support.explain import anywhere, data, run
from tests.support.install import allowed, kubectl

OWN = {"ray.io": "*", "kueue.x-k8s.io": "workloads,localqueues", "": "pods,events,configmaps"}


def place(scene, kubeconfig=None):
    return "-n", scene.namespace, "--kubeconfig", kubeconfig or scene.backend.kubeconfig


def ends(plan):
    return {name: (each["admitted"], each["afterFallback"]) for name, each in plan["groups"].items()}


def counts(status):
    keys = "wanted", "admitted", "scheduled", "running", "allowed"
    return {name: tuple(group[key] for key in keys) for name, group in status["groups"].items()}


def tenant(scene, path):
    """The kubeconfig of somebody who may read one namespace, and nothing else."""
    rbac, admin = "rbac.authorization.k8s.io", scene.backend.kubeconfig
    rules = [{"apiGroups": [g], "resources": r.split(","), "verbs": ["get", "list"]} for g, r in OWN.items()]
    named = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "tenant"}}
    scene.apply({**named, "kind": "Role", "rules": rules})
    account = {"kind": "ServiceAccount", "name": "default", "namespace": scene.namespace}
    role = {"apiGroup": rbac, "kind": "Role", "name": "tenant"}
    scene.apply({**named, "kind": "RoleBinding", "roleRef": role, "subjects": [account]})
    config = json.loads(kubectl(admin, "config", "view", "--minify", "--flatten", "-o", "json"))
    config["users"][0]["user"] = {
        "token": kubectl(admin, "-n", scene.namespace, "create", "token", "default").strip()
    }
    path.write_text(json.dumps(config))
    scene.wait_for(lambda: allowed(path, [(scene.namespace, "ray.io", "rayclusters", "list")]), "the rights")
    return path


@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_a_refusal_is_foreseen_shown_and_explained(scene, stopped_controller, mode, tmp_path):
    stopped_controller.start("--retry-after=10m")
    scene.queue({"reserved": 3, "spot": 8})
    scene.neighbour("reserved", 1)
    scene.apply(config_map())
    scene.start(enable(scene.ray_cluster(mode=mode)))
    here, want = place(scene), {"reserved": (2, 2), "spot": (0, 2)}
    assert ends(data("plan", "--replicas", "reserved=4", *here)) == want
    by_namespace = f"{scene.namespace}/ray", "--kubeconfig", scene.backend.kubeconfig
    assert ends(data("plan", "--replicas", "reserved=4", *by_namespace)) == want

    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")
    scene.wait_for(lambda: len(scene.pods(None, "reserved")) == 4, "all pods")
    assert ends(data("plan", *here)) == want
    (shortage,) = data("why", "ray", *here)["groups"]["reserved"]["shortages"]
    assert (shortage["flavor"], shortage["resource"]) == (scene.unique("reserved"), "cpu")
    assert {"name": f"Pod {scene.namespace}/neighbour", "amount": "1"} in shortage["queues"][0]["holders"]

    scene.scale({"reserved": 2, "spot": 2})
    scene.wait_for(
        lambda: scene.admitted() == {"reserved": 2, "spot": 2} and not scene.refused(), "the fallback"
    )
    scene.wait_for(lambda: scene.reservation().items() >= {"reserved": 3, "spot": 2}.items(), "the status")
    scene.wait_for(lambda: scene.ready() == {"reserved": 2, "spot": 2}, "the workers")
    (status,) = data("status", *here)["items"]
    assert counts(status) == {"reserved": (2, 2, 2, 2, 2), "spot": (2, 2, 2, 2, None)}
    assert "Work that does not fit falls back to spot (2 replicas)." in run("why", "ray", *here).stdout
    assert [each for each in data("doctor", *here)["findings"] if scene.namespace in each["object"]] == []

    for saved in "workloads,pods", "workloads", "pods":
        wanted = f"rayclusters,localqueues,clusterqueues,resourceflavors,{saved}"
        dump = tmp_path / "dump.yaml"
        dump.write_text(kubectl(scene.backend.kubeconfig, "get", wanted, "-n", scene.namespace, "-o", "yaml"))
        change = f"--set={scene.unique('reserved')}/cpu=4"
        assert ends(data("plan", "-f", dump, "--replicas=reserved=5", change)) == {
            "reserved": (3, 3),
            "spot": (2, 4),
        }

    limited = place(scene, tenant(scene, tmp_path / "kubeconfig"))
    text = run("why", "ray", *limited).stdout
    assert "gated at 2 replicas" in text
    assert f"cpu of flavor {scene.unique('reserved')}" in text
    assert "You may not list ClusterQueues" in text
    assert "does not exist" not in text
    assert counts(data("status", *limited)["items"][0]) == counts(status)
    assert data("doctor", *limited)["findings"] == []
    with pytest.raises(UserError, match="you may not list ClusterQueues"):
        run("plan", *limited)
    with pytest.raises(UserError, match="may not list RayClusters in all namespaces"):
        run("status", "-A", *limited)


def test_made_up_workloads_match_kueues_and_doctor_sees_the_flavor_stick(scene):
    scene.queue({"spot": 8})
    scene.set_quota("system", 4)
    job = scene.ray_job(
        anywhere("any", max=20), Group("big", pool="system", size=9), spec={"submissionMode": None}
    )
    shared = [
        scene.get(kinds.FLAVOR, "system"),
        scene.get(kinds.FLAVOR, "spot"),
        scene.get(kinds.CLUSTER_QUEUE, "main"),
    ]
    files = [*shared, scene.get(kinds.LOCAL_QUEUE, "main"), job]
    foreseen = data("plan", "--replicas=any=5", "-n", scene.namespace, objects=files)
    assert foreseen["groups"]["any"]["admitted"] == 2  # of 4 CPUs, the head takes 1.5 and the submitter 0.5

    scene.apply(job)
    scene.wait_for(
        lambda: any("admission" in each.get("status", {}) for each in scene.workloads()), "admission"
    )
    # A busy Kueue can make two Workloads for a job, and the queue counts both for a moment.
    live = "plan", "rayjob/job", "--replicas=any=5", *place(scene)
    scene.wait_for(lambda: data(*live)["groups"] == foreseen["groups"], f"the plan {foreseen['groups']}")
    report = data("doctor", *place(scene))
    assert {"wrong-flavor", "extension-missing"} <= {each["check"] for each in report["findings"]}
    assert report["installation"]["Kubernetes"].startswith("v1.")


@pytest.mark.sandbox_only
def test_pods_without_nodes_a_preemption_and_an_invalid_spec_are_told(scene):
    scene.nodes("reserved", 1, size=1)
    scene.queue({"reserved": 3}, preemption={"withinClusterQueue": "LowerPriority"})
    here = place(scene)
    scene.start(scene.ray_cluster(Group("reserved", replicas=1), name="low"))
    scene.start(scene.ray_cluster(Group("reserved"), name="high", priority_class=scene.priority_class(9)))
    scene.resource_quota({"pods": 4})
    capped = data("plan", "low", "--replicas=reserved=3", *here)["groups"]["reserved"]
    assert (capped["admitted"], capped["reason"]) == (2, "ResourceQuotaExceeded")
    scene.resource_quota({"pods": 20})
    scene.apply(scene.ray_cluster(Group("reserved", spec={"suspend": True}), name="bad", mode=None))

    scene.scale({"reserved": 2}, cluster="low")
    scene.wait_for(lambda: scene.unschedulable("low") == {"reserved": 1}, "a pod without a node")
    assert counts(data("why", "low", *here)) == {"reserved": (2, 2, 1, 1, None)}
    assert "There is quota but no node for 1 pod: 0/" in run("why", "low", *here).stdout

    (victim,) = data("plan", "high", "--replicas=reserved=2", *here)["preempts"]
    assert victim["name"] == f"RayCluster {scene.namespace}/low"
    scene.scale({"reserved": 2}, cluster="high")
    scene.wait_for(lambda: scene.cluster("low")["spec"].get("suspend"), "the preemption")
    text = run("why", "low", *here).stdout
    assert f"to make room for RayCluster {scene.namespace}/high" in text
    assert "has not started" not in text

    scene.wait_for(lambda: "(InvalidRayClusterSpec)" in run("why", "bad", *here).stdout, "KubeRay's words")
    assert "KubeRay refuses spec.workerGroupSpecs[0].suspend" in run("why", "bad", *here).stdout


def test_watching_as_a_kubectl_plugin(scene):
    scene.queue()
    plugin = Path(sys.executable).with_name("kubectl-scalegate")
    argv = [plugin, "status", "--watch", *place(scene)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout.readline() == f"No Ray clusters in namespace {scene.namespace}.\n"
            scene.apply(scene.ray_cluster(Group("spot", replicas=1)))
            assert process.stdout.readline().startswith("NAME ")
            assert any(line.split()[:5] == ["ray", "spot", "0", "1", "1"] for line in process.stdout)
        finally:
            process.kill()
