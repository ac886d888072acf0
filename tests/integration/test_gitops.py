"""The ways to turn the extension on without `scalegate enable` give what it gives."""

import base64
import copy
import io
import json
import zipfile

import pytest

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.ray_objects import as_cluster
from scalegate.manifests.shipping.bundle import config_map
from tests.support.install import CHART, CONFIG, build, documents, kubectl, only, overlay, render

PLACES = {"RayCluster": None, "RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}
LOGS = {"name": "log-volume", "emptyDir": {}}
OWN_OPTIONS = {
    "idleTimeoutSeconds": 30,
    "env": [{"name": "A", "value": "1"}],
    "volumeMounts": [{"name": "log-volume", "mountPath": "/logs"}],
}


def ray_object(kind="RayCluster", name="x", volumes=None, options=None):
    pod = {"containers": [{"name": "ray-head", "image": "ray"}]} | ({"volumes": volumes} if volumes else {})
    spec = {"enableInTreeAutoscaling": True, "headGroupSpec": {"template": {"spec": pod}}}
    spec |= {"autoscalerOptions": options} if options else {}
    return {
        "apiVersion": "ray.io/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "team"},
        "spec": {PLACES[kind]: spec} if PLACES[kind] else spec,
    }


def through_component(directory, objects):
    (directory / "ray.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    return build(overlay(directory, resources=["ray.yaml"], components=["extension"], namespace="team"))


@pytest.mark.parametrize("own", [{}, {"volumes": [LOGS], "options": OWN_OPTIONS}], ids=["bare", "own lists"])
@pytest.mark.parametrize("before", [copy.deepcopy, enable], ids=["off", "already on"])
def test_the_component_does_what_enable_does(tmp_path, own, before):
    objects = [ray_object(kind, **own) for kind in PLACES]
    built = through_component(tmp_path, [before(obj) for obj in objects])
    assert [only(built, kind) for kind in PLACES] == [enable(obj) for obj in objects]
    assert {obj["kind"] for obj in built} == {*PLACES, "ConfigMap"}


def test_the_component_leaves_out_what_asks_for_it(tmp_path):
    guest = ray_object("RayJob") | {"spec": {"clusterSelector": {"ray.io/cluster": "x"}}}
    guest["metadata"]["annotations"] = {"scalegate.dev/extension": "skip"}
    built = through_component(tmp_path, [guest, ray_object()])
    assert only(built, "RayJob") == guest
    assert only(built, "RayCluster") == enable(ray_object())


def test_the_ray_cluster_values_do_what_enable_does():
    (values,) = documents((CONFIG / "ray-cluster" / "values.yaml").read_text())
    spec = as_cluster(enable(ray_object(volumes=[LOGS])))["spec"]
    volumes = spec["headGroupSpec"]["template"]["spec"]["volumes"]
    assert values == {"head": {"autoscalerOptions": spec["autoscalerOptions"], "volumes": volumes}}


def test_both_installs_ship_the_zip_under_the_name_that_enable_uses(tmp_path):
    shipped = (CHART / "extension" / names.EXTENSION_ZIP).read_bytes()
    assert "__main__.py" in zipfile.ZipFile(io.BytesIO(shipped)).namelist()
    wanted = config_map("team")["metadata"]
    for objects in (
        render({"extension": {"namespaces": ["team"]}}),
        through_component(tmp_path, [ray_object()]),
    ):
        found = only(objects, "ConfigMap")
        assert (found["metadata"]["name"], found["metadata"]["namespace"]) == (wanted["name"], "team")
        assert wanted["labels"].items() <= found["metadata"]["labels"].items()
        assert base64.b64decode(found["binaryData"][names.EXTENSION_ZIP]) == shipped
        # A client-side apply keeps a copy of the object in an annotation, which may hold 256 KiB.
        assert len(json.dumps(found)) < 256 * 1024


@pytest.mark.sandbox_only
def test_a_server_side_apply_changes_nothing_that_git_leaves_out(scene):
    def apply():
        flags = ["--server-side", "--force-conflicts", "--field-manager=gitops", "-n", scene.namespace]
        kubectl(scene.backend.kubeconfig, "apply", *flags, "-f", "-", objects=[manifest])

    scene.queue()
    manifest = enable(scene.ray_cluster())
    for group in manifest["spec"]["workerGroupSpecs"]:
        del group["replicas"], group["priority"]
    apply()
    scene.head()
    scene.scale({"reserved": 4})
    # By hand, since a live controller would repair whatever the apply breaks.
    gate = "/spec/workerGroupSpecs/0/scaleStrategy/scaleGate"
    marks = [
        {"op": "add", "path": gate, "value": [{"type": names.QUOTA_GATE}]},
        {"op": "add", "path": f"/metadata/annotations/{names.GATES.replace('/', '~1')}", "value": "{}"},
    ]
    before = scene.patch(RAY_CLUSTER, "ray", marks)
    apply()
    after = scene.cluster()
    assert (after["spec"], annotations(after)) == (before["spec"], annotations(before))
