"""The rules behind `doctor`, against the real KubeRay, Kueue and API server."""

import pytest

from hack import shapes
from scalegate.contract.fields import dig
from scalegate.kube import kinds
from scalegate.kube.client import ApiError
from scalegate.manifests.ray_objects import as_cluster
from scalegate.model.clusters import parse_cluster
from scalegate.model.view import View
from scalegate.model.workloads import parse_workload
from scalegate.policy import notices
from scalegate.quota.cost import pod_cost
from scalegate.quota.pod_sets import pod_sets
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group
from tests.support import mistakes
from tests.support.explain import data, queue
from tests.support.mistakes import edited

KINDS = {
    kind.name: kind
    for kind in (
        kinds.RAY_CLUSTER,
        kinds.RAY_JOB,
        kinds.RAY_SERVICE,
        kinds.CLUSTER_QUEUE,
        kinds.POD,
        kinds.WORKLOAD,
    )
}


def made(cases, **options):
    return {
        name: edited(
            builders.ray_object(kind, f"c{index}", [Group("spot")], "rayproject/ray:2.61.0", **options), edits
        )
        for index, (name, (kind, edits)) in enumerate(cases.items())
    }


def accepted(scene, objects):
    """The names of those that the API server and its webhooks would take from kubectl."""

    def takes(obj):
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        try:
            scene.client.request("POST", KINDS[obj["kind"]].path(scene.namespace), obj, query=query)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            return False
        return True

    return [name for name, obj in objects.items() if takes(obj)]


def as_pod(obj):
    template = as_cluster(obj)["spec"]["workerGroupSpecs"][0]["template"]
    return builders.manifest(kinds.POD, "pod", template["spec"], **template["metadata"])


def as_workload(obj):
    cluster = parse_cluster(
        {"kind": "RayCluster", **as_cluster(obj)}, obj if obj["kind"] == "RayJob" else None
    )
    template = {"spec": {"containers": [{"name": "main", "image": "ray"}]}}
    sets = [{"name": each.name, "count": 1, "template": template} for each in pod_sets(cluster)]
    return builders.manifest(kinds.WORKLOAD, "workload", {"queueName": "main", "podSets": sets})


def test_the_api_server_and_kueue_refuse_each_mistake_and_nothing_sound(scene):
    sound = made(mistakes.SOUND)
    forms = (
        (lambda obj: obj, mistakes.BY_KUEUES_WEBHOOK),
        (as_pod, mistakes.AS_PODS),
        (as_workload, mistakes.AS_POD_SETS),
    )
    scene.wait_for(lambda: accepted(scene, {"": as_pod(sound["as built"])}), "the namespace to take pods")
    for form, cases in forms:
        objects = sound | made(cases)
        assert accepted(scene, {name: form(obj) for name, obj in objects.items()}) == list(sound)

    fields = {name: mistakes.cluster(edits) for name, (edits, _) in mistakes.BY_KUBECTL.items()}
    assert accepted(scene, made(fields)) == []
    good = edited(queue()[-2], {"metadata.name": scene.unique("dry")})
    queues = {name: edited(good, edits) for name, edits in mistakes.IN_A_QUEUE.items()}
    assert accepted(scene, queues | {"sound": good}) == ["sound"]


def test_kuberay_refuses_each_mistake_and_nothing_sound(scene):
    objects = made(mistakes.BY_KUBERAY | mistakes.SOUND, mode=None)
    stored = accepted(scene, objects)  # the CRD itself holds some of the rules
    for name in stored:
        suspend = name in mistakes.SOUND  # so that it makes no pod
        scene.apply(edited(objects[name], {"spec.suspend": suspend or None}))

    def verdicts():
        invalid = {
            dig(e, "regarding", "name") for e in scene.events() if e["reason"].startswith("InvalidRay")
        }
        listed = (
            each
            for kind in KINDS.values()
            if "Ray" in kind.name
            for each in scene.client.list(kind, scene.namespace)
        )
        states = {each["metadata"]["name"]: each.get("status") or {} for each in listed}
        suspended = {
            name
            for name, status in states.items()
            if "suspended" in str(status.get("state") or status.get("jobDeploymentStatus")).lower()
        }
        by_case = {name: objects[name]["metadata"]["name"] for name in stored}
        found = {case: name not in invalid for case, name in by_case.items() if name in invalid | suspended}
        return found if len(found) == len(stored) else None

    taken = scene.wait_for(verdicts, "KubeRay's verdicts")
    assert [name for name, is_taken in taken.items() if is_taken] == list(mistakes.SOUND)


