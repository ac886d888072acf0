"""The copies that an experiment creates can reach nothing real."""

import copy
import json
from pathlib import Path

import pytest

from scalegate.contract import names
from scalegate.contract.fields import runs_extension
from scalegate.experiment.inputs import CLUSTER_WIDE, gather, quota_entries, templates
from scalegate.experiment.isolation import SCHEDULER, Copies, notes_on
from scalegate.experiment.label import EXPERIMENT_LABEL, outside_experiments
from scalegate.experiment.scenario import Neighbour, Timers, Variant
from scalegate.manifests.reading import Manifest, Source, read_manifests
from scalegate.sandbox.builders import merged

EXAMPLES = Path(__file__).parents[3] / "examples"
PREFIX = "scalegate-run-0-"


def objects(example="two-teams"):
    return [each.obj for each in read_manifests([EXAMPLES / example / "manifests"])]


def copies_of(given, timers=None, **variant):
    inputs = gather([Manifest(obj, Source("m.yaml")) for obj in given])
    variant = Variant.model_validate({"name": "a", **variant})
    copies = Copies(inputs, variant, Timers.model_validate(timers or {}), "run", 0)
    return copies, [copies.of(each.obj) for each in [*inputs.others, *inputs.clusters.values()]]


def of_kind(made, kind):
    return [each for each in made if each["kind"] == kind]


@pytest.mark.parametrize(("version", "cohort"), [("v1beta2", "cohortName"), ("v1beta1", "cohort")])
def test_no_copy_shares_a_queue_a_cohort_a_flavor_or_a_namespace(version, cohort):
    given = json.loads(json.dumps(objects()).replace("v1beta2", version).replace("cohortName", cohort))
    parent = {"metadata": {"name": "lab"}, "spec": {"parentName": "company"}}
    given.append({"apiVersion": f"kueue.x-k8s.io/{version}", "kind": "Cohort", **parent})
    before = copy.deepcopy(given)
    _, made = copies_of(given)

    for obj in made:
        assert obj["metadata"]["name" if obj["kind"] in CLUSTER_WIDE else "namespace"].startswith(PREFIX)
        assert obj["metadata"]["labels"][EXPERIMENT_LABEL] == "run"
    for queue in of_kind(made, "ClusterQueue"):
        assert queue["spec"][cohort] == f"{PREFIX}lab"
        assert queue["spec"]["namespaceSelector"] == {"matchLabels": {EXPERIMENT_LABEL: "run"}}
        assert all(flavor.startswith(PREFIX) for flavor, _ in quota_entries(queue))
    assert of_kind(made, "Cohort")[0]["spec"]["parentName"] == f"{PREFIX}company"
    local = {
        each["metadata"]["namespace"]: each["spec"]["clusterQueue"] for each in of_kind(made, "LocalQueue")
    }
    assert [local[each["metadata"]["namespace"]] for each in of_kind(made, "RayCluster")] == [
        f"{PREFIX}vision",
        f"{PREFIX}speech",
    ]
    assert given == before


