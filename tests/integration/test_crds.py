"""The CRD patches. Most tests use a copy of KubeRay's CRD in another API group, which no operator reads."""

import contextlib
import functools
import json
import os
import secrets
import shutil
import sys

import pytest

from scalegate.contract import names
from scalegate.contract.fields import dig, worker_groups
from scalegate.errors import UserError
from scalegate.kube import crd_patches
from scalegate.kube.client import ApiError
from scalegate.kube.crd import GateShape, field_schema, gate_shape
from scalegate.kube.crd_patches import IDLE_TERMINATION, PATCHES, SCALE_GATE, apply_patches, remove_patches
from scalegate.kube.kinds import CRD, DEPLOYMENT, RAY_CLUSTER_CRD, Kind
from scalegate.kube.kuberay import operator_versions
from scalegate.manifests.reading import read_manifests
from scalegate.sandbox.cluster import Sandbox
from scalegate.sandbox.programs import kuberay, tool
from scalegate.sandbox.settings import Settings
from scalegate.sandbox.waiting import wait_for
from tests.support.controller import Controller
from tests.support.install import ROOT, kubectl, run
from tests.support.manifests import objects_in, ray_object
from tests.support.scene import LiveScene

# Every client of the cluster sees these CRDs come and go, and `doctor` would see the made-up operator.
pytestmark = pytest.mark.disruptive

OLD, NEW = "1.7.0", "1.8.0"
FILE = "ray.io_rayclusters.yaml"
STRINGS = [names.QUOTA_GATE, "example.com/maintenance"]


@functools.cache
def stock(version):
    return read_manifests([kuberay(version).crds / FILE])[0].obj


def kustomized(directory, version, component):
    shutil.copyfile(kuberay(version).crds / FILE, directory / FILE)
    kustomization = {"resources": [FILE], "components": [os.path.relpath(ROOT / component, directory)]}
    (directory / "kustomization.yaml").write_text(json.dumps(kustomization))
    return objects_in(run(tool("kustomize"), "build", directory))[0]


def set_gates(client, kind, namespace, name, gates, **query):
    change = [{"op": "add", "path": "/spec/workerGroupSpecs/0/scaleStrategy", "value": {"scaleGate": gates}}]
    form = "application/json-patch+json"
    return gates_of(
        client.request("PATCH", kind.path(namespace, name), change, content_type=form, query=query)
    )


def gates_of(cluster):
    return dig(worker_groups(cluster)[0], "scaleStrategy", "scaleGate")


def wait_until_kept(client, kind, namespace, name, gates):
    """The API server takes a moment to use a new schema."""

    def kept():
        try:
            return set_gates(client, kind, namespace, name, gates, dryRun="All") == gates
        except ApiError as error:
            if error.status not in (404, 422, 500):
                raise

    wait_for(kept, f"a schema that keeps {gates}")


class Copy:
    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace
        # Under KubeRay's kind, it would be what `kubectl get raycluster` finds.
        self.kind = Kind(f"ray-{secrets.token_hex(3)}.example.com/v1", "Copy", "copies")
        self.name = f"copies.{self.kind.group}"
        self.said = []

    def install(self, version):
        spec = stock(version)["spec"] | {
            "group": self.kind.group,
            "names": {"kind": "Copy", "plural": "copies"},
        }
        spec["versions"] = spec["versions"][:1]
        if self.crd():
            self.client.patch(CRD, None, self.name, {"spec": spec})
            return
        self.client.create(CRD, {"metadata": {"name": self.name}, "spec": spec})
        wait_for(lambda: self.client.served(self.kind.api_version), "the CRD")
        cluster = ray_object(namespace=self.namespace)
        self.client.create(self.kind, cluster | {"apiVersion": self.kind.api_version, "kind": "Copy"})

    def crd(self):
        return self.client.get(CRD, None, self.name)

    def apply(self, patches=PATCHES):
        apply_patches(self.client, patches, self.said.append, self.name)

    def remove(self, patches=PATCHES):
        remove_patches(self.client, patches, self.said.append, self.name)

    def gate(self, gates):
        wait_until_kept(self.client, self.kind, self.namespace, "c", gates)
        set_gates(self.client, self.kind, self.namespace, "c", gates)

    def gates_under_new_crd(self):
        self.install(NEW)
        wait_until_kept(self.client, self.kind, self.namespace, "c", [{"type": "a"}])
        return gates_of(self.client.get(self.kind, self.namespace, "c"))


@pytest.fixture
def copy(scene, monkeypatch):
    # No operator reads the copy, so the one that happens to run beside it has no say.
    monkeypatch.setattr(crd_patches, "operator_versions", lambda client: {f"v{OLD}"})
    copy = Copy(scene.client, scene.namespace)
    yield copy
    if copy.crd():
        scene.client.delete(CRD, None, copy.name)


def v1(crd):
    return crd["spec"]["versions"][0]["schema"]


def test_kubectl_does_not_take_the_copy_for_a_raycluster(copy, scene, tmp_path):
    copy.install(OLD)
    scene.apply(scene.ray_cluster(mode=None, cluster={"suspend": True}))
    flags = f"--cache-dir={tmp_path}", f"--namespace={scene.namespace}", "-o=name"
    assert kubectl(scene.backend.kubeconfig, "get", "raycluster", *flags) == "raycluster.ray.io/ray\n"


