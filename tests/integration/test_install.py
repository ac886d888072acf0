"""Installing, upgrading and removing on a real API server, with the chart's pods as real processes."""

import json
import os
import sys

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.kube.kinds import NAMESPACE, POD, RAY_CLUSTER
from scalegate.manifests.shipping.bundle import config_map
from scalegate.sandbox.builders import merged
from scalegate.sandbox.programs import tool
from tests.support.install import (
    ROOT,
    Release,
    build,
    chart_rights,
    kubectl,
    overlay,
    pod_spec,
    render,
    run,
)
from tests.support.scene import LiveScene

pytestmark = pytest.mark.sandbox_only

FOREIGN = "example.com/maintenance"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def rights(verbs, *resources):
    return {(resource, verb) for resource in resources for verb in verbs.split()}


QUOTA = rights(
    "list watch",
    "clusterqueues.kueue.x-k8s.io",
    "cohorts.kueue.x-k8s.io",
    "resourceflavors.kueue.x-k8s.io",
    "runtimeclasses.node.k8s.io",
    "nodes",
) | rights("get", "customresourcedefinitions.apiextensions.k8s.io/rayclusters.ray.io")
READ = rights("get list watch", "rayclusters.ray.io") | rights(
    "list watch",
    "rayjobs.ray.io",
    "rayservices.ray.io",
    "workloads.kueue.x-k8s.io",
    "localqueues.kueue.x-k8s.io",
    "pods",
    "limitranges",
    "resourcequotas",
    "events",
)
GATE = READ | rights("patch", "rayclusters.ray.io", "rayjobs.ray.io", "rayservices.ray.io")
GATE |= rights("create", "events.events.k8s.io")
IDLE = rights("delete", "rayclusters.ray.io") | rights("patch", "workloads.kueue.x-k8s.io")
IDLE |= rights("get create patch", "configmaps/scalegate-ended")
DEFAULTS = rights("list watch", "namespaces")


