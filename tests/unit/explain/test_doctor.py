import base64
import io
import json
import zipfile

import pytest

from scalegate import __version__
from scalegate.contract import names
from scalegate.contract.gates import Gate, format_gates
from scalegate.contract.times import format_time, parse_time
from scalegate.explain.doctor.examination import examine
from scalegate.explain.doctor.installation import Installation
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import subjects_in
from scalegate.kube import kinds
from scalegate.kube.crd import GateShape
from scalegate.manifests.shipping.bundle import config_map
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group, merged
from tests.support.explain import GPU, anywhere, data, queue, ray, run, stored

NOW = parse_time("2026-01-01T01:00:00Z")
IDLE = {names.IDLE_SECONDS: "600"}
ELASTIC = "kueue.x-k8s.io/elastic-job"


def changed(changes, obj=None):
    return merged(obj or ray(), changes)


def annotated(annotations, obj=None):
    return changed({"metadata": {"annotations": annotations}}, obj)


def reporting(**record):
    record = {"version": __version__, "rayVersion": "2.61.0", "fallback": "active", "uid": "ray"} | record
    return stored(ray(), {names.AUTOSCALER: json.dumps(record)})


def zipped(data):
    return merged(config_map(), {"binaryData": {names.EXTENSION_ZIP: base64.b64encode(data).decode()}})


def older_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("__main__.py", "")
    return buffer.getvalue()


def many(count, **options):
    return ray(*(Group(f"g{index}", pool="spot") for index in range(count)), **options)


def service(suspended):
    parent = stored(ray(kind=kinds.RAY_SERVICE, name="svc", cluster={"suspend": False}))
    owners = [{"kind": "RayService", "name": "svc", "uid": "svc"}]
    return [
        parent,
        changed({"metadata": {"ownerReferences": owners}, "spec": {"suspend": suspended}}, stored(ray())),
    ]


def on_ray(version):
    return json.loads(json.dumps(ray(Group("spot"))).replace("2.61.0", version))