def test_the_command_and_the_components_agree_and_remove_undoes_them(copy, tmp_path):
    copy.install(OLD)
    assert gate_shape(copy.crd()) is GateShape.NONE
    copy.apply()
    copy.apply()
    assert v1(copy.crd()) == v1(kustomized(tmp_path, OLD, "crds"))
    assert gate_shape(copy.crd()) is GateShape.STRINGS
    assert copy.crd()["metadata"]["generation"] == 3

    copy.gate(STRINGS)
    idle = {"spec": {"autoscalerOptions": {"idleTerminationSeconds": 1800}}}
    wait_for(
        lambda: dig(copy.client.patch(copy.kind, copy.namespace, "c", idle), *IDLE_TERMINATION.path), "idle"
    )
    copy.remove()
    assert v1(copy.crd()) == v1(stock(OLD))
    assert any("example.com/maintenance" in line for line in copy.said)
    assert any(f"{names.IDLE_SECONDS}=1800" in line for line in copy.said)
    assert not copy.gates_under_new_crd()


def test_kuberays_own_field_is_never_changed(copy, tmp_path):
    copy.install(NEW)
    copy.gate([{"type": names.QUOTA_GATE}])
    copy.apply()
    assert gate_shape(copy.crd()) is GateShape.OBJECTS
    assert v1(copy.crd()) == v1(kustomized(tmp_path, NEW, "crds/idle-termination"))
    copy.remove()
    assert v1(copy.crd()) == v1(stock(NEW))
    assert gates_of(copy.client.get(copy.kind, copy.namespace, "c")) == [{"type": names.QUOTA_GATE}]
    with pytest.raises(AssertionError, match="test failed"):
        kustomized(tmp_path, NEW, "crds/scale-gate")


@pytest.mark.parametrize("operator", ["v1.8.0", "v1.10.1", "nightly"])
def test_an_old_crd_under_a_newer_operator_gets_no_strings(copy, monkeypatch, operator):
    monkeypatch.setattr(crd_patches, "operator_versions", lambda client: {f"v{OLD}", operator})
    copy.install(OLD)
    copy.apply()
    assert gate_shape(copy.crd()) is GateShape.NONE
    assert field_schema(copy.crd(), *IDLE_TERMINATION.path)
    assert operator in copy.said[0]


def test_a_gate_that_a_controller_puts_back_does_not_outlast_remove(copy, monkeypatch):
    def put_back_then_edit(*arguments):
        copy.gate(STRINGS)
        return edit(*arguments)

    copy.install(OLD)
    copy.apply([SCALE_GATE])
    edit = crd_patches._edit
    monkeypatch.setattr(crd_patches, "_edit", put_back_then_edit)
    copy.remove([SCALE_GATE])
    assert not copy.gates_under_new_crd()


def test_remove_mends_an_upgrade_that_was_made_without_it(copy):
    copy.install(OLD)
    copy.apply([SCALE_GATE])
    copy.gate(STRINGS)
    assert copy.gates_under_new_crd() == STRINGS
    copy.remove([SCALE_GATE])
    assert not gates_of(copy.client.get(copy.kind, copy.namespace, "c"))


def test_a_missing_crd(copy):
    with pytest.raises(UserError, match="install KubeRay"):
        copy.apply()


@pytest.mark.sandbox_only
def test_the_operators_version_is_found(scene):
    scene.start(scene.ray_cluster(mode=None))
    assert f"v{scene.backend.settings.kuberay}" in operator_versions(scene.client)

    labels = {"app.kubernetes.io/component": "kuberay-operator"}
    pod = {
        "containers": [
            {"name": "operator", "image": "registry.example:5000/kuberay/operator:v9.9.0@sha256:0"}
        ]
    }
    spec = {
        "replicas": 0,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    scene.client.create(
        DEPLOYMENT, {"metadata": {"name": "o", "namespace": scene.namespace, "labels": labels}, "spec": spec}
    )
    try:
        assert operator_versions(scene.client) == {"v9.9.0"}
    finally:
        scene.delete(DEPLOYMENT, "o")


@pytest.mark.own_sandbox
@pytest.mark.long
@pytest.mark.timeout(1800)  # its first run compiles the old KubeRay
def test_the_way_from_a_patched_old_kuberay_to_the_new_under_a_running_controller(tmp_path):
    with (
        Sandbox.up(Settings(kuberay=OLD)) as sandbox,
        LiveScene(sandbox) as scene,
        contextlib.closing(Controller(scene, tmp_path)) as controller,
    ):

        def crds(*words):
            run(sys.executable, "-m", "scalegate.cli", "crds", *words, f"--kubeconfig={sandbox.kubeconfig}")
            return gate_shape(sandbox.client.get(CRD, None, RAY_CLUSTER_CRD))

        def field():
            return dig(worker_groups(scene.cluster())[0], "scaleStrategy", "scaleGate")

        controller.start()
        scene.queue()
        scene.start(scene.ray_cluster())
        head = scene.head()
        scene.scale({"reserved": 4})
        since = scene.wait_for(scene.gates, "the gate")["reserved"].since
        assert field() is None

        assert crds("apply") is GateShape.STRINGS
        scene.wait_for(lambda: field() == [names.QUOTA_GATE], "the gate as a string")

        # The trap: Helm has upgraded the operator and left the CRD.
        sandbox.restart("kuberay", kuberay=NEW)
        log = sandbox.directory / "logs/kuberay.log"
        wait_for(lambda: "cannot unmarshal string" in log.read_text(errors="replace"), "KubeRay to choke")

        assert crds("remove", "scale-gate") is GateShape.NONE
        sandbox.install_crds(kuberay(NEW))
        scene.wait_for(lambda: field() == [{"type": names.QUOTA_GATE}], "the gate as an object")
        assert scene.gates()["reserved"].since == since
        sandbox.restart("kuberay")
        scene.scale({"reserved": 2})
        scene.wait_for(
            lambda: scene.ready() == {"reserved": 2} and not scene.gated(), "the new operator's work"
        )
        assert scene.head() == head
        assert crds("apply") is GateShape.OBJECTS