def granted(kubeconfig, namespace):
    """Every right in the namespace as the API server sees it, but those that all users have."""
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": namespace},
    }
    answer = kubectl(kubeconfig, "create", "--validate=false", "-o", "json", "-f", "-", objects=[review])
    return {
        (f"{resource}.{group}".rstrip(".") + (f"/{name}" if name else ""), verb)
        for rule in json.loads(answer)["status"]["resourceRules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
        for verb in rule["verbs"]
        if not resource.startswith("selfsubject")
    }


ON = {"idleActions": {"enabled": True}}
SCOPED = {"scope": {"namespaces": ["default"]}}
# The values, the rights in the namespace "default", and the rights in any other.
RIGHTS = {
    "default": ({}, GATE, GATE),
    "idle actions": (ON, GATE | IDLE, GATE | IDLE),
    "defaults on Namespaces": ({"namespaceDefaults": {"enabled": True}}, GATE | DEFAULTS, GATE | DEFAULTS),
    "a list of namespaces": (SCOPED, GATE, set()),
    "idle actions in a list of namespaces": (SCOPED | ON, GATE | IDLE, set()),
    "a dry run, even with idle actions": ({"dryRun": True} | ON, READ, READ),
}


@pytest.mark.parametrize(("values", "inside", "outside"), RIGHTS.values(), ids=list(RIGHTS))
def test_the_account_has_these_rights_and_no_more(backend, tmp_path, values, inside, outside):
    with chart_rights(backend.kubeconfig, tmp_path, values) as installed:
        lease = rights("create", "leases.coordination.k8s.io")
        lease |= rights("get update", f"leases.coordination.k8s.io/{installed.name}")
        assert granted(installed.kubeconfig, "default") == QUOTA | inside
        assert granted(installed.kubeconfig, "kube-system") == QUOTA | outside
        assert granted(installed.kubeconfig, installed.namespace) == QUOTA | outside | lease


@pytest.mark.parametrize(
    ("cause", "needs"),
    [
        ("AdmissionCheckFailed", []),
        ("NoCapacity", ["nodes", "events"]),
        ("ResourceQuotaExceeded", ["resourcequotas"]),
    ],
)
def test_a_cause_brings_only_its_own_rights(backend, tmp_path, cause, needs):
    kueue_only = (QUOTA | GATE) - rights("list watch", "nodes", "events", "resourcequotas")
    with chart_rights(backend.kubeconfig, tmp_path, {"causes": ["QuotaExceeded", cause]}) as installed:
        assert granted(installed.kubeconfig, "default") == kueue_only | rights("list watch", *needs)
        assert {f"--causes=QuotaExceeded,{cause}", "--unschedulable-after=2m"} <= set(installed.args)


@pytest.mark.parametrize("installer", ["helm", "kustomize"])
def test_a_restricted_namespace_accepts_the_objects_and_their_pods(scene, tmp_path, installer):
    def try_to_apply(objects):
        flags = ["--server-side", "--dry-run=server", "--warnings-as-errors", "-n", scene.namespace]
        kubectl(scene.backend.kubeconfig, "apply", *flags, "-f", "-", objects=objects)

    scene.client.patch(NAMESPACE, None, scene.namespace, {"metadata": {"labels": RESTRICTED}})
    if installer == "helm":
        extras = {"kueueConfig": "a: b", "dashboard": {"enabled": True}}
        extras["extension"] = {"namespaces": [scene.namespace]}
        objects = render(ON | extras, namespace=scene.namespace, hooks=True)
    else:
        objects = build(
            overlay(tmp_path, resources=["default"], components=["idle-actions"], namespace=scene.namespace)
        )
    try_to_apply(objects)
    # A Deployment or a Job only earns a warning, so try their pods too, under an account that exists.
    for kind in {"Deployment", "Job"} & {obj["kind"] for obj in objects}:
        spec = pod_spec(objects, kind) | {"serviceAccountName": "default"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": spec}
        try_to_apply([pod])
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        try_to_apply([merged(pod, {"spec": {"securityContext": None}})])


def start_gated(scene):
    """A cluster with a gate from the running controller, and somebody else's gate beside it."""
    scene.queue()
    scene.start(scene.ray_cluster())
    scene.scale({"reserved": 4})
    scene.wait_for(lambda: scene.allowances() == {"reserved": 2}, "the gate")
    path = "/spec/workerGroupSpecs/0/scaleStrategy/scaleGate/-"
    scene.patch(RAY_CLUSTER, "ray", [{"op": "add", "path": path, "value": {"type": FOREIGN}}])
    assert scene.scale_gates() == {"reserved": (names.QUOTA_GATE, FOREIGN)}


def assert_released(scene):
    def released():
        return names.GATES not in annotations(scene.cluster()) and scene.scale_gates() == {
            "reserved": (FOREIGN,)
        }

    scene.holds(released, 1, "only the foreign gate")


@pytest.fixture
def bystander(backend):
    """A namespace out of scope, with what looks like another install's gate."""
    gate = {"allow": 0, "since": "2026-01-01T00:00:00Z", "retryAt": "2026-01-01T00:01:00Z"}
    with LiveScene(backend) as other:
        marks = {names.GATES: json.dumps({"spot": gate})}
        other.apply(other.ray_cluster(mode=None, annotations=marks, spec={"suspend": True}))
        yield other


def test_helm_installs_upgrades_and_uninstalls(scene, bystander):
    def pods():
        running = scene.client.list(POD, release.namespace)
        return {pod["metadata"]["name"] for pod in running if "deletionTimestamp" not in pod["metadata"]}

    with Release(scene) as release:
        release.install()
        start_gated(scene)
        since, old_pods = scene.gates()["reserved"].since, pods()
        assert len(old_pods) == 2

        release.upgrade("--set=replicas=1,leaderElection.enabled=false,idleActions.enabled=true")
        scene.wait_for(lambda: len(now := pods()) == 1 and not now & old_pods, "the new pod alone")
        assert scene.gates()["reserved"].since == since

        release.helm("uninstall")  # without --wait, so the hook may meet a controller that is still ending
        assert_released(scene)
        assert bystander.allowances() == {"spot": 0}
        scene.wait_for(lambda: not release.objects(), "the release's objects to go")


def test_a_dry_run_comes_and_goes_without_touching_the_real_installs_gates(bystander):
    config = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
    with Release(bystander) as release:
        release.install({"dryRun": True, "replicas": 1, "kueueConfig": config})
        release.helm("uninstall", "--wait")
    assert bystander.allowances() == {"spot": 0}


def test_the_chart_can_take_over_the_config_map_of_enable(scene):
    older = config_map(scene.namespace) | {"binaryData": {names.EXTENSION_ZIP: "b2xk"}}
    kubectl(scene.backend.kubeconfig, "apply", "-f", "-", objects=[older])
    with Release(scene) as release:
        values = {"replicas": 0, "extension": {"namespaces": [scene.namespace]}}
        release.install(values, "--take-ownership", "--force-conflicts")
        assert f"configmap/{names.EXTENSION_CONFIG_MAP}" in release.objects()


def test_make_deploy_and_undeploy(scene, bystander, tmp_path):
    def make(*args):
        path = f"{tool('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"KUBECONFIG": str(scene.backend.kubeconfig), "PATH": path}
        run(sys.executable, ROOT / "hack" / "deploy.py", *args, "--overlay", tmp_path, env=env)

    home = scene.unique("system")
    scope = [
        {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": word}
        for word in ("--namespace", scene.namespace)
    ]
    patches = [{"target": {"kind": "Deployment"}, "patch": json.dumps(scope)}]
    overlay(tmp_path, resources=["default"], namespace=home, patches=patches)
    try:
        make("deploy", "--image", "registry.example.com:5000/scalegate:test")
        start_gated(scene)
        images = [pod["spec"]["containers"][0]["image"] for pod in scene.client.list(POD, home)]
        assert images == ["registry.example.com:5000/scalegate:test"] * 2
    finally:
        make("undeploy")
    assert_released(scene)
    assert bystander.allowances() == {"spot": 0}
    assert scene.client.get(NAMESPACE, None, home) is None