def test_nothing_is_left_that_would_run_or_provision_something():
    given = objects("reserved-to-spot")
    ray, queue = of_kind(given, "RayCluster")[0], of_kind(given, "ClusterQueue")[0]
    queue["spec"]["admissionChecksStrategy"] = {"admissionChecks": [{"name": "REAL"}]}
    of_kind(given, "ResourceFlavor")[0]["spec"]["topologyName"] = "REAL"
    ray["metadata"] |= {"uid": "REAL", "finalizers": ["REAL"]}
    ray["metadata"]["labels"]["ray.io/scheduler-name"] = "REAL"
    ray["spec"] |= {"managedBy": "REAL", "gcsFaultToleranceOptions": {"redisAddress": "REAL"}}
    ray["spec"]["headGroupSpec"] |= {"serviceType": "REAL", "headService": {"spec": {"type": "REAL"}}}
    for template in templates(ray):
        template["spec"] |= {"nodeName": "REAL", "schedulerName": "REAL", "priorityClassName": "high"}
        template["spec"]["volumes"] = [{"name": "disk", "ephemeral": {"volumeClaimTemplate": "REAL"}}]
    high = {"metadata": {"name": "high"}, "value": 5, "globalDefault": True}
    given.append({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", **high})
    given.append({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "REAL"}})
    _, made = copies_of(given)

    assert "REAL" not in json.dumps(made)
    assert "globalDefault" not in of_kind(made, "PriorityClass")[0]
    for pod in (each["spec"] for each in templates(made[-1])):
        assert (pod["schedulerName"], pod["priorityClassName"]) == (SCHEDULER, f"{PREFIX}high")
        assert EXPERIMENT_LABEL in pod["nodeSelector"]
    assert notes_on(queue) == ["spec.admissionChecksStrategy is left out, since it reaches real nodes"]


def test_a_job_submits_nothing_and_its_live_cluster_is_not_played_twice():
    given = objects("rayjob")
    owned = {"name": "etl-x", "ownerReferences": [{"kind": "RayJob", "name": "etl"}]}
    _, made = copies_of([*given, {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": owned}])
    assert not of_kind(made, "RayCluster")
    assert made[-1]["spec"]["submissionMode"] == "InteractiveMode"
    assert "entrypoint" not in made[-1]["spec"]


def test_a_service_is_played_as_its_cluster():
    *given, ray = objects("reserved-to-spot")
    service = ray | {"kind": "RayService", "spec": {"rayClusterConfig": ray["spec"], "serveConfigV2": ""}}
    assert copies_of([*given, service])[1] == copies_of([*given, ray])[1]


def test_a_variant_changes_one_amount():
    change = {"queue": "speech", "flavor": "reserved", "resource": "nvidia.com/gpu", "lendingLimit": 0}
    plain, changed = (
        [entry for each in of_kind(made, "ClusterQueue") for entry in quota_entries(each)]
        for _, made in (copies_of(objects()), copies_of(objects(), quota=change))
    )
    assert [each for each in changed if each not in plain] == [
        (f"{PREFIX}reserved", {"name": "nvidia.com/gpu", "nominalQuota": 4, "lendingLimit": "0"})
    ]


def test_timers_shorten_idle_termination_but_never_turn_it_on():
    def seconds(example, **variant):
        ray = copies_of(objects(example), {"idleTimeout": 2, "idleTermination": 9}, **variant)[1][-1]
        assert ray["spec"]["autoscalerOptions"]["idleTimeoutSeconds"] == 2
        assert runs_extension(ray) == variant.get("scalegate", True)
        return float(ray["metadata"]["annotations"].get(names.IDLE_SECONDS, 0))

    assert seconds("idle-notebook") == 9
    assert seconds("idle-notebook", scalegate=False) == 0
    assert seconds("reserved-to-spot") == 0


def test_a_neighbour_matches_only_its_flavor_even_where_flavors_have_no_labels():
    copies, made = copies_of([merged(each, {"spec": {"nodeLabels": None}}) for each in objects()])
    neighbour = Neighbour(queue="vision", flavor="spot", requests={"cpu": "1"})
    pod = copies.neighbour(neighbour, "n")[-1]["spec"]["template"]["spec"]
    matching = [
        flavor["metadata"]["name"]
        for flavor in of_kind(made, "ResourceFlavor")
        if all(
            pod["nodeSelector"].get(key, value) == value
            for key, value in flavor["spec"]["nodeLabels"].items()
        )
    ]
    assert (matching, pod["schedulerName"]) == ([f"{PREFIX}spot"], SCHEDULER)


@pytest.mark.parametrize(
    ("given", "want"),
    [
        (None, f"!{EXPERIMENT_LABEL}"),
        ("team=a", f"team=a,!{EXPERIMENT_LABEL}"),
        (f"{EXPERIMENT_LABEL}=run", f"{EXPERIMENT_LABEL}=run"),
    ],
)
def test_a_controller_sees_an_experiment_only_if_it_asks_for_it(given, want):
    assert outside_experiments(given) == want


def test_a_resource_quotas_scope_follows_the_copy_of_its_priority_class():
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    spec = {"hard": {"pods": 1}, "scopeSelector": {"matchExpressions": [scope]}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec}
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}}
    _, made = copies_of([*objects(), quota, high])
    ((scope,),) = [
        each["spec"]["scopeSelector"]["matchExpressions"] for each in of_kind(made, "ResourceQuota")
    ]
    assert scope["values"] == [each["metadata"]["name"] for each in of_kind(made, "PriorityClass")]