def with_v2_variable(priority=0, **entry):
    obj = ray(Group("spot", priority=priority), cluster={"autoscalerOptions": {"version": None}})
    head = obj["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    head["env"] = [{"name": "RAY_enable_autoscaler_v2", **entry}]
    return obj


# Objects beside the default queue, and what they trigger.
CASES = {
    "sound": ([ray(), config_map()], ""),
    "sound in pod mode": ([ray(mode="pod")], ""),
    "sound and running": ([reporting()], ""),
    "a sound service": (service(suspended=False), ""),
    "ignored": ([ray(enabled=False, annotations={names.IGNORE: "true"})], ""),
    "idle termination without Kueue": ([ray(mode=None, annotations=IDLE)], ""),
    "no extension": ([ray(enabled=False)], "error extension-missing"),
    "no mount": (
        [changed({"spec": {"autoscalerOptions": {"volumeMounts": None}}})],
        "error extension-missing",
    ),
    "a broken zip": ([ray(), zipped(b"no zip")], "error extension-missing"),
    "an old zip": ([ray(), zipped(older_zip())], "warning extension-outdated"),
    "an old head": ([reporting(version="0.0.1")], "warning extension-outdated"),
    "inactive": ([reporting(fallback="off: Ray 2.70.0 is not supported")], "error extension-inactive"),
    "an old Ray": ([on_ray("2.50.0")], "error extension-inactive"),
    "a new Ray": ([on_ray("2.70.0")], "warning extension-inactive"),
    "no autoscaling": ([changed({"spec": {"enableInTreeAutoscaling": False}})], "error autoscaling-off"),
    "v1": ([ray(Group("spot"), cluster={"autoscalerOptions": {"version": "v1"}})], "error autoscaler-v1"),
    "v1 by variable": ([with_v2_variable(value="0")], "error autoscaler-v1"),
    "a word that Ray takes for false": ([with_v2_variable(value="yes")], "error autoscaler-v1"),
    "an empty variable": ([with_v2_variable()], "error autoscaler-v1"),
    "a variable set elsewhere": ([with_v2_variable(valueFrom={"configMapKeyRef": {"key": "a"}})], ""),
    "true to Ray alone": ([with_v2_variable(value="True")], ""),
    "priority with the variable": ([with_v2_variable(priority=1, value="true")], ""),
    "priority, and true to Ray alone": (
        [with_v2_variable(priority=1, value="True")],
        "error priority-refused",
    ),
    "priority without v2": (
        [ray(cluster={"autoscalerOptions": {"version": None}})],
        "error priority-refused",
    ),
    "priority without a version": ([ray(cluster={"rayVersion": None})], "error priority-refused"),
    "priorities to be erased": ([annotated({names.PRIORITIES: None})], "warning priorities-erased"),
    "priorities erased": ([stored(ray(Group("reserved"), Group("spot")))], "warning priorities-erased"),
    "pod mode keeps priorities": ([annotated({names.PRIORITIES: None}, ray(mode="pod"))], ""),
    "bad priorities": ([annotated({names.PRIORITIES: "reserved"})], "error invalid-value"),
    "a priority of no group": (
        [annotated({names.PRIORITIES: "reserved=10,spot=1,x=1"})],
        "warning invalid-value",
    ),
    "a string gate": (
        [ray(Group("spot", spec={"scaleStrategy": {"scaleGate": ["a"]}}))],
        "warning string-gate",
    ),
    "Argo CD": (
        [annotated(IDLE | {"argocd.argoproj.io/tracking-id": "a"})],
        "warning idle-delete-under-gitops",
    ),
    "Flux": (
        [changed({"metadata": {"annotations": IDLE, "labels": {"kustomize.toolkit.fluxcd.io/name": "a"}}})],
        "warning idle-delete-under-gitops",
    ),
    "suspend under GitOps": (
        [annotated(IDLE | {"argocd.argoproj.io/tracking-id": "a", names.IDLE_ACTION: "suspend"})],
        "",
    ),
    "two idle mechanisms": (
        [ray(annotations=IDLE, cluster={"idleTerminationOptions": {"timeoutSeconds": 5}})],
        "error two-idle-mechanisms",
    ),
    "idle on a job": ([ray(kind=kinds.RAY_JOB, annotations=IDLE)], "warning idle-ignored"),
    "not elastic": ([annotated({ELASTIC: None})], "error elastic-missing"),
    "elastic with a capital": ([annotated({ELASTIC: "True"})], "error elastic-missing"),
    "elastic in no queue": ([changed({"metadata": {"labels": None}})], "error queue-label-missing"),
    "in no queue": ([ray(mode=None)], "warning queue-label-missing"),
    "a group in no queue": (
        [ray(Group("spot", spec={"template": {"metadata": {"labels": None}}}), mode="pod")],
        "warning queue-label-missing",
    ),
    "a default queue": ([ray(mode="pod"), *queue(name="default")], "error default-queue"),
    "a default queue is a label": ([changed({"metadata": {"labels": None}}), *queue(name="default")], ""),
    "no such queue": ([ray(queue="other")], "error queue-unavailable"),
    "no flavor": ([ray(Group("tpu"))], "error no-eligible-flavor"),
    "no quota for a resource": ([ray(Group("spot", size={"cpu": 1, GPU: 1}))], "warning uncovered-resource"),
    "sticks to the first flavor": ([ray(anywhere("any"))], "warning wrong-flavor"),
    "sticks where it never fits": (
        [ray(anywhere("any", size={"cpu": 1, GPU: 1})), *queue({"gpu": {"cpu": 1, GPU: 1}})],
        "error wrong-flavor",
    ),
    "pod mode does not stick": ([ray(anywhere("any"), mode="pod")], ""),
    "StrictFIFO": ([ray(), *queue(queueingStrategy="StrictFIFO")], "warning strict-fifo"),
    "7 groups": ([many(7)], ""),
    "17 groups": ([many(17)], "warning too-many-groups"),
    "18 groups": ([many(18)], "error too-many-groups"),
    "17 and a submitter": (
        [many(17, kind=kinds.RAY_JOB, spec={"submissionMode": None})],
        "error too-many-groups",
    ),
    "18 in pod mode": ([many(18, mode="pod")], ""),
    "a group named head": ([ray(Group("head", pool="spot", replicas=1))], "error invalid-value"),
    "no start params": ([ray(Group("spot", spec={"rayStartParams": None}))], "warning start-params-missing"),
    "a suspended service": (service(suspended=True), "error service-suspended"),
}


@pytest.mark.parametrize(("objects", "want"), CASES.values(), ids=list(CASES))
def test_files(objects, want):
    result = run("doctor", "-o", "json", objects=[*queue(), *objects])
    findings = json.loads(result.stdout)["findings"]
    assert ", ".join(f"{each['level']} {each['check']}" for each in findings) == want
    assert all(each["mend"] and each["object"].startswith("standard input:1: Ray") for each in findings)
    assert result.exit_code == want.startswith("error")


def test_kueues_own_limit_on_groups():
    snapshot = Snapshot(live=False)
    snapshot.add(Entry(many(8)))
    (finding,) = examine(snapshot, subjects_in(snapshot), NOW, kueue=(0, 17))
    assert (finding.level, finding.problem) == ("error", "It has 8 worker groups, and Kueue takes 7")


def test_a_bad_object_does_not_stop_the_others():
    objects = [*queue(), ray(Group("spot", size="one"), name="bad"), ray(enabled=False)]
    bad, other = data("doctor", objects=objects)["findings"]
    assert bad["object"] == "standard input:1: RayCluster default/bad"
    assert bad["problem"].startswith("spec.workerGroupSpecs[0].template.spec.containers[0].resources")
    assert other["check"] == "extension-missing"


def test_a_bad_queue_spares_the_checks_of_another():
    bad = queue({"spot": "many"}, name="bad")
    objects = [*bad, ray(name="b", queue="bad"), *queue(queueingStrategy="StrictFIFO"), ray()]
    assert [each["check"] for each in data("doctor", objects=objects)["findings"]] == [
        "invalid-value",
        "strict-fifo",
    ]


def test_without_queues_it_says_what_it_left_out():
    result = run("doctor", objects=[ray()])
    assert (result.exit_code, result.stdout) == (0, "Checked 1 Ray cluster: no findings.\n")
    assert "queues and flavors were not checked" in result.stderr


def head_pod(age):
    labels = {"ray.io/cluster": "ray", "ray.io/node-type": "head"}
    pod = builders.manifest(kinds.POD, "head", {}, labels=labels, creationTimestamp=format_time(NOW - age))
    return pod | {"status": {"phase": "Running"}}


def gated(retry_in):
    return annotated(
        {names.GATES: format_gates({"spot": Gate(1, "", NOW - 99, NOW + retry_in)})}, reporting()
    )


LIVE = {
    "no ConfigMap": ([reporting()], ["extension-missing"]),
    "a head that is starting": ([stored(ray()), config_map(), head_pod(10)], []),
    "a silent head": ([stored(ray()), config_map(), head_pod(600)], ["extension-inactive"]),
    "no priority class": ([stored(ray(priority_class="high")), config_map()], ["priority-class-missing"]),
    "a tended gate": ([gated(5), config_map()], []),
    "a stale gate": ([gated(-60), config_map()], ["gate-stale"]),
}


@pytest.mark.parametrize(("objects", "want"), LIVE.values(), ids=list(LIVE))
def test_what_shows_only_live(objects, want):
    snapshot = Snapshot(live=True)
    for obj in [*queue(), *objects]:
        namespace = None if obj["kind"] in ("ClusterQueue", "ResourceFlavor") else "default"
        snapshot.add(Entry(merged(obj, {"metadata": {"namespace": namespace}})))
    assert [each.check for each in examine(snapshot, subjects_in(snapshot), NOW)] == want


def deployment(*args, ready=1):
    spec = {"template": {"spec": {"containers": [{"args": ["run", *args]}]}}}
    return {
        "kind": "Deployment",
        "metadata": {"name": "scalegate"},
        "spec": spec,
        "status": {"readyReplicas": ready},
    }


def lease(age):
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": format_time(NOW - age)}
    return builders.manifest(kinds.LEASE, "scalegate", spec)


INSTALLATIONS = {
    "sound": ({}, ""),
    "no Kueue": ({"has_kueue": False}, "error kueue-version"),
    "an old Kueue": ({"kueue": ["v0.16.1"]}, "error kueue-version"),
    "an old KubeRay": ({"kuberay": ["v1.5.1"]}, "error kuberay-version"),
    "strings under 1.7": ({"kuberay": ["v1.7.0"], "shape": GateShape.STRINGS}, ""),
    "strings under 1.8": ({"kuberay": ["v1.8.0"], "shape": GateShape.STRINGS}, "error string-gate"),
    "down": ({"deployments": [deployment(ready=0)]}, "error controller-not-running"),
    "perhaps outside": ({"deployments": [], "leases": [lease(600)]}, "warning controller-not-running"),
    "outside": ({"deployments": [deployment(ready=0)], "leases": [lease(2)]}, ""),
    "forbidden": ({"deployments": None}, ""),
    "a dry run": ({"deployments": [deployment("--dry-run")]}, "warning controller-dry-run"),
    "another scope": ({"deployments": [deployment("--namespace=b")]}, "warning controller-scope"),
    "a list of namespaces": ({"deployments": [deployment("--namespace=b,a")]}, ""),
    "one of two": ({"deployments": [deployment("--namespace=b"), deployment("--namespace=a")]}, ""),
}


@pytest.mark.parametrize(("given", "want"), INSTALLATIONS.values(), ids=list(INSTALLATIONS))
def test_installation(given, want):
    findings = Installation(**{"deployments": [deployment()], **given}).findings({"a"}, NOW)
    assert ", ".join(f"{each.level} {each.check}" for each in findings) == want