@pytest.mark.sandbox_only  # on kind the scene shrinks the requests
def test_the_pod_sets_cost_what_kueue_charges(scene):
    scene.queue()
    limits_only = {f"{mistakes.HEAD_RAY}.resources": {"limits": {"cpu": 6, "memory": "12Gi"}}}
    cases = {
        "limits": mistakes.cluster(limits_only),
        "Redis": mistakes.cluster(limits_only | mistakes.REDIS),
        "a submitter": mistakes.job({"spec.submissionMode": None}),
        "a sidecar": mistakes.job(mistakes.SIDECAR),
    }
    expected = {}
    for obj in made(cases).values():
        # One replica too many, so that no pod starts and Kueue reports what it would charge.
        obj = scene.apply(edited(obj, {f"{mistakes.GROUP}.replicas": 9}))
        cluster = parse_cluster(
            {"kind": "RayCluster", **as_cluster(obj)}, obj if obj["kind"] == "RayJob" else None
        )
        expected[obj["metadata"]["name"]] = {
            each.name: {name: n * each.count for name, n in pod_cost(View(), "", each.shape).items()}
            for each in pod_sets(cluster)
        }

    def charged():
        found = {
            each.owner_name: each.requested
            for each in map(parse_workload, scene.workloads())
            if each.requested
        }
        return found if len(found) == len(cases) else None

    assert scene.wait_for(charged, "Kueue's figures") == expected
    assert expected["c1"]["head"]["cpu"] == 700


def test_a_cluster_that_cannot_start_gets_an_event_with_doctors_words(scene, controller):
    scene.queue()
    cases = {
        "v2 twice": mistakes.BY_KUBERAY["v2 twice"],
        "no Workload": mistakes.AS_POD_SETS["an underscore"],
        "a job": mistakes.BY_KUBERAY["no time to run"],
        "too large": mistakes.cluster({f"{mistakes.GROUP}.replicas": 9}),
    }
    names = [scene.apply(obj)["metadata"]["name"] for obj in made(cases).values()]
    report = data("doctor", "-n", scene.namespace, "--kubeconfig", scene.backend.kubeconfig)
    assert "kuberay-crd-outdated" not in [each["check"] for each in report["findings"]]
    for name in names:
        (finding,) = [
            each
            for each in report["findings"]
            if each["object"].endswith(f"/{name}") and each["check"] != "extension-missing"
        ]

        def told(name=name, finding=finding):
            events = scene.events(notices.MISCONFIGURED, name) + scene.events(notices.INVALID_VALUE, name)
            return any(finding["problem"] in each["note"] for each in events)

        scene.wait_for(told, f"an Event on {name} that says {finding['problem']}")
    assert scene.pods(names[0]) == scene.pods(names[1]) == []


@pytest.mark.disruptive
def test_a_job_that_kuberay_refuses_after_kueue_admitted_it_is_still_told_what_to_mend(
    scene, backend, stopped_controller
):
    scene.queue()
    (job,) = made({"a job": mistakes.BY_KUBERAY["no time to run"]}).values()
    backend.stop("kuberay")
    try:
        name = scene.apply(job)["metadata"]["name"]
        scene.wait_for(lambda: any(parse_workload(each).charged for each in scene.workloads()), "admission")
    finally:
        backend.start("kuberay")
    scene.wait_for(scene.refused, "the hold")

    stopped_controller.start()
    scene.wait_for(lambda: scene.events(notices.HELD, name), "an Event about the hold")
    (event,) = scene.wait_for(lambda: scene.events(notices.MISCONFIGURED, name), "an Event about the mistake")
    assert "spec.activeDeadlineSeconds" in event["note"]


def test_the_digest_of_the_crds_is_current():
    assert shapes.digest() == shapes.TARGET.read_text(), "run hack/shapes.py"
